"""Arm NN's layers that no ONNX operator expresses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from app.graph.composites.activations import activate
from app.graph.composites.table import composite
from app.graph.ir import Activation, Array, Operand
from app.graph.op_builder import OpBuilder

_LSTM_ACTIVATIONS = {
    0: Activation("Identity"),
    1: Activation("Relu"),
    3: Activation("Clip", (0.0, 6.0)),
    4: Activation("Tanh"),
    6: Activation("Sigmoid"),
}
# Checking a graph allocates one count per window along an axis, and compares each pair of views.
_MAX_WINDOWS = 2**22
_MAX_VIEWS = 1024


def _number(name: str, value: Any) -> float:
    if not isinstance(value, int | float):
        raise ValueError(f"'{name}' must be a number")
    return float(value)


def _integers(name: str, values: Any, count: int, least: int) -> tuple[int, ...]:
    fits = isinstance(values, list | tuple) and len(values) == count
    if not fits or not all(isinstance(value, int) and value >= least for value in values):
        raise ValueError(f"'{name}' must list {count} integers, each {least} or more")
    return tuple(values)


def _widened(s: OpBuilder, x: Operand) -> Operand:
    """Arm NN computes in float32, where sums of squares do not overflow as they would in float16."""
    if x.dtype is not None and x.dtype.kind in "iub":
        raise ValueError("the input must be a float or a quantized tensor")
    return x if x.dtype == np.float64 else s.cast(x, "float32")


def _image_shape(s: OpBuilder, x: Operand) -> tuple[int, ...]:
    if s.rank(x) != 4:
        raise ValueError("the input must have rank 4")
    return s.shape(x)


@composite("muster.ScaledTanh")
def scaled_tanh(s: OpBuilder, x: Operand, *, alpha: float = 1.0, beta: float = 1.0) -> Operand:
    return s.op("Mul", s.op("Tanh", s.op("Mul", x, _number("beta", beta))), _number("alpha", alpha))


@composite("muster.Linear")
def linear(s: OpBuilder, x: Operand, *, alpha: float = 1.0, beta: float = 0.0) -> Operand:
    y = s.op("Add", s.op("Mul", _widened(s, x), _number("alpha", alpha)), _number("beta", beta))
    return s.cast(y, x.dtype)


@composite("muster.Square")
def square(s: OpBuilder, x: Operand) -> Operand:
    return s.op("Mul", x, x)


@composite("muster.Softmax", counts_as="Softmax")
def softmax(s: OpBuilder, x: Operand, *, beta: float = 1.0, axis: int = -1) -> Operand:
    if beta == 1:
        return s.op("Softmax", x, axis=axis)
    return s.cast(s.op("Softmax", s.op("Mul", _widened(s, x), _number("beta", beta)), axis=axis), x.dtype)


@composite("muster.FullyConnected", counts_as="Gemm")
def fully_connected(
    s: OpBuilder, x: Operand, weights: Operand, bias: Operand | None = None, *, transpose_weights: int = 0
) -> Operand:
    if s.rank(weights) != 2:
        raise ValueError("the weights must have rank 2")
    depth, units = s.shape(weights)[:: -1 if transpose_weights else 1]
    if not depth or (x.is_static and x.elements % depth):
        raise ValueError(f"the input does not divide into rows of {depth}, as the weights expect")
    if bias and s.shape(bias) != (units,):
        raise ValueError(f"the bias must have the shape [{units}]")
    return s.op("Gemm", s.reshape(x, [-1, depth]), weights, bias, transB=int(bool(transpose_weights)))


@composite("muster.FakeQuantization")
def fake_quantization(s: OpBuilder, x: Operand, *, min: float = -6.0, max: float = 6.0) -> Operand:
    if not -math.inf < _number("min", min) < _number("max", max) < math.inf:
        raise ValueError("'min' must be below 'max', and both finite")
    steps = s.op("Div", _widened(s, x), (max - min) / 255)
    code = s.op("Add", s.native("muster.RoundAway", [steps], [steps])[0], math.trunc(-min * 255 / (max - min)))
    return s.cast(s.op("Clip", code, 0, 255), x.dtype)


@composite("muster.ConvertFp16ToFp32", counts_as="Cast")
def convert_to_float32(s: OpBuilder, x: Operand) -> Operand:
    if x.dtype is not None and x.dtype != np.float16:
        raise ValueError("the input must be float16")
    return s.cast(x, "float32")


@composite("muster.ConvertFp32ToFp16", counts_as="Cast")
def convert_to_float16(s: OpBuilder, x: Operand) -> Operand:
    if x.dtype is not None and x.dtype != np.float32:
        raise ValueError("the input must be float32")
    nearest = s.cast(s.cast(x, "float16"), "float32")
    # Cast sends ties to even. At a tie, and only there, the mirror image of its choice is another float16.
    mirrored = s.op("Add", x, s.op("Sub", x, nearest))
    is_tie = s.op("Equal", s.cast(s.cast(mirrored, "float16"), "float32"), mirrored)
    is_farther = s.op("Greater", s.op("Abs", mirrored), s.op("Abs", nearest))
    return s.cast(s.op("Where", s.op("And", is_tie, is_farther), mirrored, nearest), "float16")


@composite("muster.Normalization", spatial=True)
def normalization(
    s: OpBuilder,
    x: Operand,
    *,
    size: int,
    channel_type: str = "across",
    alpha: float = 1.0,
    beta: float = 1.0,
    k: float = 1.0,
) -> Operand:
    if channel_type not in ("across", "within"):
        raise ValueError("'channel_type' must be 'across' or 'within'")
    if not isinstance(size, int) or size < 1:
        raise ValueError("'size' must be an integer, 1 or more")
    batch, channels, height, width = shape = _image_shape(s, x)
    wide = _widened(s, x)
    squares = s.op("Mul", wide, wide)
    if channel_type == "across":
        squares = s.reshape(squares, [batch, 1, channels, height * width])
        radii = [min(size // 2, channels), 0]
    else:
        radii = [min(size // 2, height), min(size // 2, width)]
    kernel = [2 * radius + 1 for radius in radii]
    means = s.op("AveragePool", squares, kernel_shape=kernel, pads=radii * 2, count_include_pad=1)
    scaled_sums = s.op("Mul", s.reshape(means, shape), _number("alpha", alpha) * math.prod(kernel))
    divisor = s.op("Pow", s.op("Add", scaled_sums, _number("k", k)), _number("beta", beta))
    return s.cast(s.op("Div", wide, divisor), x.dtype)


@composite("muster.L2Normalization", spatial=True)
def l2_normalization(s: OpBuilder, x: Operand, *, epsilon: float = 1e-12) -> Operand:
    wide = _widened(s, x)
    sums = s.op("Max", s.op("ReduceSum", s.op("Mul", wide, wide), [1]), _number("epsilon", epsilon))
    return s.cast(s.op("Div", wide, s.op("Sqrt", sums)), x.dtype)


@dataclass(frozen=True)
class _PoolAxis:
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
        count -= (count - 1) * self.stride >= self.size + self.before
        if not 1 <= count <= _MAX_WINDOWS:
            raise ValueError(f"the window must fit the padded input from 1 to {_MAX_WINDOWS} times along each axis")
        return count

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input."""
        return max((self.windows - 1) * self.stride + self.kernel - self.before - self.size, 0)

    def cells(self, with_padding: bool) -> Array:
        starts = np.arange(self.windows) * self.stride - self.before
        low, high = (-self.before, self.size + self.after) if with_padding else (0, self.size)
        return np.asarray(np.clip(starts + self.kernel, low, high) - np.clip(starts, low, high))


