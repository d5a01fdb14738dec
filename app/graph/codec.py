"""Decodes stored elements to real values and encodes them back, for every operand type."""

from typing import Any

import numpy as np

from app.graph.ir import Array, Operand, Quantization, Rounding


def parameters(quantization: Quantization, rank: int) -> tuple[Array, Array]:
    """Scale and zero point as float32 arrays that broadcast against a tensor of this rank."""
    shape = () if quantization.axis is None else (-1,) + (1,) * (rank - quantization.axis - 1)
    return (
        np.array(quantization.scales, np.float32).reshape(shape),
        np.array(quantization.zero_points, np.float32).reshape(shape),
    )


def is_float(dtype: np.dtype[Any] | None) -> bool:
    return dtype is not None and dtype.name in ("float16", "bfloat16", "float32", "float64")


def canonical(stored: Array) -> Array:
    """Any non-zero boolean byte is true, but numpy only computes rightly on 0 and 1."""
    return np.asarray(stored.view(np.uint8) != 0) if stored.dtype == np.bool_ else stored


def rounded(values: Array, rounding: Rounding) -> Array:
    if rounding == "even":
        return np.asarray(np.rint(values))
    # In float64, adding a half to a float32 is exact.
    return np.asarray(np.trunc(values.astype(np.float64) + np.copysign(0.5, values)))


def decode(stored: Array, operand: Operand) -> Array:
    """Integers stay integers, so that comparing them is exact."""
    if operand.quantization is not None:
        scale, zero_point = parameters(operand.quantization, stored.ndim)
        return np.asarray((stored.astype(np.float32) - zero_point) * scale)
    if is_float(stored.dtype) and stored.dtype.itemsize < 4:
        return stored.astype(np.float32)
    return canonical(stored)


def encode(real: Array, operand: Operand) -> Array:
    assert operand.dtype is not None
    if operand.quantization is None:
        with np.errstate(over="ignore"):
            return np.asarray(real).astype(operand.dtype)
    scale, zero_point = parameters(operand.quantization, real.ndim)
    limits = np.iinfo(operand.dtype)
    with np.errstate(over="ignore"):
        codes = rounded(np.nan_to_num(real.astype(np.float32) / scale), operand.quantization.rounding)
    return np.asarray(np.clip(codes.astype(np.float64) + zero_point, limits.min, limits.max)).astype(operand.dtype)
