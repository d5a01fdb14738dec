"""The quantized `com.microsoft` operators, and the float operation that each QLinear operator stands for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from app.graph.composites.table import COMPOSITES, composite
from app.graph.ir import DEFAULT_OPSET, Operand
from app.graph.op_builder import NeedsRuntime, OpBuilder


@dataclass(frozen=True)
class Scaled:
    """A stored tensor with the operands that decode it. `axis` is where a list of scales applies, if anywhere."""

    stored: Operand
    scale: Operand
    zero_point: Operand | None
    axis: int | None = None


@dataclass(frozen=True)
class FloatForm:
    """A QLinear operator as: decode the inputs, apply `op`, encode by `scale` and `zero_point` if there is a scale."""

    op: str
    inputs: tuple[Scaled | Operand, ...]
    scale: Operand | None
    zero_point: Operand | None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    # One more input, int32, whose scale is the product of the first two inputs' scales.
    bias: Operand | None = None
    channels_last: bool = False
    opset: int = DEFAULT_OPSET


def _scaled(*inputs: Operand | None, axis: int | None = None) -> Scaled:
    stored, scale, zero_point = inputs
    if stored is None or scale is None:
        raise ValueError("each quantized input needs a tensor and a scale")
    return Scaled(stored, scale, zero_point, axis)


def _output(*inputs: Operand | None) -> tuple[Operand, Operand | None]:
    if not 1 <= len(inputs) <= 2 or inputs[0] is None:
        raise ValueError("its output takes a scale and a zero point")
    return inputs[0], inputs[1] if len(inputs) == 2 else None


def _unary(op: str, /, *inputs: Operand | None, channels_last: int = 0, **attributes: Any) -> FloatForm:
    return FloatForm(op, (_scaled(*inputs[:3]),), *_output(*inputs[3:]), attributes, None, bool(channels_last))


def _binary(op: str, /, *inputs: Operand | None) -> FloatForm:
    return FloatForm(op, (_scaled(*inputs[:3]), _scaled(*inputs[3:6])), *_output(*inputs[6:]))


def _softmax(*inputs: Operand | None, opset: int, axis: int = -1) -> FloatForm:
    flattens = opset < 13
    version = 11 if flattens else DEFAULT_OPSET
    return FloatForm("Softmax", (_scaled(*inputs[:3]),), *_output(*inputs[3:]), {"axis": axis}, opset=version)


def _concat(*inputs: Operand | None, axis: int) -> FloatForm:
    parts = tuple(_scaled(*inputs[start : start + 3]) for start in range(2, len(inputs), 3))
    return FloatForm("Concat", parts, *_output(*inputs[:2]), {"axis": axis})


def _where(condition: Operand, *inputs: Operand | None) -> FloatForm:
    return FloatForm("Where", (condition, _scaled(*inputs[:3]), _scaled(*inputs[3:6])), *_output(*inputs[6:]))


def _gemm(*inputs: Operand | None, **attributes: Any) -> FloatForm:
    factors = _scaled(*inputs[:3]), _scaled(*inputs[3:6], axis=0 if attributes.get("transB") else 1)
    bias, scale, zero_point = (*inputs[6:], None, None, None)[:3]
    # The bias is added to the integer sums, so alpha scales it too.
    return FloatForm("Gemm", factors, scale, zero_point, {**attributes, "beta": attributes.get("alpha", 1.0)}, bias)


def _conv(*inputs: Operand | None, **attributes: Any) -> FloatForm:
    factors = _scaled(*inputs[:3]), _scaled(*inputs[3:6], axis=0)
    return FloatForm("Conv", factors, *_output(*inputs[6:8]), attributes, (*inputs[8:], None)[0])


def _matmul(*inputs: Operand | None) -> FloatForm:
    return FloatForm("MatMul", (_scaled(*inputs[:3]), _scaled(*inputs[3:6], axis=-1)), *_output(*inputs[6:]))


# By operator. Each is called with an operation's inputs and attributes.
FLOAT_FORMS: dict[str, Callable[..., FloatForm]] = {
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    "com.microsoft.QGemm": _gemm,
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearSoftmax": _softmax,
    "com.microsoft.QLinearWhere": _where,
    **{f"com.microsoft.QLinear{op}": partial(_binary, op) for op in ("Add", "Mul")},
    **{
        f"com.microsoft.QLinear{op}": partial(_unary, op)
        for op in ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool")
    },
}


def _decoded(s: OpBuilder, x: Scaled) -> Operand:
    return s.op("DequantizeLinear", x.stored, x.scale, x.zero_point, axis=x.axis)


def _through_floats(form_of: Callable[..., FloatForm], s: OpBuilder, /, *inputs: Any, **attributes: Any) -> Operand:
    form = form_of(*inputs, **attributes)
    scaled = [x for x in form.inputs if isinstance(x, Scaled)]
    reals = [_decoded(s, x) if isinstance(x, Scaled) else x for x in form.inputs]
    if form.bias is not None:
        reals.append(s.op("Mul", s.cast(form.bias, "float32"), s.op("Mul", scaled[0].scale, scaled[1].scale)))
    if form.channels_last:
        last = s.rank(reals[0]) - 1
        reals[0] = s.transpose(reals[0], 0, last, *range(1, last))
    y = s.add(form.op, reals, [True], dict(form.attributes), form.opset)[0]
    if form.channels_last:
        y = s.transpose(y, 0, *range(2, s.rank(y)), 1)
    if form.scale is None:
        return y
    dtype = (form.zero_point or scaled[0].stored).dtype
    if dtype is None:
        raise NeedsRuntime
    return s.op("QuantizeLinear", y, form.scale, form.zero_point, output_dtype=helper.np_dtype_to_tensor_dtype(dtype))


for _name, _form_of in FLOAT_FORMS.items():
    if _name.startswith("com.microsoft."):
        composite(_name)(partial(_through_floats, _form_of))


@composite("com.microsoft.QuantizeLinear", counts_as="QuantizeLinear")
def quantize(s: OpBuilder, x: Operand, scale: Operand, zero_point: Operand | None = None, *, axis: int = 1) -> Operand:
    return s.op("QuantizeLinear", x, scale, zero_point, axis=axis)


@composite("com.microsoft.DequantizeLinear", counts_as="DequantizeLinear")
def dequantize(
    s: OpBuilder, x: Operand, scale: Operand, zero_point: Operand | None = None, *, axis: int = 1
) -> Operand:
    return s.op("DequantizeLinear", x, scale, zero_point, axis=axis)


def _real(s: OpBuilder, x: Operand, scale: Operand, zero_point: Operand | None) -> Operand:
    """For parameters that broadcast against `x`."""
    code = s.cast(x, scale.dtype)
    return s.op("Mul", s.op("Sub", code, s.cast(zero_point, scale.dtype)) if zero_point else code, scale)


@composite("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    s: OpBuilder,
    a: Operand,
    b: Operand,
    a_scale: Operand,
    b_scale: Operand,
    a_zero_point: Operand | None = None,
    b_zero_point: Operand | None = None,
    bias: Operand | None = None,
) -> Operand:
    y = s.op("MatMul", _real(s, a, a_scale, a_zero_point), _real(s, b, b_scale, b_zero_point))
    return s.op("Add", y, bias) if bias else y


@composite("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    s: OpBuilder,
    a: Operand,
    b: Operand,
    b_scale: Operand,
    b_zero_point: Operand | None = None,
    bias: Operand | None = None,
) -> Operand:
    stored, scale, zero_point = s.ops("DynamicQuantizeLinear", 3, a)
    return matmul_integer_to_float(s, stored, b, scale, b_scale, zero_point, b_zero_point, bias)


@composite("com.microsoft.QAttention")
def quantized_attention(
    s: OpBuilder,
    x: Operand,
    weights: Operand,
    bias: Operand,
    x_scale: Operand,
    weight_scale: Operand,
    mask: Operand | None = None,
    x_zero_point: Operand | None = None,
    weight_zero_point: Operand | None = None,
    past: Operand | None = None,
    **attributes: Any,
) -> list[Operand]:
    reals = _real(s, x, x_scale, x_zero_point), _real(s, weights, weight_scale, weight_zero_point)
    return COMPOSITES["com.microsoft.Attention"].expand(s, [*reals, bias, mask, past], attributes)


def _unpacked(s: OpBuilder, packed: Operand, bits: int, rows: int, columns: int) -> Operand:
    """The first `columns` fields of each row. A byte holds its first field in its lowest bits."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    shifted = s.op("BitShift", s.reshape(packed, (rows, -1, 1)), shifts, direction="RIGHT")
    return s.op("Slice", s.reshape(s.op("BitwiseAnd", shifted, 2**bits - 1), (rows, -1)), [0], [columns], [1])


