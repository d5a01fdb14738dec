"""Cuts a placed graph into the steps that workers run."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace

from app.backends.interface import STRICT, Numerics
from app.capability.document import FloatFlag, FloatingPoint
from app.engine.arithmetic import Arithmetic
from app.fleet.device import Device
from app.fleet.snapshot import Fleet
from app.graph.ir import Graph
from app.graph.structure import handed_on, part
from app.graph.types import Precision
from app.schemas.plans import Plan
from app.services.models.graphs import ResolvedModel
from app.worker.messages import ModelFile


@dataclass(frozen=True, eq=False)
class RunnableStep:
    """A step of a plan, with the part of the graph that it computes."""

    # None in a fallback, which any shared worker runs as itself.
    device: str | None
    graph: Graph
    # Names its loaded form on a worker.
    key: str
    numerics: Numerics
    # The device has no worker, so a shared one imitates it.
    emulated: bool
    # Set if the step is the whole model, on its device's own worker.
    file: ModelFile | None = None

    @classmethod
    def whole(cls, model: ResolvedModel, device: str, relaxed: bool) -> "RunnableStep":
        graph = model.graph
        assert graph.format is not None
        file = ModelFile(model.digest, graph.format, graph.inputs, graph.outputs)
        as_part = Graph(
            graph.operands, graph.operations, graph.inputs, tuple(dict.fromkeys(graph.outputs)), graph.setup
        )
        return replace(cls.on_own_worker(model, as_part, device, relaxed), file=file)

    @classmethod
    def on_own_worker(cls, model: ResolvedModel, graph: Graph, device: str, relaxed: bool) -> "RunnableStep":
        return cls(device, graph, _key(model, graph, relaxed), Numerics(relaxed), emulated=False)

    @classmethod
    def imitating(cls, model: ResolvedModel, graph: Graph, device: str, arithmetic: Arithmetic) -> "RunnableStep":
        key = _key(model, graph, arithmetic.relaxed, sorted(arithmetic.flushes))
        imitated = {operation.name: arithmetic for operation in graph.operations}
        return cls(device, graph, key, Numerics(arithmetic.relaxed, imitated), emulated=True)

    @classmethod
    def as_fallback(cls, model: ResolvedModel, graph: Graph) -> "RunnableStep":
        return cls(None, graph, _key(model, graph, STRICT.relaxed), STRICT, emulated=False)

    @property
    def worker(self) -> str | None:
        """The device whose worker runs it, or None for any shared one."""
        return None if self.emulated else self.device


def _key(model: ResolvedModel, graph: Graph, *numerics: object) -> str:
    names = [operation.name for operation in graph.operations]
    return hashlib.sha256(repr((model.key, names, graph.outputs, numerics)).encode()).hexdigest()


def _arithmetic_of(device: Device | None, relaxed: bool) -> Arithmetic:
    """Treats what the device does not state as supported."""
    floats = device.capabilities.support.floating_point if device and device.capabilities else FloatingPoint()
    stated = {precision: floats.of(precision) for precision in Precision}
    flushes = frozenset(key for key, each in stated.items() if each.supported and each.has(FloatFlag.DENORM) is False)
    return Arithmetic(relaxed and stated[Precision.HALF].supported is not False, flushes)


def _takes_steps(device: Device | None) -> bool:
    """A CPU beside a compiled NPU may be planned a step that only its real runtime, on the board, could take."""
    return not (device and device.capabilities and device.capabilities.support.whole_models_only)


def steps_of(
    model: ResolvedModel, plan: Plan, fleet: Fleet, with_workers: Collection[str], relaxed: bool
) -> list[RunnableStep]:
    if len(plan.steps) == 1 and plan.device in with_workers:
        return [RunnableStep.whole(model, plan.device, relaxed)]
    graph = model.graph
    steps = []
    for step in plan.steps:
        operations = [graph.operations[model.workload.index[name]] for name in step.operations]
        outputs = handed_on(graph, operations)
        if step is plan.steps[-1]:
            # Some step must return the outputs that no operation writes.
            outputs += [name for name in graph.outputs if name in graph.inputs or graph.operands[name].constant]
        own_part = part(graph, operations, list(dict.fromkeys(outputs)))
        if step.device in with_workers and _takes_steps(fleet.find(step.device)):
            steps.append(RunnableStep.on_own_worker(model, own_part, step.device, relaxed))
        else:
            arithmetic = _arithmetic_of(fleet.find(step.device), relaxed)
            steps.append(RunnableStep.imitating(model, own_part, step.device, arithmetic))
    return steps
