"""Pooling, one spatial axis at a time: a k x k window then takes 2k passes, not k squared."""

import math
from typing import Any

import numpy as np

from app.engine.builder import Builder
from app.engine.kernels.reductions import averaged
from app.engine.node import Declined, Node, kernel
from app.engine.views import along
from app.graph.ir import Array
from app.graph.window import Window


def _window(node: Node) -> Window:
    return Window.of(node.operation, node.attribute("kernel_shape"), node.inputs[0].shape[2:], node.shape[2:])


def _pooled(b: Builder, x: Array, window: Window, combine: Any, neutral: Any) -> Array:
    """Each tap updates only the outputs for which it lies inside the input, so no padded copy is made."""
    for at, (count, stride) in enumerate(zip(window.outputs, window.strides, strict=True)):
        axis = at + 2
        size = x.shape[at + 2]
        taps = []
        for tap in range(window.kernel[at]):
            offset = tap * window.dilations[at] - window.pads[at][0]
            first, last = max(-(offset // stride), 0), min((size - 1 - offset) // stride, count - 1)
            if first <= last:
                source = along(x, axis, slice(first * stride + offset, last * stride + offset + 1, stride))
                taps.append((slice(first, last + 1), source))
        whole = [source for _, source in taps if source.shape[axis] == count]
        out = b.empty_like(x, shape=(*x.shape[:axis], count, *x.shape[axis + 1 :]))
        if len(whole) >= 2:
            b.apply(combine, whole[0], whole[1], out=out)
        else:
            b.copy(out, whole[0] if whole else neutral)
        for span, source in taps:
            if not any(source is done for done in whole[:2]):
                b.apply(combine, along(out, axis, span), source, out=along(out, axis, span))
        x = out
    return x


@kernel("MaxPool")
def max_pool(b: Builder, node: Node) -> Array:
    if len(node.operation.writes) > 1:
        raise Declined
    lowest = -np.inf if node.dtype.kind == "f" else np.iinfo(node.dtype).min
    return _pooled(b, node.inputs[0], _window(node), b.xp.maximum, lowest)


@kernel("LpPool")
def lp_pool(b: Builder, node: Node) -> Array:
    """This has a kernel because ONNX's reference code misplaces the windows in ceil mode."""
    powers = b.apply(b.xp.absolute, node.inputs[0])
    p = node.attribute("p")
    total = _pooled(b, b.apply(b.xp.power, powers, p, out=powers), _window(node), b.xp.add, 0)
    return b.apply(b.xp.power, total, 1 / p, out=total)


@kernel("AveragePool")
def average_pool(b: Builder, node: Node) -> Array:
    x = node.inputs[0]
    window = _window(node)
    if window.kernel == x.shape[2:] and math.prod(window.outputs) == 1 and not any(map(any, window.pads)):
        return averaged(b, x, range(2, x.ndim))
    counts = np.ones(())
    for at, (before, after) in enumerate(window.pads):
        starts = np.arange(window.outputs[at])[:, None] * window.strides[at] - before
        positions = starts + np.arange(window.kernel[at]) * window.dilations[at]
        low, high = (-before, after) if node.attribute("count_include_pad") else (0, 0)
        counts = np.multiply.outer(counts, ((positions >= low) & (positions < x.shape[at + 2] + high)).sum(1))
    total = _pooled(b, x, window, b.xp.add, 0)
    divisor = counts.max() if counts.min() == counts.max() else b.constant(np.maximum(counts, 1), x.dtype)
    return b.apply(b.xp.divide, total, divisor, out=total)
