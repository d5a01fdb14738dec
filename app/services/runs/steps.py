"""Cuts a placed graph into the steps that workers run. A job holds those steps with one run's inputs."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from app.backends.interface import STRICT, Numerics
from app.capability.document import FloatFlag, FloatingPoint
from app.engine.arithmetic import Arithmetic
from app.fleet.device import Device
from app.fleet.snapshot import Fleet
from app.graph.ir import Array, Graph, Operation
from app.graph.structure import handed_on, part, standalone
from app.graph.types import Precision
from app.results.variants import DEFAULTS, KeyedVariant, Variant
from app.schemas.placements import Placement, Run, RunOptions
from app.schemas.plan_options import PlanOptions
from app.schemas.plans import Plan, PlanStep
from app.services.models.graphs import ResolvedModel
from app.serving.messages import ModelFile
from app.store.database import Connection, new_id, now
from app.store.serving import placements
from app.store.serving.placements import Idempotency, StoredPlacement
from app.store.serving.runs import StoredRun, StoredTensors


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
    # These two are set if the step is the whole model, on its device's own worker.
    file: ModelFile | None = None
    variant: Variant = field(default_factory=dict)
    # The dataflow executor takes the highest first.
    rank: int = 0
    # Set if the step is one If or Loop, which the server interprets. By the attribute's name.
    bodies: Mapping[str, "RunnableBody"] = field(default_factory=dict)

    @classmethod
    def whole(cls, model: ResolvedModel, device: str, relaxed: bool, variant: Variant) -> "RunnableStep":
        graph = model.graph
        assert graph.format is not None
        sizes = {part.digest: part.bytes for part in model.manifest.parts} if model.manifest else {}
        file = ModelFile(
            model.digest, graph.format, graph.inputs, graph.outputs, nbytes=model.file_bytes, part_sizes=sizes
        )
        as_part = Graph(
            graph.operands, graph.operations, graph.inputs, tuple(dict.fromkeys(graph.outputs)), graph.setup
        )
        return replace(cls.on_own_worker(model, as_part, device, relaxed), file=file, variant=variant)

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

    def on_shared_worker(self) -> "RunnableStep":
        """The same part of the graph, as a fallback."""
        return RunnableStep(None, self.graph, f"{self.key} fallback", STRICT, emulated=False)

    @property
    def worker(self) -> str | None:
        """The device whose worker runs it, or None for any shared one."""
        return None if self.emulated else self.device


@dataclass(frozen=True)
class RunnableBody:
    """A branch of an If, or the body of a Loop."""

    # Its inputs end with what it reads from around it.
    graph: Graph
    steps: Sequence[RunnableStep]


def worker_steps(steps: Sequence[RunnableStep]) -> Iterator[RunnableStep]:
    """Yields the steps that go to a worker, including those inside control flow."""
    for step in steps:
        if not step.bodies:
            yield step
        for body in step.bodies.values():
            yield from worker_steps(body.steps)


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
    if plan.is_on_one_device and plan.device in with_workers:
        return [RunnableStep.whole(model, plan.device, relaxed, plan.variant)]
    return _Cutter(model, fleet, with_workers, relaxed).cut(model.graph, plan.steps)


@dataclass(frozen=True)
class _Cutter:
    model: ResolvedModel
    fleet: Fleet
    with_workers: Collection[str]
    relaxed: bool
    # The operations and attributes that lead to a subgraph. Names repeat between subgraphs, so keys include it.
    path: tuple[str, ...] = ()

    def cut(self, graph: Graph, planned: Sequence[PlanStep]) -> list[RunnableStep]:
        by_name = {operation.name: operation for operation in graph.operations}
        # Some step must return the outputs that no operation writes.
        unwritten = [name for name in graph.outputs if name in graph.inputs or graph.operands[name].constant]
        if planned[-1].subgraphs and any(name not in graph.inputs for name in unwritten):
            planned = [*planned, PlanStep(device=planned[-1].device, operations=[], estimated_us=None)]
        steps = []
        for step in planned:
            operations = [by_name[name] for name in step.operations]
            outputs = handed_on(graph, operations) + (unwritten if step is planned[-1] else [])
            runnable = self._on_device(part(graph, operations, list(dict.fromkeys(outputs))), step.device)
            bodies = {key: self._body(graph, operations[0], key, each.steps) for key, each in step.subgraphs.items()}
            key = f"{runnable.key} {self.path}" if self.path else runnable.key
            steps.append(replace(runnable, key=key, rank=step.rank or 0, bodies=bodies))
        return steps

    def _on_device(self, graph: Graph, name: str) -> RunnableStep:
        device = self.fleet.find(name)
        if name in self.with_workers and _takes_steps(device):
            return RunnableStep.on_own_worker(self.model, graph, name, self.relaxed)
        return RunnableStep.imitating(self.model, graph, name, _arithmetic_of(device, self.relaxed))

    def _body(self, outer: Graph, operation: Operation, key: str, planned: Sequence[PlanStep]) -> RunnableBody:
        graph = standalone(operation.subgraphs[key], outer)
        return RunnableBody(graph, replace(self, path=(*self.path, operation.name, key)).cut(graph, planned))


@dataclass(frozen=True)
class RunnablePlan:
    """The part of a job that many runs can share."""

    placement: Placement
    options: PlanOptions
    model: ResolvedModel
    steps: Sequence[RunnableStep]
    # The rest are as they were at planning, and unset for a run that was taken over.
    # The main device and its variant say what the run's time is recorded for.
    device: Device | None = None
    variant: KeyedVariant = DEFAULTS
    store_version: int | None = None
    # These two are set if the placement is a copy, which is stored together with its run.
    copied_for: str | None = None
    idempotency: Idempotency | None = None

    def copy_for(self, actor_name: str, idempotency: Idempotency | None) -> "RunnablePlan":
        placement = self.placement.model_copy(update={"id": new_id(), "created_at": now()})
        return replace(self, placement=placement, copied_for=actor_name, idempotency=idempotency)

    def store_if_copy(self, connection: Connection) -> None:
        if self.copied_for:
            stored = StoredPlacement(self.placement, self.model.digest, self.idempotency)
            placements.add(connection, stored, self.copied_for)


@dataclass(frozen=True)
class Job:
    run: Run
    plan: RunnablePlan
    options: RunOptions
    inputs: Mapping[str, Array]
    deadline: datetime
    # The file that holds large inputs until the run ends.
    inputs_digest: str | None = None

    def stored(self, run: Run, tensors: StoredTensors) -> StoredRun:
        with_workers = sorted({step.worker for step in worker_steps(self.plan.steps) if step.worker})
        return StoredRun(run, self.options, with_workers, self.deadline, tensors)
