"""A small image classifier in the style of MobileNetV2, apart from any file format. Its weights are random."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from app.graph.ir import Array

INPUT = "image"
OUTPUT = "probabilities"
_SIDE = 96
_CLASSES = 10
_CALIBRATION_IMAGES = 16
# Each block's channels and stride.
_BLOCKS = ((16, 2), (16, 1), (32, 2), (32, 1), (64, 2), (64, 1))
_EXPANSION = 4
# In standard deviations. With half its units off, a random network would magnify rounding errors layer by layer.
_RELU_MARGIN = 1.5


@dataclass(frozen=True)
class Layer:
    """A layer's name is also that of its output. Images are NHWC."""

    name: str
    kind: Literal["conv", "depthwise", "add", "mean", "dense", "softmax"]
    inputs: tuple[str, ...]
    # The outputs' axis comes first, and the inputs' last.
    weights: Array | None = None
    bias: Array | None = None
    stride: int = 1
    relu: bool = False


@dataclass(frozen=True)
class Network:
    layers: Sequence[Layer]
    # Every tensor's values on a batch of images, from which shapes and ranges are read.
    samples: dict[str, Array]

    def shape(self, tensor: str) -> tuple[int, ...]:
        return (1, *self.samples[tensor].shape[1:])


def padding(layer: Layer) -> tuple[int, int]:
    """The padding before and after a side of even length, as in TFLite's SAME."""
    assert layer.weights is not None
    total = layer.weights.shape[1] - layer.stride
    return total // 2, total - total // 2


def classifier() -> Network:
    net = _NetworkBuilder(np.random.default_rng(0))
    x = net.weighted("stem", "conv", INPUT, 16, size=3, stride=2, relu=True)
    for number, (channels, stride) in enumerate(_BLOCKS):
        name = f"block{number}"
        wide = _EXPANSION * net.channels(x)
        y = net.weighted(f"{name}/expand", "conv", x, wide, relu=True)
        y = net.weighted(f"{name}/depthwise", "depthwise", y, wide, size=3, stride=stride, relu=True)
        y = net.weighted(f"{name}/project", "conv", y, channels)
        x = net.add(Layer(f"{name}/add", "add", (x, y))) if stride == 1 else y
    logits = net.weighted("logits", "dense", net.add(Layer("pooled", "mean", (x,))), _CLASSES)
    net.add(Layer(OUTPUT, "softmax", (logits,)))
    return Network(net.layers, net.samples)


class _NetworkBuilder:
    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.layers: list[Layer] = []
        self.samples: dict[str, Array] = {INPUT: images(rng)}

    def channels(self, tensor: str) -> int:
        return self.samples[tensor].shape[-1]

    def add(self, layer: Layer) -> str:
        self.layers.append(layer)
        self.samples[layer.name] = _computed(layer, *(self.samples[name] for name in layer.inputs))
        return layer.name

    def weighted(
        self,
        name: str,
        kind: Literal["conv", "depthwise", "dense"],
        x: str,
        outputs: int,
        size: int = 1,
        stride: int = 1,
        relu: bool = False,
    ) -> str:
        """Each output is normalised on the samples, as a batch normalisation would be folded into a trained layer."""
        window = () if kind == "dense" else (size, size)
        weights = self._rng.normal(size=(outputs, *window, 1 if kind == "depthwise" else self.channels(x)))
        raw = _computed(Layer(name, kind, (x,), weights, np.zeros(outputs), stride), self.samples[x])
        raw = raw.reshape(-1, outputs)
        weights = (weights.T / raw.std(0)).T
        bias = (_RELU_MARGIN if relu else 0) - raw.mean(0) / raw.std(0)
        return self.add(Layer(name, kind, (x,), weights.astype(np.float32), bias.astype(np.float32), stride, relu))


def images(rng: np.random.Generator) -> Array:
    """Makes images that range from a plain colour to pure noise, with values in [0, 1]."""
    colours = rng.random((_CALIBRATION_IMAGES, 1, 1, 3))
    noise = rng.random((_CALIBRATION_IMAGES, _SIDE, _SIDE, 3))
    noisiness = np.linspace(0, 1, _CALIBRATION_IMAGES).reshape(-1, 1, 1, 1)
    return (colours * (1 - noisiness) + noise * noisiness).astype(np.float32)


def _computed(layer: Layer, x: Array, *others: Array) -> Array:
    if layer.kind == "add":
        return x + others[0]
    if layer.kind == "mean":
        return x.mean((1, 2))
    if layer.kind == "softmax":
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    assert layer.weights is not None
    y = (x @ layer.weights.T if layer.kind == "dense" else _convolved(layer, x, layer.weights)) + layer.bias
    return np.maximum(y, 0) if layer.relu else y


def _convolved(layer: Layer, x: Array, weights: Array) -> Array:
    padded = np.pad(x, [(0, 0), padding(layer), padding(layer), (0, 0)])
    windows = sliding_window_view(padded, weights.shape[1:3], (1, 2))[:, :: layer.stride, :: layer.stride]
    if layer.kind == "depthwise":
        return np.einsum("nhwcij,cij->nhwc", windows, weights[..., 0])
    return np.tensordot(windows, weights, ((4, 5, 3), (1, 2, 3)))
