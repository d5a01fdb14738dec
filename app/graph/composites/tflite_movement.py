"""TFLite's operators that move elements. They differ from ONNX's mostly in how their parameters arrive."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from app.graph.composites.table import composite
from app.graph.ir import Operand
from app.graph.op_builder import OpBuilder

_FAR = 2**62
_MAX_PIECES = 100_000


def _listed(s: OpBuilder, parameter: Operand) -> list[int]:
    return s.value(parameter).ravel().tolist()


@composite("tflite.Reshape", counts_as="Reshape", parameters=(1,))
def reshape(s: OpBuilder, x: Operand, shape: Operand | None = None, *, new_shape: Sequence[int] = ()) -> Operand:
    if shape is not None and s.rank(shape) == 1:
        return s.reshape(x, _listed(s, shape))
    return s.reshape(x, () if tuple(new_shape) == (0,) else new_shape)  # Old converters wrote a scalar as [0].


@composite("tflite.Squeeze", counts_as="Squeeze")
def squeeze(s: OpBuilder, x: Operand, *, axes: Sequence[int] = ()) -> Operand:
    return s.op("Squeeze", x, list(axes) or None)


@composite("tflite.ExpandDims", counts_as="Unsqueeze", parameters=(1,))
def expand_dims(s: OpBuilder, x: Operand, axis: Operand) -> Operand:
    return s.op("Unsqueeze", x, _listed(s, axis))


@composite("tflite.Transpose", counts_as="Transpose", parameters=(1,))
def transpose(s: OpBuilder, x: Operand, order: Operand) -> Operand:
    return s.transpose(x, *(axis % s.rank(x) for axis in _listed(s, order)))


@composite("tflite.Tile", counts_as="Tile", parameters=(1,))
def tile(s: OpBuilder, x: Operand, repeats: Operand) -> Operand:
    return s.op("Tile", x, _listed(s, repeats))


@composite("tflite.BroadcastTo", counts_as="Expand", parameters=(1,))
def broadcast_to(s: OpBuilder, x: Operand, shape: Operand) -> Operand:
    return s.op("Expand", x, _listed(s, shape))


@composite("tflite.Fill", counts_as="ConstantOfShape", parameters=(0,))
def fill(s: OpBuilder, shape: Operand, value: Operand) -> Operand:
    return broadcast_to(s, value, shape)


@composite("tflite.ZerosLike", counts_as="ConstantOfShape")
def zeros_like(s: OpBuilder, x: Operand) -> Operand:
    return s.op("Expand", np.zeros((), x.dtype), list(s.shape(x)))


@composite("tflite.Shape", counts_as="Shape")
def shape_of(s: OpBuilder, x: Operand, *, to: int) -> Operand:
    return s.op("Cast", s.op("Shape", x), to=to)


@composite("tflite.Rank", counts_as="Size")
def rank_of(s: OpBuilder, x: Operand) -> Operand:
    return s.op("Identity", np.int32(s.rank(x)))


@composite("tflite.BroadcastArgs", counts_as="Shape", parameters=(0, 1))
def broadcast_args(s: OpBuilder, a: Operand, b: Operand) -> Operand:
    return s.op("Identity", np.array(np.broadcast_shapes(_listed(s, a), _listed(s, b)), a.dtype))


@composite("tflite.Pack", counts_as="Concat")
def pack(s: OpBuilder, *parts: Operand, axis: int = 0) -> Operand:
    return s.op("Concat", *(s.op("Unsqueeze", part, [axis]) for part in parts), axis=axis)


def _pieces(count: int) -> int:
    if not 0 < count <= _MAX_PIECES:
        raise ValueError(f"it cannot make {count} pieces")
    return count


@composite("tflite.Unpack", counts_as="Split")
def unpack(s: OpBuilder, x: Operand, *, count: int, axis: int = 0) -> list[Operand]:
    return [s.op("Gather", x, np.int64(index), axis=axis) for index in range(_pieces(count))]


@composite("tflite.Split", counts_as="Split", parameters=(1, 2))
def split(s: OpBuilder, x: Operand, axis: Operand, sizes: Operand | None = None, *, count: int) -> list[Operand]:
    along = s.value(axis).item()
    if sizes is None:
        return s.ops("Split", _pieces(count), x, axis=along, num_outputs=count)
    stated = _listed(s, sizes)
    rest = s.shape(x)[along] - sum(stated) - 1 if -1 in stated else 0
    return s.ops("Split", len(stated), x, [rest if size < 0 else size for size in stated], axis=along)


@composite("tflite.Slice", counts_as="Slice", parameters=(1, 2))
def slice_(s: OpBuilder, x: Operand, begin: Operand, size: Operand) -> Operand:
    starts = _listed(s, begin)
    ends = [_FAR if count < 0 else start + count for start, count in zip(starts, _listed(s, size), strict=True)]
    return s.op("Slice", x, starts, ends)


@composite("tflite.StridedSlice", counts_as="Slice", parameters=(1, 2, 3))
def strided_slice(s: OpBuilder, x: Operand, begin: Operand, end: Operand, strides: Operand, **masks: int) -> Operand:
    """The masks spell one of numpy's index expressions, so numpy works out the result's shape."""
    index: list[Any] = []
    for at, (start, stop, step) in enumerate(zip(*(_listed(s, each) for each in (begin, end, strides)), strict=True)):
        on = {name for name, mask in masks.items() if mask >> at & 1}
        if on & {"ellipsis_mask", "new_axis_mask"}:
            index.append(... if "ellipsis_mask" in on else None)
        elif "shrink_mask" in on:
            index.append(0 if "begin_mask" in on else start)
        else:
            stop += start if masks.get("offset") else 0
            index.append(slice(None if "begin_mask" in on else start, None if "end_mask" in on else stop, step))
    sizes = s.shape(x)
    result = np.broadcast_to(False, sizes)[tuple(index)].shape
    cuts = [item for item in index if item is not None]
    if ... in cuts:
        cuts[cuts.index(...) : cuts.index(...) + 1] = [slice(None)] * (len(sizes) - len(cuts) + 1)
    for axis, (cut, size) in enumerate(zip(cuts, sizes, strict=False)):
        kept = range(size)[cut] if isinstance(cut, slice) else range(cut % size, cut % size + 1)
        if kept != range(size):
            bounds = (kept.start, -_FAR if kept.stop < 0 else kept.stop, axis, kept.step) if kept else (0, 0, axis, 1)
            x = s.op("Slice", x, *([bound] for bound in bounds))
    return s.reshape(x, result)


@composite("tflite.ReverseV2", counts_as="Slice", parameters=(1,))
def reverse(s: OpBuilder, x: Operand, axes: Operand) -> Operand:
    count = len(_listed(s, axes))
    return s.op("Slice", x, [-1] * count, [-_FAR] * count, _listed(s, axes), [-1] * count)


@composite("tflite.Pad", counts_as="Pad", parameters=(1,))
def pad(
    s: OpBuilder, x: Operand, paddings: Operand, value: Operand | None = None, *, mode: str = "constant"
) -> Operand:
    widths = s.value(paddings).reshape(-1, 2)
    if mode != "symmetric":
        return s.op("Pad", x, widths.T.ravel().tolist(), value and s.reshape(value, ()), mode=mode)
    for axis, (size, width) in enumerate(zip(s.shape(x), widths.tolist(), strict=True)):
        if max(width) > size:
            raise ValueError("a mirrored border cannot be wider than the input")
        x = s.op("Gather", x, np.pad(np.arange(size), width, "symmetric"), axis=axis) if any(width) else x
    return s.op("Identity", x)


@composite("tflite.Gather", counts_as="Gather")
def gather(s: OpBuilder, x: Operand, indices: Operand, *, axis: int = 0, batch_dims: int = 0) -> Operand:
    if not batch_dims:
        return s.op("Gather", x, indices, axis=axis)
    sizes, picks = s.shape(x), s.shape(indices)
    axis, batch_dims = axis % len(sizes), batch_dims % len(picks) if batch_dims < 0 else batch_dims
    batch, between = math.prod(sizes[:batch_dims]), math.prod(sizes[batch_dims:axis])
    rows = s.transpose(s.reshape(x, (batch, between, sizes[axis], -1)), 0, 2, 1, 3)
    picked = s.op("GatherND", rows, s.reshape(s.cast(indices, "int64"), (batch, -1, 1)), batch_dims=1)
    return s.reshape(s.transpose(picked, 0, 2, 1, 3), (*sizes[:axis], *picks[batch_dims:], *sizes[axis + 1 :]))


@composite("tflite.GatherNd", counts_as="GatherND")
def gather_nd(s: OpBuilder, x: Operand, indices: Operand) -> Operand:
    return s.op("GatherND", x, s.cast(indices, "int64"))


@composite("tflite.ScatterNd", counts_as="ScatterND", parameters=(2,))
def scatter_nd(s: OpBuilder, indices: Operand, updates: Operand, shape: Operand) -> Operand:
    zeros = s.op("Expand", np.zeros((), updates.dtype), _listed(s, shape))
    return s.op("ScatterND", zeros, s.cast(indices, "int64"), updates, reduction="add")


@composite("tflite.DynamicUpdateSlice", counts_as="ScatterND")
def dynamic_update_slice(s: OpBuilder, x: Operand, update: Operand, starts: Operand) -> Operand:
    room = (np.array(s.shape(x)) - s.shape(update)).tolist()
    corner = s.op("Min", s.op("Max", s.cast(starts, "int64"), 0), room)
    axes = [s.op("Range", np.int64(0), np.int64(size), np.int64(1)) for size in s.shape(update)]
    lines = [s.reshape(line, (-1,) + (1,) * (len(axes) - at)) for at, line in enumerate(axes)]
    cells = s.op("Concat", *(s.op("Expand", line, [*s.shape(update), 1]) for line in lines), axis=-1)
    return s.op("ScatterND", x, s.op("Add", cells, corner), update)


@composite("tflite.Where", counts_as="NonZero")
def where(s: OpBuilder, condition: Operand) -> Operand:
    return s.transpose(s.op("NonZero", condition), 1, 0)


@composite("tflite.OneHot", counts_as="OneHot", parameters=(1,))
def one_hot(s: OpBuilder, indices: Operand, depth: Operand, on: Operand, off: Operand, *, axis: int = -1) -> Operand:
    """A negative index gives a row of `off`, where ONNX would count from the end."""
    axis %= s.rank(indices) + 1
    classes = s.op("Range", np.int64(0), np.int64(s.value(depth).item()), np.int64(1))
    classes = s.reshape(classes, (-1,) + (1,) * (s.rank(indices) - axis))
    return s.op("Where", s.op("Equal", s.op("Unsqueeze", s.cast(indices, "int64"), [axis]), classes), on, off)


@composite("tflite.SpaceToBatchNd", parameters=(1, 2))
def space_to_batch(s: OpBuilder, x: Operand, block_shape: Operand, paddings: Operand) -> Operand:
    blocks, widths = _listed(s, block_shape), s.value(paddings).reshape(-1, 2)
    count = len(blocks)
    x = s.op("Pad", x, widths.T.ravel().tolist(), None, list(range(1, count + 1)))
    batch, *sizes = s.shape(x)
    coarse = [size // block for size, block in zip(sizes, blocks, strict=False)]
    cells = s.reshape(x, [batch, *(n for pair in zip(coarse, blocks, strict=True) for n in pair), -1])
    moved = s.transpose(cells, *range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))
    return s.reshape(moved, [-1, *coarse, *sizes[count:]])


@composite("tflite.BatchToSpaceNd", parameters=(1, 2))
def batch_to_space(s: OpBuilder, x: Operand, block_shape: Operand, crops: Operand) -> Operand:
    blocks, (before, after) = _listed(s, block_shape), s.value(crops).reshape(-1, 2).T
    count, (_, *sizes) = len(blocks), s.shape(x)
    cells = s.reshape(x, [*blocks, -1, *sizes[:count], math.prod(sizes[count:])])
    moved = s.transpose(cells, count, *(at for axis in range(count) for at in (count + 1 + axis, axis)), 2 * count + 1)
    fine = np.array(sizes[:count]) * blocks
    whole = s.reshape(moved, [-1, *fine.tolist(), *sizes[count:]])
    return s.op("Slice", whole, before.tolist(), (fine - after).tolist(), list(range(1, count + 1)))
