"""Checks and conversions that Arm NN's layers share."""

from typing import Any

import numpy as np

from app.graph.ir import Operand
from app.graph.op_builder import OpBuilder


def checked_number(name: str, value: Any) -> float:
    if not isinstance(value, int | float):
        raise ValueError(f"'{name}' must be a number")
    return float(value)


def checked_integers(name: str, values: Any, count: int, least: int) -> tuple[int, ...]:
    fits = isinstance(values, list | tuple) and len(values) == count
    if not fits or not all(isinstance(value, int) and value >= least for value in values):
        raise ValueError(f"'{name}' must list {count} integers, each {least} or more")
    return tuple(values)


def widened(builder: OpBuilder, x: Operand) -> Operand:
    """Arm NN computes in float32, where sums of squares do not overflow as they would in float16."""
    if x.dtype is not None and x.dtype.kind in "iub":
        raise ValueError("the input must be a float or a quantized tensor")
    return x if x.dtype == np.float64 else builder.cast(x, "float32")


def image_shape(builder: OpBuilder, x: Operand) -> tuple[int, ...]:
    if builder.rank(x) != 4:
        raise ValueError("the input must have rank 4")
    return builder.shape(x)
