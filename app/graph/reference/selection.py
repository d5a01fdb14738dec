"""Operators that pick elements."""

import itertools
import math
from typing import Any

import numpy as np

from app.graph.codec import rounded
from app.graph.infer import infer
from app.graph.ir import Array, Operand, Operation
from app.graph.operators import attribute
from app.graph.reference.table import replaces
from app.graph.window import Window


@replaces("Compress")
def compress(operation: Operation, x: Array, condition: Array) -> list[Array]:
    """The condition may be longer than the axis."""
    axis = attribute(operation, "axis")
    return [np.compress(condition[: x.size if axis is None else x.shape[axis]], x, axis)]


@replaces("MaxPool")
def max_pool(operation: Operation, x: Array) -> list[Array]:
    """The maxima, and the flat index of the first of each in the whole input."""
    sizes = x.shape[2:]
    shape = infer(operation, [Operand("x", x.dtype, x.shape)])[0].sizes
    window = Window.of(operation, attribute(operation, "kernel_shape"), sizes, shape[2:])
    in_plane = np.arange(math.prod(sizes)).reshape(sizes, order="F" if attribute(operation, "storage_order") else "C")
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(sizes))
    borders = [(0, 0), (0, 0), *window.borders(sizes)]
    padded = np.pad(x, borders)
    padded_indices = np.pad(planes * in_plane.size + in_plane, borders, constant_values=-1)
    maxima = np.zeros(shape, x.dtype)
    indices = np.full(shape, -1, np.int64)
    for tap in itertools.product(*map(range, window.kernel)):
        axes = zip(np.multiply(tap, window.dilations), window.outputs, window.strides, strict=True)
        cells: Any = (..., *(slice(start, start + count * stride, stride) for start, count, stride in axes))
        better = (padded_indices[cells] >= 0) & ((indices < 0) | (padded[cells] > maxima))
        np.copyto(maxima, padded[cells], where=better)
        np.copyto(indices, padded_indices[cells], where=better)
    return [maxima, indices]


@replaces("MaxRoiPool")
def max_roi_pool(operation: Operation, x: Array, regions: Array) -> list[Array]:
    rows, columns = attribute(operation, "pooled_shape")
    corners = rounded(regions[:, 1:] * attribute(operation, "spatial_scale"), "away").astype(int)
    pooled = np.zeros((len(regions), x.shape[1], rows, columns), x.dtype)
    for out, image, (left, top, right, bottom) in zip(pooled, regions[:, 0].astype(int), corners, strict=True):
        for row, heights in enumerate(_bins(top, bottom, rows)):
            for column, widths in enumerate(_bins(left, right, columns)):
                if (cells := x[image, :, heights, widths]).size:
                    out[:, row, column] = cells.max((1, 2))
    return [pooled]


def _bins(first: int, last: int, count: int) -> list[slice]:
    """Divides a range that includes both ends. A cell that an edge cuts belongs to both neighbours."""
    width = np.float32(max(last - first + 1, 1)) / np.float32(count)
    edges = np.arange(count + 1, dtype=np.float32) * width
    return [slice(max(first + math.floor(a), 0), max(first + math.ceil(b), 0)) for a, b in itertools.pairwise(edges)]
