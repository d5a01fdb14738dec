"""TFLite's arithmetic operators that no single ONNX operator expresses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from app.graph.composites.table import composite
from app.graph.ir import Operand
from app.graph.op_builder import OpBuilder

_MAX_UNROLLED_STEPS = 4096


@composite("tflite.FullyConnected", counts_as="Gemm")
def fully_connected(
    s: OpBuilder, x: Operand, weights: Operand, bias: Operand | None = None, *, keep_dims: int = 0
) -> Operand:
    units, depth = s.shape(weights)
    y = s.op("Gemm", s.reshape(x, [-1, depth]), weights, bias, transB=1)
    return s.reshape(y, [*s.shape(x)[:-1], units]) if keep_dims else y


@composite("tflite.BatchMatMul", counts_as="MatMul")
def batch_matmul(s: OpBuilder, a: Operand, b: Operand, *, transpose_a: int = 0, transpose_b: int = 0) -> Operand:
    def turned(x: Operand) -> Operand:
        return s.transpose(x, *range(s.rank(x) - 2), s.rank(x) - 1, s.rank(x) - 2)

    return s.op("MatMul", turned(a) if transpose_a else a, turned(b) if transpose_b else b)


@composite("tflite.TransposeConv", counts_as="ConvTranspose", spatial=True, parameters=(3,))
def transpose_conv(
    s: OpBuilder,
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    output_shape: Operand | None = None,
    *,
    strides: Sequence[int],
    auto_pad: str,
) -> Operand:
    sizes, kernel, steps = np.array(s.shape(x)[2:]), np.array(s.shape(weights)[2:]), np.array(strides)
    full = (sizes - 1) * steps + kernel
    if output_shape is not None:
        wanted = s.value(output_shape)[1:-1]
    else:  # MediaPipe's operator has no such input, and this rule of its own.
        wanted = full if auto_pad == "VALID" else full - np.maximum(kernel - (sizes - 1) % steps - 1, 0)
    before = np.maximum(full - wanted, 0) // 2 * (auto_pad != "VALID")
    after = full - wanted - before
    pads, extra = [*before.tolist(), *np.maximum(after, 0).tolist()], np.maximum(-after, 0).tolist()
    return s.op(
        "ConvTranspose", x, weights, bias, strides=tuple(strides), pads=tuple(pads), output_padding=tuple(extra)
    )


@composite("tflite.L2Pool", counts_as="LpPool", spatial=True)
def l2_pool(s: OpBuilder, x: Operand, **window: Any) -> Operand:
    return s.op("Sqrt", s.op("AveragePool", s.op("Mul", x, x), **window))


@composite("tflite.Resize", counts_as="Resize", spatial=True, parameters=(1,))
def resize(s: OpBuilder, x: Operand, size: Operand, *, mode: str, coordinate_transformation_mode: str) -> Operand:
    rounding = "floor" if coordinate_transformation_mode == "asymmetric" else "round_prefer_ceil"
    how = {"mode": mode, "coordinate_transformation_mode": coordinate_transformation_mode, "nearest_mode": rounding}
    return s.op("Resize", x, None, None, s.value(size).ravel().tolist(), axes=(2, 3), **how)


@composite("tflite.Softmax", counts_as="Softmax")
def softmax(s: OpBuilder, x: Operand, *, beta: float = 1.0) -> Operand:
    return s.op("Softmax", x if beta == 1 else s.op("Mul", x, beta))


@composite("tflite.Clip", counts_as="Clip")
def clip(s: OpBuilder, x: Operand, *, min: float, max: float) -> Operand:
    return s.op("Clip", x, min, max)


@composite("tflite.L2Normalization", counts_as="LpNormalization")
def l2_normalization(s: OpBuilder, x: Operand) -> Operand:
    return s.op("Div", x, s.op("Max", s.op("ReduceL2", x, [-1]), 1e-6))


@composite("tflite.Rsqrt", counts_as="Sqrt")
def rsqrt(s: OpBuilder, x: Operand) -> Operand:
    return s.op("Reciprocal", s.op("Sqrt", x))


@composite("tflite.Square", counts_as="Mul")
def square(s: OpBuilder, x: Operand) -> Operand:
    return s.op("Mul", x, x)


@composite("tflite.SquaredDifference")
def squared_difference(s: OpBuilder, a: Operand, b: Operand) -> Operand:
    return square(s, s.op("Sub", a, b))


@composite("tflite.FloorMod", counts_as="Mod")
def floor_mod(s: OpBuilder, a: Operand, b: Operand) -> Operand:
    if a.dtype is not None and a.dtype.kind in "iu":
        return s.op("Mod", a, b)
    return s.op("Sub", a, s.op("Mul", floor_div(s, a, b), b))


@composite("tflite.FloorDiv", counts_as="Div")
def floor_div(s: OpBuilder, a: Operand, b: Operand) -> Operand:
    if a.dtype is not None and a.dtype.kind in "iu":
        return s.op("Div", s.op("Sub", a, s.op("Mod", a, b)), b)
    return s.op("Floor", s.op("Div", a, b))


@composite("tflite.Select", counts_as="Where")
def select(s: OpBuilder, condition: Operand, chosen: Operand, otherwise: Operand) -> Operand:
    """A condition of rank 1 picks whole rows."""
    if s.rank(condition) == 1 < s.rank(chosen):
        condition = s.op("Unsqueeze", condition, list(range(1, s.rank(chosen))))
    return s.op("Where", condition, chosen, otherwise)


def _register_reduction(name: str, op: str) -> None:
    @composite(f"tflite.Reduce{name}", counts_as=op, parameters=(1,))
    def reduce(s: OpBuilder, x: Operand, axes: Operand, *, keepdims: int = 0) -> Operand:
        unique = sorted({axis % max(s.rank(x), 1) for axis in s.value(axes).ravel().tolist()})
        return s.op(op, x, unique, keepdims=int(keepdims)) if unique and s.rank(x) else s.op("Identity", x)


for _name in ("Mean", "Sum", "Max", "Min", "Prod"):
    _register_reduction(_name, f"Reduce{_name}")
_register_reduction("Any", "ReduceMax")
_register_reduction("All", "ReduceMin")


def _register_arg(op: str) -> None:
    @composite(f"tflite.{op}", counts_as=op, parameters=(1,))
    def arg(s: OpBuilder, x: Operand, axis: Operand, *, to: int) -> Operand:
        return s.op("Cast", s.op(op, x, axis=s.value(axis).item(), keepdims=0), to=to)


_register_arg("ArgMax")
_register_arg("ArgMin")


@composite("tflite.TopkV2", counts_as="TopK", parameters=(1,))
def top_k(s: OpBuilder, x: Operand, k: Operand) -> list[Operand]:
    values, indices = s.ops("TopK", 2, x, [s.value(k).item()])
    return [values, s.cast(indices, "int32")]


@composite("tflite.DetectionPostProcess")
def detection_post_process(
    s: OpBuilder, boxes: Operand, scores: Operand, anchors: Operand, **options: Any
) -> list[Operand]:
    count = options["max_detections"] * options["max_classes_per_detection"]
    results = [Operand("", np.dtype("float32"), shape) for shape in ((1, count, 4), (1, count), (1, count), (1,))]
    if s.shape(boxes)[:2] != s.shape(scores)[:2] or s.shape(boxes)[:2] != (1, s.shape(anchors)[0]):
        raise ValueError("it needs a batch of one, with one box and one row of scores per anchor")
    return s.native("muster.Detect", [boxes, scores, anchors], results, **options)


@composite("tflite.SequenceLstm", counts_as="LSTM")
def sequence_lstm(
    s: OpBuilder,
    x: Operand,
    *tensors: Operand | None,
    cell_clip: float = 0,
    projection_clip: float = 0,
    time_major: int = 0,
    cell_activation: int = 4,
) -> Operand:
    """Unrolled, since ONNX's LSTM has no projection, layer normalization or clipping of the cell."""
    given = [*tensors, *[None] * (23 - len(tensors))]
    by_input, by_state, biases, norms = given[0:4], given[4:8], given[11:15], given[19:23]
    peepholes, (projection, projection_bias, h, c) = [*given[8:10], None, given[10]], given[15:19]
    gates = [gate for gate in range(4) if by_input[gate]]  # Input, forget, cell, output. CIFG has no input gate.
    weights, recurrent = (s.op("Concat", *(group[gate] for gate in gates), axis=0) for group in (by_input, by_state))
    shares = s.op("MatMul", x, s.transpose(weights, 1, 0))
    if not any(norms):
        shares = s.op("Add", shares, s.op("Concat", *(biases[gate] for gate in gates), axis=0))
    axis = 0 if time_major else 1
    if s.shape(x)[axis] > _MAX_UNROLLED_STEPS:
        raise ValueError(f"a sequence may have at most {_MAX_UNROLLED_STEPS} steps")

    def squash(value: Operand) -> Operand:
        if cell_activation in (2, 3):
            return s.op("Clip", value, *((-1, 1) if cell_activation == 2 else (0, 6)))
        return s.op({0: "Identity", 1: "Relu", 4: "Tanh"}[cell_activation], value)

    def total(sums: dict[int, Operand], gate: int, cell: Operand | None) -> Operand:
        value = s.op("Add", sums[gate], s.op("Mul", peepholes[gate], cell)) if peepholes[gate] else sums[gate]
        return s.op("LayerNormalization", value, norms[gate], biases[gate], epsilon=1e-8) if norms[gate] else value

    outputs = []
    for step in range(s.shape(x)[axis]):
        joint = s.op("Add", s.op("Gather", shares, np.int64(step), axis=axis), s.op("Gemm", h, recurrent, transB=1))
        sums = dict(zip(gates, s.ops("Split", len(gates), joint, axis=1, num_outputs=len(gates)), strict=True))
        forget = s.op("Sigmoid", total(sums, 1, c))
        entry = s.op("Sigmoid", total(sums, 0, c)) if 0 in sums else s.op("Sub", 1, forget)
        c = s.op("Add", s.op("Mul", forget, c), s.op("Mul", entry, squash(total(sums, 2, None))))
        c = s.op("Clip", c, -cell_clip, cell_clip) if cell_clip > 0 else c
        h = s.op("Mul", s.op("Sigmoid", total(sums, 3, c)), squash(c))
        if projection:
            h = s.op("Gemm", h, projection, projection_bias, transB=1)
            h = s.op("Clip", h, -projection_clip, projection_clip) if projection_clip > 0 else h
        outputs.append(s.op("Unsqueeze", h, [axis]))
    return s.op("Concat", *outputs, axis=axis)
