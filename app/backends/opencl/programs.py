"""Builds kernels.cl for one type of tensor."""

import warnings
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np
import pyopencl as cl

from app.backends import native_stderr
from app.errors import NotRunnable
from app.graph.types import OperandType

FILTERS_PER_ITEM = 4
# By numpy's name, OpenCL C's.
C_TYPES = {
    "bool": "uchar",
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "int64": "long",
    "uint64": "ulong",
    "float16": "half",
    "float32": "float",
    "float64": "double",
}


def program_for(context: cl.Context, kind: OperandType, in_half: bool, build_options: Sequence[str]) -> cl.Program:
    """With `in_half`, floats are computed as half, however they are stored."""
    definitions = [f"-D{macro}" for macro in _macros(kind, in_half)]
    return _built(context, " ".join([*definitions, *build_options]))


def _macros(kind: OperandType, in_half: bool) -> list[str]:
    stored = C_TYPES[kind.storage]
    shared = [f"STORED={stored}", f"FILTERS_PER_ITEM={FILTERS_PER_ITEM}"]
    if kind.is_quantized:
        computed = "int" if np.dtype(kind.storage).itemsize == 1 else "long"
        return [*shared, "QUANTIZED", f"COMPUTED={computed}", f"SATURATE=convert_{stored}_sat"]
    if kind.precision:
        computed = "half" if in_half else stored
        return [*shared, "FLOAT", f"COMPUTED={computed}", f"USES_{computed.upper()}"]
    return [*shared, "INTEGER"]


@cache
def _built(context: cl.Context, options: str) -> cl.Program:
    source = (files(__package__) / "kernels.cl").read_text()
    # Compilers print their own complaints, and the probe tries types that it expects them to refuse.
    with native_stderr.captured(), warnings.catch_warnings(action="ignore"):
        try:
            return cl.Program(context, source).build(options)
        except cl.Error as error:
            lines = str(error).splitlines()
            first_error = next((line for line in lines if "error:" in line), lines[0])
            raise NotRunnable(f"The driver did not build the kernels: {first_error}") from error
