"""Softmax and the normalizations."""

import math
from collections.abc import Sequence

import numpy as np

from app.engine.builder import Builder
from app.engine.kernels.movement import padded
from app.engine.kernels.reductions import averaged, reduced, summed
from app.engine.node import Declined, Node, kernel
from app.engine.views import channels_first, channels_last
from app.graph.ir import Array


@kernel("Softmax", "LogSoftmax")
def softmax(b: Builder, node: Node) -> Array:
    x = node.inputs[0]
    axis = node.axis()
    xp = b.xp
    # Before opset 13 the tensor was flattened at the axis.
    axes = [axis] if node.operation.opset >= 13 else list(range(axis, x.ndim))
    out = b.apply(xp.subtract, x, reduced(b, x, axes, "max"), out=node.result(x))
    if node.operation.op == "LogSoftmax":
        total = summed(b, b.apply(xp.exp, out), axes)
        return b.apply(xp.subtract, out, b.apply(xp.log, total, out=total), out=out)
    return b.apply(xp.divide, out, summed(b, b.apply(xp.exp, out, out=out), axes), out=out)


def _per_channel(b: Builder, values: Array, x: Array) -> Array:
    return b.reshape(b.cast(values, x.dtype), values.shape + (1,) * (x.ndim - 1 - values.ndim))


@kernel("BatchNormalization")
def batch_normalization(b: Builder, node: Node) -> Array:
    x = node.inputs[0]
    xp = b.xp
    if node.attribute("training_mode") or len(node.operation.writes) > 1:
        raise Declined
    gamma, beta, mean, variance = (_per_channel(b, values, x) for values in node.inputs[1:])
    scale = b.apply(xp.divide, gamma, b.apply(xp.sqrt, b.apply(xp.add, variance, node.attribute("epsilon"))))
    shift = b.apply(xp.subtract, beta, b.apply(xp.multiply, mean, scale))
    out = b.apply(xp.multiply, x, scale, out=node.result(x))
    return b.apply(xp.add, out, shift, out=out)


def _standardized(b: Builder, node: Node, axes: Sequence[int], scale: Array, shift: Array | None) -> list[Array]:
    """The result, the mean and the reciprocal of the deviation."""
    x = node.inputs[0]
    xp = b.xp
    mean = averaged(b, x, axes)
    out = b.apply(xp.subtract, x, mean, out=node.result(x))
    spread = averaged(b, b.apply(xp.multiply, out, out), axes)
    b.apply(xp.sqrt, b.apply(xp.add, spread, node.attribute("epsilon"), out=spread), out=spread)
    b.apply(xp.multiply, out, b.apply(xp.divide, 1, spread, out=spread), out=out)
    b.apply(xp.multiply, out, scale, out=out)
    return [out if shift is None else b.apply(xp.add, out, shift, out=out), mean, spread]


@kernel("LayerNormalization")
def layer_normalization(b: Builder, node: Node) -> list[Array]:
    axes = range(node.axis(), node.inputs[0].ndim)
    out, *statistics = _standardized(b, node, axes, node.inputs[1], node.input(2))
    return [out, *(b.cast(value, np.float32) for value in statistics[: len(node.outputs) - 1])]


@kernel("InstanceNormalization")
def instance_normalization(b: Builder, node: Node) -> Array:
    x, scale, shift = node.inputs
    return _standardized(b, node, range(2, x.ndim), _per_channel(b, scale, x), _per_channel(b, shift, x))[0]


@kernel("LRN")
def local_response_normalization(b: Builder, node: Node) -> Array:
    x = channels_last(node.inputs[0])
    xp = b.xp
    size = node.attribute("size")
    widths = [(0, 0)] * (x.ndim - 1) + [((size - 1) // 2, size // 2)]
    squares = padded(b, x, widths, 0)
    flat = b.apply(xp.multiply, squares, squares, out=squares).reshape(-1)
    # With each pixel's channels padded, the window can slide along the whole buffer as one long row.
    sums = b.empty(squares.shape, x.dtype)
    length = math.prod(squares.shape) - size + 1
    row = b.copy(sums.reshape(-1)[:length], flat[:length])
    for offset in range(1, size):
        b.apply(xp.add, row, flat[offset : offset + length], out=row)
    b.apply(xp.add, b.apply(xp.multiply, row, node.attribute("alpha") / size, out=row), node.attribute("bias"), out=row)
    if node.attribute("beta") == 0.75:
        root = b.apply(xp.sqrt, row, out=flat[:length])
        b.apply(xp.multiply, root, b.apply(xp.sqrt, root, out=row), out=row)
    else:
        b.apply(xp.power, row, node.attribute("beta"), out=row)
    return channels_first(b.apply(xp.divide, x, sums[..., : x.shape[-1]], out=b.empty(x.shape, x.dtype)))
