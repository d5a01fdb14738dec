"""Reads the tensors that a user sends for a graph's inputs, and checks that the graph can be run on them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from app.base.units import size
from app.engine.executable import check_runnable
from app.errors import Fault, FaultCode, Invalid, NotRunnable, TooLarge, pointer, suggestion
from app.formats.parts import MAX_ENGINE_BYTES
from app.graph import tensors
from app.graph.ir import Array, Graph, Operand, describe_shape
from app.graph.outline import require_graph
from app.graph.resolve import fits
from app.graph.samples import random_inputs
from app.services.models.graphs import ResolvedModel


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


def sample_inputs(resolved: ResolvedModel, max_run_bytes: int) -> dict[str, Array]:
    """Seeded random inputs. The run is checked first, so that an oversized one allocates nothing."""
    _check_size(resolved, max_run_bytes)
    return dict(random_inputs(resolved.graph, np.random.default_rng(0)))


def check_weights_can_be_sent(resolved: ResolvedModel) -> None:
    if resolved.is_too_large_for_engine:
        raise NotRunnable(
            f"The model has {size(resolved.file_bytes)}, and Muster's engine takes {size(MAX_ENGINE_BYTES)}. Run it "
            f"whole and without `verify`, on a worker whose runtime takes {resolved.graph.format} files."
        )


def check_has_kernels(resolved: ResolvedModel) -> None:
    """Raises NotRunnable unless Muster's own engine can run it."""
    graph = resolved.graph
    require_graph(graph, f"`verify`, or a run without a worker that takes {graph.format} files,")
    check_weights_can_be_sent(resolved)
    has_extension_types = any(graph.operands[name].extension for name in graph.inputs + graph.outputs)
    if not (resolved.operators_without_kernel or has_extension_types):
        return
    try:
        check_runnable(graph)
    except NotRunnable as error:
        if graph.format == "json":
            remedy = "The model can still be placed; leave out the inputs."
        else:
            remedy = f"A worker whose runtime takes {graph.format} files may run it whole, without `verify`."
        raise NotRunnable(f"{error.detail} {remedy}") from None


def unsendable_output(graph: Graph) -> str | None:
    """The name of one that is known to be no tensor of numbers or booleans."""
    for name in graph.outputs:
        operand = graph.operands[name]
        if operand.container or (operand.dtype is not None and operand.dtype.name not in tensors.DTYPES):
            return name
    return None


def check_can_run(resolved: ResolvedModel, max_run_bytes: int) -> None:
    if name := unsendable_output(resolved.graph):
        raise NotRunnable(
            f"The output '{name}' is not a tensor of numbers or booleans, so it cannot be sent. "
            "Export the model without it; in skl2onnx, with the option zipmap=False."
        )
    _check_size(resolved, max_run_bytes)


def _check_size(resolved: ResolvedModel, max_run_bytes: int) -> None:
    needed_bytes = resolved.workload.footprint.total_bytes
    if needed_bytes > max_run_bytes:
        largest = max(resolved.graph.operands.values(), key=lambda operand: operand.nbytes)
        raise TooLarge(
            f"The run needs {needed_bytes} bytes, and the limit is {max_run_bytes}. Its largest tensor "
            f"is '{largest.name}', {largest.describe()}. Use smaller inputs, or raise MUSTER_MAX_RUN_BYTES."
        )
