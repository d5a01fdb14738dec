"""Checks that a graph can be run, before the run is accepted."""

import numpy as np

from app.engine.executable import check_runnable
from app.errors import NotRunnable, TooLarge
from app.graph import tensors
from app.graph.ir import Array, Graph
from app.graph.samples import random_inputs
from app.services.models.graphs import ResolvedModel


def sample_inputs(resolved: ResolvedModel, max_run_bytes: int) -> dict[str, Array]:
    """Seeded random inputs. The run is checked first, so that an oversized one allocates nothing."""
    _check_size(resolved, max_run_bytes)
    return dict(random_inputs(resolved.graph, np.random.default_rng(0)))


def check_has_kernels(resolved: ResolvedModel) -> None:
    """Raises NotRunnable unless Muster's own engine can run it."""
    graph = resolved.graph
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
