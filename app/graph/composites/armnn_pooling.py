"""Arm NN's Pooling2d, whose padding and rounding rules differ from ONNX's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.graph.composites.armnn_checks import checked_integers, image_shape, widened
from app.graph.composites.table import composite
from app.graph.ir import Array, Operand
from app.graph.op_builder import OpBuilder

# Checking a graph allocates one count per window along an axis.
_MAX_WINDOWS = 2**22


@dataclass(frozen=True)
class _PoolAxis:
    """The windows along one axis. `before` and `after` are its padding."""

    size: int
    kernel: int
    stride: int
    before: int
    after: int
    ceil: bool

    @property
    def windows(self) -> int:
        room = self.size + self.before + self.after - self.kernel
        count = (-(-room // self.stride) if self.ceil else room // self.stride) + 1
        if (count - 1) * self.stride >= self.size + self.before:
            count -= 1  # The last window would start past the input.
        if not 1 <= count <= _MAX_WINDOWS:
            raise ValueError(f"the window must fit the padded input from 1 to {_MAX_WINDOWS} times along each axis")
        return count

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input."""
        return max((self.windows - 1) * self.stride + self.kernel - self.before - self.size, 0)

    def cells(self, with_padding: bool) -> Array:
        """How many cells each window covers."""
        starts = np.arange(self.windows) * self.stride - self.before
        low, high = (-self.before, self.size + self.after) if with_padding else (0, self.size)
        return np.asarray(np.clip(starts + self.kernel, low, high) - np.clip(starts, low, high))


@composite("muster.Pooling2d", spatial=True)
def pooling(
    builder: OpBuilder,
    x: Operand,
    *,
    pool_type: str = "max",
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Operand:
    if pool_type not in ("max", "average", "l2"):
        raise ValueError("'pool_type' must be 'max', 'average' or 'l2'")
    sizes = image_shape(builder, x)[2:]
    if not any(checked_integers("strides", strides, 2, 0)):
        kernel_shape = sizes
        pads = (0, 0, 0, 0)
        strides = (1, 1)
    elif not all(strides):
        raise ValueError("'strides' must both be 0, for global pooling, or both be 1 or more")
    kernel_shape = checked_integers("kernel_shape", kernel_shape, 2, 1)
    pads = checked_integers("pads", pads, 4, 0)
    axes = [_PoolAxis(sizes[i], kernel_shape[i], strides[i], pads[i], pads[i + 2], bool(ceil_mode)) for i in (0, 1)]
    wide = widened(builder, x)
    if pool_type == "max":
        y = _maxima(builder, wide, axes)
    elif pool_type == "average":
        y = _averages(builder, wide, axes, bool(count_include_pad))
    else:
        y = builder.op("Sqrt", _averages(builder, builder.op("Mul", wide, wide), axes, bool(count_include_pad)))
    return builder.cast(y, x.dtype)


def _pooled(builder: OpBuilder, op: str, x: Operand, axes: Sequence[_PoolAxis], fill: float) -> Operand:
    # Padded beforehand, as ONNX's own poolings do not define a window that holds only padding.
    pads = [0, 0, *(axis.before for axis in axes), 0, 0, *(axis.overhang for axis in axes)]
    padded = builder.op("Pad", x, pads, fill) if any(pads) else x
    return builder.op(op, padded, kernel_shape=[axis.kernel for axis in axes], strides=[axis.stride for axis in axes])


def _maxima(builder: OpBuilder, x: Operand, axes: Sequence[_PoolAxis]) -> Operand:
    y = _pooled(builder, "MaxPool", x, axes, -math.inf)
    for axis, shape in zip(axes, ((-1, 1), (-1,)), strict=True):
        if (empty := axis.cells(with_padding=False) == 0).any():
            y = builder.op("Where", empty.reshape(shape), np.zeros((), x.dtype), y)
    return y


def _averages(builder: OpBuilder, x: Operand, axes: Sequence[_PoolAxis], with_padding: bool) -> Operand:
    y = _pooled(builder, "AveragePool", x, axes, 0.0)
    for axis, shape in zip(axes, ((-1, 1), (-1,)), strict=True):
        if ((cells := axis.cells(with_padding)) != axis.kernel).any():
            y = builder.op("Mul", y, (axis.kernel / np.maximum(cells, 1)).astype(x.dtype).reshape(shape))
    return y
