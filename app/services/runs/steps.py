"""Cuts a placed graph into the pieces that workers run."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from app.capability.document import FloatFlag, FloatingPoint
from app.engine.arithmetic import Arithmetic
from app.fleet.device import Device
from app.fleet.snapshot import Fleet
from app.graph.ir import Graph
from app.graph.structure import handed_on, part
from app.graph.types import Precision
from app.schemas.plans import Plan
from app.services.models.graphs import ResolvedModel


@dataclass(frozen=True, eq=False)
class Stage:
    # None in a fallback: any shared worker, as itself.
    device: str | None
    graph: Graph
    # Names the prepared form on a worker.
    key: str
    # By operation, for a device that a shared worker imitates. None for one with its own worker.
    arithmetic: Mapping[str, Arithmetic] | None

    @classmethod
    def of(cls, resolved: ResolvedModel, graph: Graph, device: str | None, imitated: Arithmetic | None) -> "Stage":
        names = [operation.name for operation in graph.operations]
        manner = imitated and (imitated.relaxed, sorted(imitated.flushes))
        key = hashlib.sha256(repr((resolved.key, names, graph.outputs, manner)).encode()).hexdigest()
        return cls(device, graph, key, None if imitated is None else dict.fromkeys(names, imitated))

    @property
    def emulated(self) -> bool:
        return self.arithmetic is not None

    @property
    def worker(self) -> str | None:
        """The device whose worker runs it, or None for any shared one."""
        return None if self.emulated else self.device


def arithmetic_of(device: Device | None, relaxed: bool) -> Arithmetic:
    """What a device does not state, it is not taken to lack."""
    floats = device.capabilities.support.floating_point if device and device.capabilities else FloatingPoint()
    stated = {precision: floats.of(precision) for precision in Precision}
    flushes = frozenset(key for key, each in stated.items() if each.supported and each.has(FloatFlag.DENORM) is False)
    return Arithmetic(relaxed and stated[Precision.HALF].supported is not False, flushes)


def stages_of(resolved: ResolvedModel, plan: Plan, fleet: Fleet, live: Collection[str], relaxed: bool) -> list[Stage]:
    graph, workload = resolved.graph, resolved.workload
    stages = []
    for step in plan.steps:
        operations = [graph.operations[workload.index[name]] for name in step.operations]
        outputs = handed_on(graph, operations)
        if step is plan.steps[-1]:  # Someone must hand back the outputs that no operation writes.
            outputs += [name for name in graph.outputs if name in graph.inputs or graph.operands[name].constant]
        imitated = None if step.device in live else arithmetic_of(fleet.find(step.device), relaxed)
        stages.append(Stage.of(resolved, part(graph, operations, list(dict.fromkeys(outputs))), step.device, imitated))
    return stages
