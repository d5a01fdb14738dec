"""The `com.microsoft` operators on weights that are quantized in blocks, to a few bits each."""

import numpy as np

from app.graph.composites.microsoft_quantized import dequantized
from app.graph.composites.table import composite
from app.graph.ir import Operand
from app.graph.op_builder import OpBuilder

# What the sixteen codes of bitsandbytes' two formats stand for.
_FP4 = np.outer([1, -1], [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]).ravel()
_NF4 = np.array(
    [
        *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
    ]
)


def _unpacked(builder: OpBuilder, packed: Operand, bits: int, rows: int, columns: int) -> Operand:
    """The first `columns` fields of each row. A byte holds its first field in its lowest bits."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    shifted = builder.op("BitShift", builder.reshape(packed, (rows, -1, 1)), shifts, direction="RIGHT")
    return builder.op(
        "Slice", builder.reshape(builder.op("BitwiseAnd", shifted, 2**bits - 1), (rows, -1)), [0], [columns], [1]
    )


@composite("com.microsoft.MatMulNBits")
def matmul_n_bits(
    builder: OpBuilder,
    a: Operand,
    packed: Operand,
    scales: Operand,
    zero_points: Operand | None = None,
    groups: Operand | None = None,
    bias: Operand | None = None,
    **attributes: int,
) -> Operand:
    depth = attributes["K"]
    rows = attributes["N"]
    block = attributes["block_size"]
    bits = attributes.get("bits", 4)
    if bits not in (2, 4, 8) or groups is not None:
        raise ValueError("it is supported with 2, 4 or 8 bits, and without group indices")
    blocks = -(-depth // block)
    if zero_points is None:
        zero_points = builder.constant(np.array(2 ** (bits - 1), np.uint8))
    else:
        fields = _unpacked(builder, zero_points, bits, rows, blocks) if zero_points.dtype == np.uint8 else zero_points
        zero_points = builder.reshape(fields, (rows, blocks, 1))
    codes = builder.reshape(_unpacked(builder, packed, bits, rows, blocks * block), (rows, blocks, block))
    real = builder.reshape(
        dequantized(builder, codes, builder.reshape(scales, (rows, blocks, 1)), zero_points), (rows, -1)
    )
    y = builder.op("MatMul", a, builder.transpose(builder.op("Slice", real, [0], [depth], [1]), 1, 0))
    return builder.plus(y, bias)


@composite("com.microsoft.MatMulBnb4")
def matmul_bnb4(builder: OpBuilder, a: Operand, packed: Operand, maxima: Operand, **attributes: int) -> Operand:
    if not attributes.get("transB", 1):
        raise ValueError("it is supported only with 'transB'")
    rows = attributes["N"]
    count = rows * attributes["K"]
    block = attributes["block_size"]
    meanings = (_FP4, _NF4)[attributes["quant_type"]]
    # Here a byte holds its first code in its highest bits.
    by_byte = meanings[np.stack(np.divmod(np.arange(256), 16), 1)].astype(maxima.dtype)
    values = builder.op("Gather", by_byte, builder.cast(packed, "int32"))
    values = builder.op("Slice", builder.reshape(values, [-1]), [0], [count])
    real = builder.op("Mul", values, _for_each_element(builder, maxima, 0, block, count))
    return builder.op("MatMul", a, builder.transpose(builder.reshape(real, [rows, -1]), 1, 0))


@composite("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    builder: OpBuilder,
    table: Operand,
    indices: Operand,
    scales: Operand,
    zero_points: Operand | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Operand:
    if table.dtype == np.uint8:
        *outer, width = builder.shape(table)
        rows = table.elements // width
        table = builder.reshape(_unpacked(builder, table, bits, rows, width * 8 // bits), [*outer, -1])
        if zero_points is None:
            zero_points = builder.op("Expand", np.uint8(2 ** (bits - 1)), builder.shape(scales))
        else:
            fields = _unpacked(builder, zero_points, bits, rows, builder.shape(scales)[-1])
            zero_points = builder.reshape(fields, builder.shape(scales))
    size = builder.shape(table)[quantize_axis]
    scales = _for_each_element(builder, scales, quantize_axis, block_size, size)
    if zero_points:
        zero_points = builder.cast(zero_points, scales.dtype)
        zero_points = _for_each_element(builder, zero_points, quantize_axis, block_size, size)
    return builder.op("Gather", dequantized(builder, table, scales, zero_points), indices, axis=gather_axis)


def _for_each_element(builder: OpBuilder, by_block: Operand, axis: int, block: int, size: int) -> Operand:
    """Repeats each block's value along the axis, to this size."""
    blocks = builder.op("Div", builder.op("Range", np.int64(0), np.int64(size), np.int64(1)), block)
    return builder.op("Gather", by_block, blocks, axis=axis)
