"""Made-up networks to time operators in. An operator's time depends on its neighbours and on what is in the cache."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from app.graph.ir import Graph
from app.graph.types import OperandType
from app.probe.graphs import ProbeGraphBuilder

_F32 = OperandType.TENSOR_FLOAT32
_NARROW = (OperandType.TENSOR_FLOAT16, OperandType.TENSOR_QUANT8_ASYMM, OperandType.TENSOR_QUANT8_ASYMM_SIGNED)
# An image's side, and the channels that it has by then.
_STAGES = ((96, 16), (64, 24), (52, 64), (30, 96), (24, 32), (15, 224), (12, 48), (7, 448), (6, 96), (4, 32))


def _conv(d: ProbeGraphBuilder, x: str, filters: int, size: int = 1, stride: int = 1, groups: int = 1) -> str:
    weights = d.weights(filters, d.shape(x)[1] // groups, size, size)
    return d.op("Conv", x, weights, d.weights(filters), pads=(size // 2,) * 4, strides=(stride, stride), group=groups)


def _norm(d: ProbeGraphBuilder, x: str) -> str:
    if d.kind is not _F32:
        return x
    count = d.shape(x)[1]
    return d.op("BatchNormalization", x, *(d.constant(np.full(count, v), "float32") for v in (1.1, 0.1, 0.1, 1)))


def _pool(d: ProbeGraphBuilder, op: str, x: str, size: int, stride: int) -> str:
    return d.op(op, x, kernel_shape=(size, size), strides=(stride, stride), pads=((size - 1) // 2,) * 4)


def _stem(d: ProbeGraphBuilder, side: int, channels: int) -> str:
    image = d.input(1, 3, 2 * side, 2 * side)
    return d.op("Relu", _norm(d, _conv(d, image, channels, 7 if channels == 64 else 3, 2)))


def vision(kind: OperandType, side: int, channels: int) -> Graph:
    """Residual, branching and depthwise blocks at one resolution."""
    d = ProbeGraphBuilder(kind)
    x = _stem(d, side, channels)
    wide = d.op("Relu", _norm(d, _conv(d, d.op("Relu", _norm(d, _conv(d, x, channels, 3))), 4 * channels)))
    x = d.op("Relu", d.op("Add", _norm(d, _conv(d, wide, channels)), x))
    thin = d.op("Relu", _conv(d, x, channels // 4))
    x = d.op("Concat", *(d.op("Relu", _conv(d, thin, channels, size)) for size in (1, 3)), axis=1)
    x = _conv(d, d.op("Relu", _conv(d, _pool(d, "MaxPool", x, 3, 1), 2 * channels, 3, groups=2 * channels)), channels)
    small = _conv(d, _conv(d, x, channels, 5, groups=channels), channels, 3, 2, groups=channels)
    pooled = d.op("Add", _pool(d, "AveragePool", x, 3, 2), _pool(d, "MaxPool", x, 3, 2))
    x = d.op("Add", d.op("Add", small, pooled), _conv(d, x, channels, 3, 2))
    flat = d.op("Reshape", d.op("GlobalAveragePool", x), d.constant([1, -1]))
    return d.graph(d.op("Softmax", d.op("Gemm", flat, d.weights(channels, 8 * channels))))


def mobile(side: int, channels: int) -> Graph:
    """Gates, hard activations, channel shuffles and upsampling."""
    d = ProbeGraphBuilder()
    x, three, six = _stem(d, side, channels), d.constant(3, "float32"), d.constant(6, "float32")
    for groups in (1, 4):
        x = d.op("Add", _conv(d, x, channels, groups=groups), d.weights(channels, 1, 1))
        x = d.op("Div", d.op("Mul", x, d.op("Clip", d.op("Add", x, three), d.constant(0, "float32"), six)), six)
    x = d.op("Mul", x, d.op("HardSigmoid", _conv(d, d.op("GlobalAveragePool", x), channels)))
    split = d.op("Reshape", x, d.constant([1, 4, -1, side, side]))
    x = d.op("Reshape", d.op("Transpose", split, perm=(0, 2, 1, 3, 4)), d.constant([1, -1, side, side]))
    x = d.op("Sum", d.op("HardSwish", d.op("LeakyRelu", x)), d.op("PRelu", x, d.weights(channels, 1, 1)))
    small, scales = _pool(d, "MaxPool", d.op("LRN", _norm(d, x), size=5), 2, 2), d.constant([1, 1, 2, 2], "float32")
    ups = [d.op("Resize", small, "", scales, mode=mode) for mode in ("nearest", "linear")]
    ups.append(d.op("ConvTranspose", small, d.weights(channels, channels, 2, 2), strides=(2, 2)))
    x = d.op("Pad", d.op("Sum", *ups), d.constant([0, 0, 1, 1] * 2))
    return d.graph(d.op("Sigmoid", _conv(d, d.op("Dropout", x), 8, 5)))


def encoder(tokens: int, width: int) -> Graph:
    """A transformer layer, spelt out as exporters do."""
    d = ProbeGraphBuilder()
    x, one = d.input(1, tokens, width), d.constant(1, "float32")

    def dense(value: str, units: int) -> str:
        return d.op("Add", d.op("MatMul", value, d.weights(d.shape(value)[-1], units)), d.weights(units))

    def heads(*order: int) -> str:
        return d.op("Transpose", d.op("Reshape", dense(x, width), d.constant([1, tokens, 4, -1])), perm=order)

    attention = d.op("Softmax", d.op("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1)))
    mixed = d.op("Transpose", d.op("MatMul", attention, heads(0, 2, 1, 3)), perm=(0, 2, 1, 3))
    x = d.op("Add", d.op("Reshape", mixed, d.constant([1, tokens, -1])), x)
    centred = d.op("Sub", x, d.op("ReduceMean", x, d.constant([-1])))
    variance = d.op("ReduceMean", d.op("Pow", centred, d.constant(2, "float32")), d.constant([-1]))
    wide = dense(d.op("Div", centred, d.op("Sqrt", d.op("Add", variance, one))), 4 * width)
    x = dense(d.op("Mul", d.op("Gelu", wide), d.op("Erf", wide)), width)
    x = d.op("Tanh", d.op("LayerNormalization", x, d.weights(width)))
    first = d.op("Gather", d.op("Squeeze", x, d.constant([0])), d.constant(0))
    row = d.op("Flatten", d.op("Slice", d.op("Unsqueeze", first, d.constant([0])), d.constant([0]), d.constant([1])))
    return d.graph(x, d.op("Identity", d.op("MatMul", row, d.weights(width, width))))


def recurrent(steps: int) -> Graph:
    d, outputs = ProbeGraphBuilder(), []
    for (op, gates), hidden in itertools.product((("GRU", 3), ("LSTM", 4)), (8, 32, 128)):
        x = d.input(steps, 1, hidden)
        outputs.append(d.op(op, x, *(d.weights(1, gates * hidden, hidden) for _ in range(2)), hidden_size=hidden))
    return d.graph(*outputs)


def passthrough(elements: int) -> Graph:
    """All its time is the launch, and moving the tensor in and out."""
    d = ProbeGraphBuilder()
    return d.graph(d.op("Identity", d.input(elements)))


NETWORKS: list[Callable[[], Graph]] = [
    *(partial(vision, _F32, *stage) for stage in _STAGES),
    *(partial(vision, kind, *stage) for kind in _NARROW for stage in _STAGES[1::2]),
    *(partial(mobile, *stage) for stage in _STAGES[::2] + _STAGES[-1:]),
    *(partial(encoder, *sizes) for sizes in ((8, 16), (32, 64), (64, 192), (128, 320))),
    *(partial(recurrent, 2**power) for power in range(7)),
]