@composite("muster.Pooling2d", spatial=True)
def pooling(
    s: OpBuilder,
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
    sizes = _image_shape(s, x)[2:]
    if not any(_integers("strides", strides, 2, 0)):
        kernel_shape, pads, strides = sizes, (0, 0, 0, 0), (1, 1)
    elif not all(strides):
        raise ValueError("'strides' must both be 0, for global pooling, or both be 1 or more")
    kernel_shape, pads = _integers("kernel_shape", kernel_shape, 2, 1), _integers("pads", pads, 4, 0)
    axes = [_PoolAxis(sizes[i], kernel_shape[i], strides[i], pads[i], pads[i + 2], bool(ceil_mode)) for i in (0, 1)]
    wide = _widened(s, x)
    if pool_type == "max":
        y = _maxima(s, wide, axes)
    elif pool_type == "average":
        y = _averages(s, wide, axes, bool(count_include_pad))
    else:
        y = s.op("Sqrt", _averages(s, s.op("Mul", wide, wide), axes, bool(count_include_pad)))
    return s.cast(y, x.dtype)


def _pooled(s: OpBuilder, op: str, x: Operand, axes: Sequence[_PoolAxis], fill: float) -> Operand:
    # Padded beforehand, as ONNX's own poolings do not define a window that holds only padding.
    pads = [0, 0, *(axis.before for axis in axes), 0, 0, *(axis.overhang for axis in axes)]
    padded = s.op("Pad", x, pads, fill) if any(pads) else x
    return s.op(op, padded, kernel_shape=[axis.kernel for axis in axes], strides=[axis.stride for axis in axes])


def _maxima(s: OpBuilder, x: Operand, axes: Sequence[_PoolAxis]) -> Operand:
    y = _pooled(s, "MaxPool", x, axes, -math.inf)
    for axis, shape in zip(axes, ((-1, 1), (-1,)), strict=True):
        if (empty := axis.cells(with_padding=False) == 0).any():
            y = s.op("Where", empty.reshape(shape), np.zeros((), x.dtype), y)
    return y


def _averages(s: OpBuilder, x: Operand, axes: Sequence[_PoolAxis], with_padding: bool) -> Operand:
    y = _pooled(s, "AveragePool", x, axes, 0.0)
    for axis, shape in zip(axes, ((-1, 1), (-1,)), strict=True):
        if ((cells := axis.cells(with_padding)) != axis.kernel).any():
            y = s.op("Mul", y, (axis.kernel / np.maximum(cells, 1)).astype(x.dtype).reshape(shape))
    return y


@dataclass(frozen=True)
class _View:
    data: Operand
    starts: tuple[int, ...]
    ends: tuple[int, ...]


def _coordinates(name: str, listed: Any, rank: int, least: int) -> list[tuple[int, ...]]:
    if not isinstance(listed, list | tuple) or not 1 <= len(listed) <= _MAX_VIEWS:
        raise ValueError(f"'{name}' must hold one list for each of 1 to {_MAX_VIEWS} views")
    return [_integers(f"{name}[{index}]", values, rank, least) for index, values in enumerate(listed)]


def _view(data: Operand, origin: tuple[int, ...], sizes: Sequence[int]) -> _View:
    return _View(data, origin, tuple(start + size for start, size in zip(origin, sizes, strict=True)))


@composite("muster.Splitter")
def splitter(
    s: OpBuilder, x: Operand, *, origins: Sequence[Sequence[int]], sizes: Sequence[Sequence[int]]
) -> list[Operand]:
    corners, extents = _coordinates("origins", origins, s.rank(x), 0), _coordinates("sizes", sizes, s.rank(x), 1)
    if len(corners) != len(extents):
        raise ValueError("'origins' and 'sizes' must describe the same number of views")
    views = [_view(x, corner, extent) for corner, extent in zip(corners, extents, strict=True)]
    for index, view in enumerate(views):
        if any(end > size for end, size in zip(view.ends, s.shape(x), strict=True)):
            raise ValueError(f"view {index} reaches outside the input")
    return [s.op("Slice", x, view.starts, view.ends) for view in views]


@composite("muster.Merger")
def merger(s: OpBuilder, first: Operand, *others: Operand | None, origins: Sequence[Sequence[int]]) -> Operand:
    parts = [part for part in (first, *others) if part]
    corners = _coordinates("origins", origins, s.rank(first), 0)
    if not len(corners) == len(parts) == len(others) + 1:
        raise ValueError("it needs one origin for each input, and no input may be left out")
    if any(len(s.shape(part)) != s.rank(first) or part.dtype != first.dtype or not part.elements for part in parts):
        raise ValueError("the inputs must share one rank and one type, and none may be empty")
    views = [_view(part, corner, part.sizes) for part, corner in zip(parts, corners, strict=True)]
    starts, ends = np.array(corners, np.int64), np.array([view.ends for view in views], np.int64)
    for index in range(1, len(views)):
        if (overlaps := ((starts[:index] < ends[index]) & (starts[index] < ends[:index])).all(axis=1)).any():
            raise ValueError(f"views {overlaps.argmax()} and {index} overlap")
    if sum(part.elements for part in parts) != math.prod(shape := ends.max(axis=0).tolist()):
        raise ValueError(f"the views leave a gap in the output, whose shape is {shape}")
    return _tiled(s, views, ()) if others else s.op("Identity", first)


def _tiled(s: OpBuilder, views: Sequence[_View], band: tuple[tuple[int, int], ...]) -> Operand:
    """The part of the output within `band`, a range for each leading axis. Every view spans the whole band."""
    if len(views) == 1:
        view = views[0]
        if all(bounds == (view.starts[axis], view.ends[axis]) for axis, bounds in enumerate(band)):
            return view.data
        starts, ends = ([bounds[side] - view.starts[axis] for axis, bounds in enumerate(band)] for side in (0, 1))
        return s.op("Slice", view.data, starts, ends)
    axis = len(band)
    edges = sorted({edge for view in views for edge in (view.starts[axis], view.ends[axis])})
    pieces = [
        _tiled(s, [view for view in views if view.starts[axis] <= low < view.ends[axis]], (*band, (low, high)))
        for low, high in pairwise(edges)
    ]
    return s.op("Concat", *pieces, axis=axis) if len(pieces) > 1 else pieces[0]


@dataclass(frozen=True)
class _Gate:
    name: str
    weights: Operand | None
    recurrent: Operand | None
    bias: Operand | None
    peephole: Operand | None = None

    def total(self, s: OpBuilder, x: Operand, state: Operand, cell: Operand) -> Operand:
        cells = s.shape(cell)[1]
        _expect(s, f"input_to_{self.name}", self.weights, cells, s.shape(x)[1])
        _expect(s, f"recurrent_to_{self.name}", self.recurrent, cells, s.shape(state)[1])
        _expect(s, f"{self.name}_bias", self.bias, cells)
        from_input = s.op("Gemm", x, self.weights, self.bias, transB=1)
        total = s.op("Add", from_input, s.op("Gemm", state, self.recurrent, transB=1))
        if self.peephole is None:
            return total
        _expect(s, f"cell_to_{self.name}", self.peephole, cells)
        return s.op("Add", total, s.op("Mul", cell, self.peephole))


@composite("muster.Lstm")
def lstm(
    s: OpBuilder,
    x: Operand,
    input_to_input: Operand | None,
    input_to_forget: Operand,
    input_to_cell: Operand,
    input_to_output: Operand,
    recurrent_to_input: Operand | None,
    recurrent_to_forget: Operand,
    recurrent_to_cell: Operand,
    recurrent_to_output: Operand,
    cell_to_input: Operand | None,
    cell_to_forget: Operand | None,
    cell_to_output: Operand | None,
    input_bias: Operand | None,
    forget_bias: Operand,
    cell_bias: Operand,
    output_bias: Operand,
    projection: Operand | None,
    projection_bias: Operand | None,
    output_state: Operand,
    cell_state: Operand,
    *,
    activation: int = 1,
    cell_clip: float = 0.0,
    projection_clip: float = 0.0,
) -> list[Operand]:
    if activation not in _LSTM_ACTIVATIONS:
        raise ValueError("'activation' must be 0 (none), 1 (ReLU), 3 (ReLU6), 4 (tanh) or 6 (sigmoid)")
    if min(_number("cell_clip", cell_clip), _number("projection_clip", projection_clip)) < 0:
        raise ValueError("'cell_clip' and 'projection_clip' must be 0, for no clipping, or more")
    gates = (
        _Gate("input", input_to_input, recurrent_to_input, input_bias, cell_to_input),
        _Gate("cell", input_to_cell, recurrent_to_cell, cell_bias),
        _Gate("forget", input_to_forget, recurrent_to_forget, forget_bias, cell_to_forget),
        _Gate("output", input_to_output, recurrent_to_output, output_bias, cell_to_output),
    )
    scratch, cell, hidden = _lstm_step(s, x, output_state, cell_state, gates, _LSTM_ACTIVATIONS[activation], cell_clip)
    output = _projected(s, hidden, output_state, projection, projection_bias, projection_clip)
    return [scratch, output, cell, s.op("Identity", output)]


def _lstm_step(
    s: OpBuilder, x: Operand, state: Operand, cell: Operand, gates: Sequence[_Gate], activation: Activation, clip: float
) -> tuple[Operand, Operand, Operand]:
    """The gates' values side by side, the new cell state, and the output before projection."""
    if any(s.rank(operand) != 2 or s.shape(operand)[0] != s.shape(x)[0] for operand in (x, state, cell)):
        raise ValueError("the input and both states must have rank 2 and the same batch size")
    input_gate, cell_gate, forget_gate, output_gate = gates
    coupled = not (input_gate.weights or input_gate.recurrent or input_gate.bias or input_gate.peephole)
    if len({gate.peephole is None for gate in (forget_gate, output_gate, *([] if coupled else [input_gate]))}) > 1:
        raise ValueError("give peephole weights for every gate or for none")
    forget = s.op("Sigmoid", forget_gate.total(s, x, state, cell))
    admit = s.op("Sub", 1, forget) if coupled else s.op("Sigmoid", input_gate.total(s, x, state, cell))
    candidate = activate(s, cell_gate.total(s, x, state, cell), activation)
    new_cell = _clipped(s, s.op("Add", s.op("Mul", forget, cell), s.op("Mul", admit, candidate)), clip)
    emit = s.op("Sigmoid", output_gate.total(s, x, state, new_cell))
    scratch = s.op("Concat", *([] if coupled else [admit]), candidate, forget, emit, axis=1)
    return scratch, new_cell, s.op("Mul", emit, activate(s, new_cell, activation))


def _projected(
    s: OpBuilder, hidden: Operand, state: Operand, weights: Operand | None, bias: Operand | None, clip: float
) -> Operand:
    cells, width = s.shape(hidden)[1], s.shape(state)[1]
    if weights is None:
        if bias or cells != width:
            raise ValueError("without 'projection', both states have one size and there is no 'projection_bias'")
        return hidden
    _expect(s, "projection", weights, width, cells)
    if bias:
        _expect(s, "projection_bias", bias, width)
    return _clipped(s, s.op("Gemm", hidden, weights, bias, transB=1), clip)


def _expect(s: OpBuilder, name: str, operand: Operand | None, *shape: int) -> None:
    if operand is None or s.shape(operand) != shape:
        raise ValueError(f"the input '{name}' must be given with the shape {list(shape)}")


def _clipped(s: OpBuilder, x: Operand, limit: float) -> Operand:
    return s.op("Clip", x, -limit, limit) if limit else x
