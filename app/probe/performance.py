"""NNAPI's PerformanceInfo: one ratio per operand type, from a small mix of typical work."""

import time

import numpy as np

from app.capability.document import Capabilities, OperandPerformance, PerformanceInfo, Source, Sources
from app.errors import MusterError
from app.graph.ir import Graph
from app.graph.samples import random_inputs
from app.graph.types import OperandType
from app.graph.work import work_of
from app.probe.floats import floating_point
from app.probe.graphs import Draft
from app.runtime.backend import Backend

_UNMEASURABLE = (OperandType.SUBGRAPH, OperandType.OEM, OperandType.TENSOR_OEM_BYTE)
MEASURED_TYPES = [kind for kind in OperandType if kind not in _UNMEASURABLE]
_REPEATS = 7


def typical_work(kind: OperandType) -> Graph:
    draft = Draft(kind)
    if kind.is_scalar or not (kind.is_quantized or "FLOAT" in kind.name):
        x, y = (draft.input(*(() if kind.is_scalar else (256, 256))) for _ in range(2))
        for _ in range(16):
            x = draft.op("Xor" if kind.storage == "bool" else "Add", x, y)
        return draft.graph(x)
    x = draft.input(1, 32, 28, 28)
    y = draft.op("Relu", draft.op("Conv", x, draft.weights(96, 32, 3, 3), pads=(1, 1, 1, 1)))
    y = draft.op("Relu", draft.op("Conv", y, draft.weights(96, 96, 1, 1)))
    return draft.graph(draft.op("Add", draft.op("Conv", y, draft.weights(32, 96, 1, 1)), x))


def _performance(backend: Backend, kind: OperandType) -> PerformanceInfo | None:
    graph = typical_work(kind)
    inputs, samples = random_inputs(graph, np.random.default_rng(0)), []
    try:
        prepared = backend.load(graph)
        for _ in range(_REPEATS + 1):
            start = time.perf_counter()
            prepared.run(inputs)
            samples.append((time.perf_counter() - start) * 1e6)
    except MusterError:
        return None
    ratio = float(np.median(samples[1:])) / sum(work_of(x, graph).reference_us for x in graph.operations)
    return PerformanceInfo(exec_time=round(ratio, 4), power_usage=round(ratio, 4))


def quick_capabilities(backend: Backend) -> Capabilities:
    """What a worker measures on itself as it starts. Energy is taken to follow time."""
    rows = {kind: info for kind in MEASURED_TYPES if (info := _performance(backend, kind))}
    return Capabilities(
        driver_version=backend.hardware.driver_version,
        operand_performance=[OperandPerformance(type=kind, info=info) for kind, info in rows.items()],
        relaxed_scalar=rows.get(OperandType.FLOAT32),
        relaxed_tensor=rows.get(OperandType.TENSOR_FLOAT32),
        floating_point=floating_point(backend),
        supports_permutation=True,
        sources=Sources(performance=Source.MEASURED, energy=Source.ESTIMATED),
    )
