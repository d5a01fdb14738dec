"""Helpers for views and layouts. An array's layout is the order of its axes in memory, read from its strides."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from app.graph.ir import Array


def memory_order(x: Array) -> list[int]:
    """The axes from outermost to innermost. Axes of size 1 take no part in a layout, and come first."""
    return sorted(range(x.ndim), key=lambda axis: (x.shape[axis] > 1, -abs(x.strides[axis])))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def is_dense(x: Array) -> bool:
    """Whether the elements fill memory without gaps, in any order of axes."""
    return bool(x.transpose(memory_order(x)).flags.c_contiguous)


def channels_last(x: Array) -> Array:
    return x.transpose(0, *range(2, x.ndim), 1)


def channels_first(x: Array) -> Array:
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))


def reshaped(x: Array, shape: Sequence[int]) -> Array | None:
    """A view with this shape, or None where that would take a copy."""
    if not x.flags.c_contiguous:
        # Asks numpy about the strides alone, so that this also works for an array on a GPU.
        stand_in = np.lib.stride_tricks.as_strided(np.empty(1, x.dtype), x.shape, x.strides)
        try:
            np.reshape(stand_in, shape, copy=False)
        except ValueError:
            return None
    return x.reshape(shape)


def along(x: Array, axis: int, index: Any) -> Array:
    """x[:, ..., index], always as a view."""
    view: Array = x[(*[slice(None)] * axis, index, ...)]
    return view


def is_row_major(x: Array) -> bool:
    """Whether each row of these matrices is contiguous, and overlaps no other row."""
    rows, columns = x.shape[-2:]
    row_stride, column_stride = x.strides[-2:]
    return (column_stride == x.itemsize or columns == 1) and (row_stride >= columns * x.itemsize or rows == 1)


def suits_blas(x: Array) -> bool:
    """BLAS takes matrices with unit stride one way, and rows or columns that do not overlap."""
    return is_row_major(x) or (x.strides[-2] == x.itemsize and x.strides[-1] >= x.shape[-2] * x.itemsize)
