"""Reads the tensors that a user sends for a graph's inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from app.errors import Fault, FaultCode, Invalid, pointer, suggestion
from app.graph import tensors
from app.graph.ir import Array, Graph, Operand, describe_shape
from app.graph.resolve import fits


def decode_inputs(graph: Graph, given: Mapping[str, Any], partial: bool = False) -> dict[str, Array]:
    """Each value is an array already, or one of the JSON forms. With `partial`, inputs may be left out."""
    given = graph.by_own_names(given)
    arrays = {}
    faults = []
    for name, value in given.items():
        if name not in graph.inputs:
            hint = suggestion(name, graph.inputs) or f" Its inputs are: {', '.join(graph.inputs) or 'none'}."
            faults.append(
                Fault(pointer("inputs", name), FaultCode.UNKNOWN_KEY, f"The graph has no input '{name}'.{hint}")
            )
            continue
        try:
            arrays[name] = _decode_input(graph.operands[name], value)
        except ValueError as error:
            faults.append(Fault(pointer("inputs", name), FaultCode.MISMATCH, f"Input '{name}': {error}"))
    for name in graph.inputs:
        if name not in given and not partial:
            detail = f"Input '{name}' is missing; it is {graph.operands[name].describe()}."
            faults.append(Fault(pointer("inputs", name), FaultCode.MISSING, detail))
    if faults:
        raise Invalid.of(faults)
    return arrays


def _decode_input(operand: Operand, value: Any) -> Array:
    if operand.dtype is None or operand.dtype.name not in tensors.DTYPES:
        raise ValueError("Only tensors of numbers and booleans can be sent, and it is something else.")
    array = value if isinstance(value, np.ndarray) else tensors.from_json(value, operand.dtype)
    if array.dtype != operand.dtype:
        raise ValueError(f"It must be {operand.dtype.name}, not {array.dtype.name}.")
    flat_list = isinstance(value, list) and array.ndim == 1
    if flat_list and operand.is_static and array.size == operand.elements:
        return array.reshape(operand.sizes)
    if not fits(operand.shape, array.shape):
        raise ValueError(f"Its shape must be {describe_shape(operand.shape)}, not {list(array.shape)}.")
    return array
