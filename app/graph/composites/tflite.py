"""TFLite's arithmetic operators that no single ONNX operator expresses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from app.graph.composites.table import composite
from app.graph.ir import Operand
from app.graph.op_builder import OpBuilder


@composite("tflite.FullyConnected", counts_as="Gemm")
def fully_connected(
    builder: OpBuilder, x: Operand, weights: Operand, bias: Operand | None = None, *, keep_dims: int = 0
) -> Operand:
    units, depth = builder.shape(weights)
    y = builder.op("Gemm", builder.reshape(x, [-1, depth]), weights, bias, transB=1)
    return builder.reshape(y, [*builder.shape(x)[:-1], units]) if keep_dims else y


@composite("tflite.BatchMatMul", counts_as="MatMul")
def batch_matmul(builder: OpBuilder, a: Operand, b: Operand, *, transpose_a: int = 0, transpose_b: int = 0) -> Operand:
    def transposed(x: Operand) -> Operand:
        return builder.transpose(x, *range(builder.rank(x) - 2), builder.rank(x) - 1, builder.rank(x) - 2)

    return builder.op("MatMul", transposed(a) if transpose_a else a, transposed(b) if transpose_b else b)


@composite("tflite.TransposeConv", counts_as="ConvTranspose", spatial=True, parameters=(3,))
def transpose_conv(
    builder: OpBuilder,
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    output_shape: Operand | None = None,
    *,
    strides: Sequence[int],
    auto_pad: str,
) -> Operand:
    sizes = np.array(builder.shape(x)[2:])
    kernel = np.array(builder.shape(weights)[2:])
    steps = np.array(strides)
    full = (sizes - 1) * steps + kernel
    if output_shape is not None:
        wanted = builder.value(output_shape)[1:-1]
    else:  # MediaPipe's operator has no such input, and this rule of its own.
        wanted = full if auto_pad == "VALID" else full - np.maximum(kernel - (sizes - 1) % steps - 1, 0)
    before = np.maximum(full - wanted, 0) // 2 * (auto_pad != "VALID")
    after = full - wanted - before
    pads = [*before.tolist(), *np.maximum(after, 0).tolist()]
    extra = np.maximum(-after, 0).tolist()
    return builder.op(
        "ConvTranspose", x, weights, bias, strides=tuple(strides), pads=tuple(pads), output_padding=tuple(extra)
    )


@composite("tflite.L2Pool", counts_as="LpPool", spatial=True)
def l2_pool(builder: OpBuilder, x: Operand, **window: Any) -> Operand:
    return builder.op("Sqrt", builder.op("AveragePool", builder.op("Mul", x, x), **window))


@composite("tflite.Resize", counts_as="Resize", spatial=True, parameters=(1,))
def resize(builder: OpBuilder, x: Operand, size: Operand, *, mode: str, coordinate_transformation_mode: str) -> Operand:
    rounding = "floor" if coordinate_transformation_mode == "asymmetric" else "round_prefer_ceil"
    how = {"mode": mode, "coordinate_transformation_mode": coordinate_transformation_mode, "nearest_mode": rounding}
    return builder.op("Resize", x, None, None, builder.value(size).ravel().tolist(), axes=(2, 3), **how)


@composite("tflite.Softmax", counts_as="Softmax")
def softmax(builder: OpBuilder, x: Operand, *, beta: float = 1.0) -> Operand:
    return builder.op("Softmax", x if beta == 1 else builder.op("Mul", x, beta))


@composite("tflite.Clip", counts_as="Clip")
def clip(builder: OpBuilder, x: Operand, *, min: float, max: float) -> Operand:
    return builder.op("Clip", x, min, max)


@composite("tflite.L2Normalization", counts_as="LpNormalization")
def l2_normalization(builder: OpBuilder, x: Operand) -> Operand:
    return builder.op("Div", x, builder.op("Max", builder.op("ReduceL2", x, [-1]), 1e-6))


@composite("tflite.Rsqrt", counts_as="Sqrt")
def rsqrt(builder: OpBuilder, x: Operand) -> Operand:
    return builder.op("Reciprocal", builder.op("Sqrt", x))


@composite("tflite.Square", counts_as="Mul")
def square(builder: OpBuilder, x: Operand) -> Operand:
    return builder.op("Mul", x, x)


@composite("tflite.SquaredDifference")
def squared_difference(builder: OpBuilder, a: Operand, b: Operand) -> Operand:
    return square(builder, builder.op("Sub", a, b))


@composite("tflite.FloorMod", counts_as="Mod")
def floor_mod(builder: OpBuilder, a: Operand, b: Operand) -> Operand:
    if a.dtype is not None and a.dtype.kind in "iu":
        return builder.op("Mod", a, b)
    return builder.op("Sub", a, builder.op("Mul", floor_div(builder, a, b), b))


@composite("tflite.FloorDiv", counts_as="Div")
def floor_div(builder: OpBuilder, a: Operand, b: Operand) -> Operand:
    if a.dtype is not None and a.dtype.kind in "iu":
        return builder.op("Div", builder.op("Sub", a, builder.op("Mod", a, b)), b)
    return builder.op("Floor", builder.op("Div", a, b))


@composite("tflite.Select", counts_as="Where")
def select(builder: OpBuilder, condition: Operand, chosen: Operand, otherwise: Operand) -> Operand:
    """A condition of rank 1 picks whole rows."""
    if builder.rank(condition) == 1 < builder.rank(chosen):
        condition = builder.op("Unsqueeze", condition, list(range(1, builder.rank(chosen))))
    return builder.op("Where", condition, chosen, otherwise)


def _register_reduction(name: str, op: str) -> None:
    @composite(f"tflite.Reduce{name}", counts_as=op, parameters=(1,))
    def reduce(builder: OpBuilder, x: Operand, axes: Operand, *, keepdims: int = 0) -> Operand:
        unique = sorted({axis % max(builder.rank(x), 1) for axis in builder.value(axes).ravel().tolist()})
        return (
            builder.op(op, x, unique, keepdims=int(keepdims))
            if unique and builder.rank(x)
            else builder.op("Identity", x)
        )


for _name in ("Mean", "Sum", "Max", "Min", "Prod"):
    _register_reduction(_name, f"Reduce{_name}")
_register_reduction("Any", "ReduceMax")
_register_reduction("All", "ReduceMin")


def _register_arg(op: str) -> None:
    @composite(f"tflite.{op}", counts_as=op, parameters=(1,))
    def arg(builder: OpBuilder, x: Operand, axis: Operand, *, to: int) -> Operand:
        return builder.op("Cast", builder.op(op, x, axis=builder.value(axis).item(), keepdims=0), to=to)


_register_arg("ArgMax")
_register_arg("ArgMin")


@composite("tflite.TopkV2", counts_as="TopK", parameters=(1,))
def top_k(builder: OpBuilder, x: Operand, k: Operand) -> list[Operand]:
    values, indices = builder.ops("TopK", 2, x, [builder.value(k).item()])
    return [values, builder.cast(indices, "int32")]


@composite("tflite.DetectionPostProcess")
def detection_post_process(
    builder: OpBuilder, boxes: Operand, scores: Operand, anchors: Operand, **options: Any
) -> list[Operand]:
    count = options["max_detections"] * options["max_classes_per_detection"]
    results = [Operand("", np.dtype("float32"), shape) for shape in ((1, count, 4), (1, count), (1, count), (1,))]
    if builder.shape(boxes)[:2] != builder.shape(scores)[:2] or builder.shape(boxes)[:2] != (
        1,
        builder.shape(anchors)[0],
    ):
        raise ValueError("it needs a batch of one, with one box and one row of scores per anchor")
    return builder.native("muster.Detect", [boxes, scores, anchors], results, **options)
