"""Operators that ONNX Runtime accepts in ONNX's own domain, in opsets where ONNX has no such operator."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from app.graph.composites.microsoft import inverse_root_mean_square
from app.graph.composites.table import composite
from app.graph.ir import Operand
from app.graph.op_builder import OpBuilder

PREFIX = "onnxruntime."
_END = np.iinfo(np.int64).max


@composite("onnxruntime.LayerNormalization", counts_as="LayerNormalization")
def layer_normalization(
    builder: OpBuilder, x: Operand, scale: Operand, bias: Operand | None = None, **attributes: Any
) -> list[Operand]:
    # The statistics have an operation of their own, so that the usual case, without them, has the tuned kernel.
    _, *statistics = builder.ops("LayerNormalization", 3, x, scale, bias, **attributes)
    return [builder.op("LayerNormalization", x, scale, bias, **attributes), *statistics]


@composite("onnxruntime.SimplifiedLayerNormalization", counts_as="RMSNormalization")
def simplified_layer_normalization(
    builder: OpBuilder, x: Operand, scale: Operand, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Operand]:
    axes = range(axis, 0 if axis < 0 else builder.rank(x))
    wide = x if x.dtype == np.float64 else builder.cast(x, "float32")
    inverse = inverse_root_mean_square(builder, wide, epsilon, axes)
    y = builder.op("Mul", builder.cast(builder.op("Mul", wide, inverse), scale.dtype), scale)
    return [y, builder.op("Cast", inverse, to=stash_type)]


@composite("onnxruntime.GroupNormalization", counts_as="GroupNormalization")
def group_normalization(
    builder: OpBuilder, x: Operand, scale: Operand, bias: Operand, *, num_groups: int, epsilon: float = 1e-5
) -> Operand:
    """In opset 18, the scale and the bias have one value for each group."""
    groups = builder.op("Reshape", x, [0, num_groups, -1])
    normalized = builder.op("InstanceNormalization", groups, scale, bias, epsilon=epsilon)
    return builder.reshape(normalized, builder.shape(x))


@composite("onnxruntime.MeanVarianceNormalization", counts_as="MeanVarianceNormalization")
def mean_variance_normalization(
    builder: OpBuilder, x: Operand, *, across_channels: int = 0, normalize_variance: int = 1
) -> Operand:
    axes = [0, 1, 2, 3] if across_channels else [0, 2, 3]
    centred = builder.op("Sub", x, builder.op("ReduceMean", x, axes))
    if not normalize_variance:
        return centred
    return builder.op("Mul", centred, inverse_root_mean_square(builder, centred, 0.0, axes))


@composite("onnxruntime.ThresholdedRelu", counts_as="ThresholdedRelu")
def thresholded_relu(builder: OpBuilder, x: Operand, *, alpha: float = 1.0) -> Operand:
    return builder.op("ThresholdedRelu", x, alpha=alpha)


@composite("onnxruntime.Affine")
def affine(builder: OpBuilder, x: Operand, *, alpha: float = 1.0, beta: float = 0.0) -> Operand:
    return builder.op("Add", builder.op("Mul", x, alpha), beta)


@composite("onnxruntime.Scale", counts_as="Mul")
def scaled(builder: OpBuilder, x: Operand, *, scale: float = 1.0) -> Operand:
    return builder.op("Mul", x, scale)


@composite("onnxruntime.ScaledTanh")
def scaled_tanh(builder: OpBuilder, x: Operand, *, alpha: float, beta: float) -> Operand:
    return builder.op("Mul", builder.op("Tanh", builder.op("Mul", x, beta)), alpha)


@composite("onnxruntime.ParametricSoftplus")
def parametric_softplus(builder: OpBuilder, x: Operand, *, alpha: float, beta: float) -> Operand:
    return builder.op("Mul", builder.op("Softplus", builder.op("Mul", x, beta)), alpha)


@composite("onnxruntime.ImageScaler")
def image_scaler(builder: OpBuilder, x: Operand, *, scale: float = 1.0, bias: Sequence[float] = (0.0,)) -> Operand:
    return builder.op("Add", builder.op("Mul", x, scale), np.array(bias, x.dtype).reshape(-1, 1, 1))


@composite("onnxruntime.Crop", counts_as="Slice")
def crop(builder: OpBuilder, x: Operand, *, border: Sequence[int], scale: Sequence[int] = ()) -> Operand:
    """`scale` is the height and the width to keep."""
    left, top, right, bottom = border
    ends = [top + scale[0], left + scale[1]] if scale else [-bottom or _END, -right or _END]
    return builder.op("Slice", x, [top, left], ends, [2, 3])


@composite("onnxruntime.DynamicSlice", counts_as="Slice", parameters=(1, 2, 3))
def dynamic_slice(
    builder: OpBuilder, x: Operand, starts: Operand, ends: Operand, axes: Operand | None = None
) -> Operand:
    return builder.op("Slice", x, builder.value(starts), builder.value(ends), axes and builder.value(axes))
