"""Sequences and optional values. A sequence is a list, and an optional value is itself or None."""

from typing import Any

import numpy as np

from app.graph.ir import Array, Operation
from app.graph.reference.table import replaces


@replaces("Optional")
def optional(operation: Operation, value: Any = None) -> list[Any]:
    return [value]


@replaces("OptionalHasElement")
def has_element(operation: Operation, value: Any = None) -> list[Array]:
    return [np.array(value is not None)]


@replaces("OptionalGetElement")
def element(operation: Operation, value: Any) -> list[Any]:
    if value is None:
        raise ValueError("its optional input has no value")
    return [value]


@replaces("SequenceInsert")
def insert(operation: Operation, sequence: list[Array], x: Array, position: Array | None = None) -> list[Any]:
    at = len(sequence) if position is None else position.item()
    if abs(at) > len(sequence):
        raise ValueError(f"a sequence of {len(sequence)} tensors has no position {at}")
    return [[*sequence[:at], x, *sequence[at:]]]