@composite("com.microsoft.MatMulNBits")
def matmul_n_bits(
    s: OpBuilder,
    a: Operand,
    packed: Operand,
    scales: Operand,
    zero_points: Operand | None = None,
    groups: Operand | None = None,
    bias: Operand | None = None,
    **attributes: int,
) -> Operand:
    depth, rows, block, bits = attributes["K"], attributes["N"], attributes["block_size"], attributes.get("bits", 4)
    if bits not in (2, 4, 8) or groups is not None:
        raise ValueError("it is supported with 2, 4 or 8 bits, and without group indices")
    blocks = -(-depth // block)
    if zero_points is None:
        zero_points = s.constant(np.array(2 ** (bits - 1), np.uint8))
    else:
        fields = _unpacked(s, zero_points, bits, rows, blocks) if zero_points.dtype == np.uint8 else zero_points
        zero_points = s.reshape(fields, (rows, blocks, 1))
    codes = s.reshape(_unpacked(s, packed, bits, rows, blocks * block), (rows, blocks, block))
    real = s.reshape(_real(s, codes, s.reshape(scales, (rows, blocks, 1)), zero_points), (rows, -1))
    y = s.op("MatMul", a, s.transpose(s.op("Slice", real, [0], [depth], [1]), 1, 0))
    return s.op("Add", y, bias) if bias else y
