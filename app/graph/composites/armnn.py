"""Arm NN's activations, conversions, normalizations and dense layer, where no ONNX operator expresses them."""

import math

import numpy as np

from app.graph.composites.armnn_checks import checked_number, image_shape, widened
from app.graph.composites.table import composite
from app.graph.ir import Operand
from app.graph.op_builder import OpBuilder


@composite("muster.ScaledTanh")
def scaled_tanh(builder: OpBuilder, x: Operand, *, alpha: float = 1.0, beta: float = 1.0) -> Operand:
    return builder.op(
        "Mul", builder.op("Tanh", builder.op("Mul", x, checked_number("beta", beta))), checked_number("alpha", alpha)
    )


@composite("muster.Linear")
def linear(builder: OpBuilder, x: Operand, *, alpha: float = 1.0, beta: float = 0.0) -> Operand:
    y = builder.op(
        "Add", builder.op("Mul", widened(builder, x), checked_number("alpha", alpha)), checked_number("beta", beta)
    )
    return builder.cast(y, x.dtype)


@composite("muster.Square")
def square(builder: OpBuilder, x: Operand) -> Operand:
    return builder.op("Mul", x, x)


@composite("muster.Softmax", counts_as="Softmax")
def softmax(builder: OpBuilder, x: Operand, *, beta: float = 1.0, axis: int = -1) -> Operand:
    if beta == 1:
        return builder.op("Softmax", x, axis=axis)
    return builder.cast(
        builder.op("Softmax", builder.op("Mul", widened(builder, x), checked_number("beta", beta)), axis=axis), x.dtype
    )


@composite("muster.FullyConnected", counts_as="Gemm")
def fully_connected(
    builder: OpBuilder, x: Operand, weights: Operand, bias: Operand | None = None, *, transpose_weights: int = 0
) -> Operand:
    if builder.rank(weights) != 2:
        raise ValueError("the weights must have rank 2")
    rows, columns = builder.shape(weights)
    depth, units = (columns, rows) if transpose_weights else (rows, columns)
    if not depth or (x.is_static and x.elements % depth):
        raise ValueError(f"the input does not divide into rows of {depth}, as the weights expect")
    if bias and builder.shape(bias) != (units,):
        raise ValueError(f"the bias must have the shape [{units}]")
    return builder.op("Gemm", builder.reshape(x, [-1, depth]), weights, bias, transB=int(bool(transpose_weights)))


@composite("muster.FakeQuantization")
def fake_quantization(builder: OpBuilder, x: Operand, *, min: float = -6.0, max: float = 6.0) -> Operand:
    if not -math.inf < checked_number("min", min) < checked_number("max", max) < math.inf:
        raise ValueError("'min' must be below 'max', and both finite")
    steps = builder.op("Div", widened(builder, x), (max - min) / 255)
    code = builder.op(
        "Add", builder.native("muster.RoundAway", [steps], [steps])[0], math.trunc(-min * 255 / (max - min))
    )
    return builder.cast(builder.op("Clip", code, 0, 255), x.dtype)


@composite("muster.ConvertFp16ToFp32", counts_as="Cast")
def convert_to_float32(builder: OpBuilder, x: Operand) -> Operand:
    if x.dtype is not None and x.dtype != np.float16:
        raise ValueError("the input must be float16")
    return builder.cast(x, "float32")


@composite("muster.ConvertFp32ToFp16", counts_as="Cast")
def convert_to_float16(builder: OpBuilder, x: Operand) -> Operand:
    if x.dtype is not None and x.dtype != np.float32:
        raise ValueError("the input must be float32")
    nearest = builder.cast(builder.cast(x, "float16"), "float32")
    # Arm NN rounds ties away from zero, and Cast to even. Mirroring Cast's result around x gives
    # another float16 only at a tie, and then the one farther from zero is taken.
    mirrored = builder.op("Add", x, builder.op("Sub", x, nearest))
    is_tie = builder.op("Equal", builder.cast(builder.cast(mirrored, "float16"), "float32"), mirrored)
    is_farther = builder.op("Greater", builder.op("Abs", mirrored), builder.op("Abs", nearest))
    return builder.cast(builder.op("Where", builder.op("And", is_tie, is_farther), mirrored, nearest), "float16")


@composite("muster.Normalization", spatial=True)
def normalization(
    builder: OpBuilder,
    x: Operand,
    *,
    size: int,
    channel_type: str = "across",
    method: str = "brightness",
    alpha: float = 1.0,
    beta: float = 1.0,
    k: float = 1.0,
) -> Operand:
    if channel_type not in ("across", "within"):
        raise ValueError("'channel_type' must be 'across' or 'within'")
    if method not in ("brightness", "contrast"):
        raise ValueError("'method' must be 'brightness' or 'contrast'")
    if not isinstance(size, int) or size < 1:
        raise ValueError("'size' must be an integer, 1 or more")
    shape = image_shape(builder, x)
    batch, channels, height, width = shape
    if channel_type == "across":
        planes, radii = [batch, 1, channels, height * width], [min(size // 2, channels), 0]
    else:
        planes, radii = list(shape), [min(size // 2, height), min(size // 2, width)]
    kernel = [2 * radius + 1 for radius in radii]

    def window_means(values: Operand, count_include_pad: int) -> Operand:
        window = {"kernel_shape": kernel, "pads": radii * 2, "count_include_pad": count_include_pad}
        return builder.reshape(builder.op("AveragePool", builder.reshape(values, planes), **window), shape)

    wide = widened(builder, x)
    if method == "contrast":
        wide = builder.op("Sub", wide, window_means(wide, count_include_pad=0))
    mean_squares = window_means(builder.op("Mul", wide, wide), count_include_pad=1)
    scaled_sums = builder.op("Mul", mean_squares, checked_number("alpha", alpha) * math.prod(kernel))
    divisor = builder.op("Pow", builder.op("Add", scaled_sums, checked_number("k", k)), checked_number("beta", beta))
    return builder.cast(builder.op("Div", wide, divisor), x.dtype)


@composite("muster.L2Normalization", spatial=True)
def l2_normalization(builder: OpBuilder, x: Operand, *, epsilon: float = 1e-12) -> Operand:
    wide = widened(builder, x)
    sums = builder.op(
        "Max", builder.op("ReduceSum", builder.op("Mul", wide, wide), [1]), checked_number("epsilon", epsilon)
    )
    return builder.cast(builder.op("Div", wide, builder.op("Sqrt", sums)), x.dtype)
