"""Validates and prices a plan. No strategy prices its own result, so all are judged by one cost model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from app.capability.document import Source
from app.graph.ir import Operation
from app.graph.structure import handed_on, part
from app.graph.work import peak_bytes
from app.planning.cost.model import CostModel, Steps
from app.planning.cost.workload import Tensor, conversion_us, held_as
from app.schemas.plan_options import Executor

LAYOUT_FAULT = "a tensor must change layout, and no device on the host can permute"


class InvalidPlan(Exception):
    pass


@dataclass(slots=True)
class Move:
    kind: Literal["transfer", "permute", "conversion"]
    tensor: Tensor
    # None is host memory.
    source: int | None
    target: int | None
    on: int | None
    us: float
    origin: Source
    start_us: float = 0.0


@dataclass
class Priced:
    steps: Steps
    us: float = 0.0
    energy: float = 0.0
    busy_us: list[float] = field(default_factory=list)
    # Per step: its own time, its start and its end.
    spans: list[tuple[float, float, float]] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)


def price(problem: CostModel, steps: Steps) -> Priced:
    """Raises InvalidPlan. Launches, transfers, permutes and conversions use energy at the reference CPU's rate."""
    step_of = _validate(problem, steps)
    priced = _Timeline(problem, steps, step_of).run()
    if len(steps) == 1 and (whole := problem.measured[steps[0].device]):
        busy_us = [whole.us if at == steps[0].device else 0.0 for at in range(len(problem.devices))]
        return Priced(steps, whole.us, whole.energy, busy_us, [(whole.us, 0.0, whole.us)])
    return priced


def _validate(problem: CostModel, steps: Steps) -> list[int]:
    workload = problem.workload
    step_of = [-1] * len(workload.operations)
    for number, (device, operations) in enumerate(steps):
        for at in operations:
            name = workload.operations[at].name
            if step_of[at] >= 0:
                raise InvalidPlan(f"'{name}' is placed twice")
            if problem.times[at][device] == math.inf:
                raise InvalidPlan(f"{problem.devices[device].name} cannot run '{name}'")
            for tensor in workload.reads[at]:
                producer = workload.tensors[tensor].producer
                if producer is not None and step_of[producer] < 0:
                    raise InvalidPlan(f"'{name}' runs before its input is made")
            step_of[at] = number
    if -1 in step_of:
        raise InvalidPlan(f"'{workload.operations[step_of.index(-1)].name}' is not placed")
    for device, profile in enumerate(problem.profiles):
        if profile.memory_bytes and profile.memory_bytes < workload.peak_bytes:
            own = [workload.operations[at] for step in steps if step.device == device for at in step.operations]
            if _bytes_needed(problem, own) > profile.memory_bytes:
                raise InvalidPlan(f"{problem.devices[device].name} has too little memory for its share")
    return step_of


def _bytes_needed(problem: CostModel, operations: list[Operation]) -> int:
    graph = problem.workload.graph
    return peak_bytes(part(graph, operations, handed_on(graph, operations)))


class _Timeline:
    """With the parallel executor each device keeps its own clock. With the others, all share one."""

    def __init__(self, problem: CostModel, steps: Steps, step_of: list[int]) -> None:
        self._problem, self._step_of = problem, step_of
        self._tensors = problem.workload.tensors
        self._parallel = problem.options.executor is Executor.PARALLEL
        self._priced = Priced(steps, busy_us=[0.0] * len(problem.devices))
        self._clocks = [0.0] * len(problem.devices)
        self._made_at = [0.0] * len(self._tensors)
        self._arrivals: dict[tuple[int, int], float] = {}
        self._converted: set[tuple[int, int]] = set()

    def run(self) -> Priced:
        for number, step in enumerate(self._priced.steps):
            self._step(number, *step)
        if self._priced.us == math.inf:
            raise InvalidPlan(LAYOUT_FAULT)
        return self._priced

    def _step(self, number: int, device: int, operations: tuple[int, ...]) -> None:
        """A step starts once all its inputs are there, and gives its outputs when it ends."""
        problem, priced, workload = self._problem, self._priced, self._problem.workload
        ready = max([self._arrival(tensor, device) for at in operations for tensor in workload.reads[at]], default=0.0)
        own_us = problem.launches[device]
        began = self._work(device, own_us, ready)
        costs = [self._cost(at, device, number) for at in operations]
        for at in operations if problem.converts else ():
            self._convert(at, device)
        self._work(device, sum(us for us, _ in costs), ready)
        priced.energy += own_us + sum(energy for _, energy in costs)
        priced.spans.append((own_us + sum(us for us, _ in costs), began, self._clocks[device]))
        for at in operations:
            for tensor in workload.writes[at]:
                self._deliver(tensor, at, device)

    def _cost(self, at: int, device: int, step: int) -> tuple[float, float]:
        problem, workload = self._problem, self._problem.workload
        if problem.profiles[device].has_sub_tensors and workload.can_be_view[workload.kind_of[at]]:
            producers = (self._tensors[tensor].producer for tensor in workload.reads[at])
            if all(producer is None or self._step_of[producer] == step for producer in producers):
                return 0.0, 0.0
        return problem.times[at][device], problem.energies[at][device]

    def _work(self, device: int, us: float, ready: float) -> float:
        priced = self._priced
        start = max(self._clocks[device], ready) if self._parallel else priced.us
        self._clocks[device] = start + us
        priced.busy_us[device] += us
        priced.us = max(priced.us, start + us)
        return start

    def _move(self, move: Move, ready: float) -> float:
        """Transfers and the permutes on their way overlap with work, under the parallel executor."""
        priced = self._priced
        move.start_us = ready if self._parallel else priced.us
        priced.us = max(priced.us, move.start_us + move.us)
        priced.energy += move.us
        # In a pipeline, a device spends time on what it receives.
        priced.busy_us[next(at for at in (move.on, move.target, move.source) if at is not None)] += move.us
        priced.moves.append(move)
        return move.start_us + move.us

    def _arrival(self, index: int, device: int) -> float:
        tensor = self._tensors[index]
        source = None if tensor.producer is None else self._priced.steps[self._step_of[tensor.producer]].device
        if source == device:
            return self._made_at[index]
        if (index, device) not in self._arrivals:
            at = self._made_at[index]
            for move in self._moves(index, source, device):
                at = self._move(move, at)
            self._arrivals[index, device] = at
        return self._arrivals[index, device]

    def _moves(self, index: int, source: int | None, target: int | None) -> Iterator[Move]:
        problem, tensor = self._problem, self._tensors[index]
        if source is not None and target is not None:
            way = problem.crossing(index, source, target)
            yield Move("transfer", tensor, source, target, None, way.transfer_us, way.source)
            if way.permute_us:
                yield Move("permute", tensor, source, target, way.permuted_on, way.permute_us, Source.ESTIMATED)
            return
        device = source if source is not None else target or 0
        if us := problem.host_transfer_us(tensor.bytes, device):
            yield Move("transfer", tensor, source, target, None, us, problem.profiles[device].transfers_source)

    def _convert(self, at: int, device: int) -> None:
        """Only where the form changes, so that conversions between two widened operations cancel."""
        problem = self._problem
        for index in problem.workload.reads[at]:
            tensor, producer = self._tensors[index], self._tensors[index].producer
            made = (
                1 if producer is None else problem.forms[producer][self._priced.steps[self._step_of[producer]].device]
            )
            if (
                held_as(tensor, made) != held_as(tensor, problem.forms[at][device])
                and (index, device) not in self._converted
            ):
                self._converted.add((index, device))
                self._conversion(tensor, device)

    def _conversion(self, tensor: Tensor, device: int) -> None:
        us = conversion_us(tensor, self._problem.profiles[device])
        start = self._work(device, us, 0.0)
        self._priced.energy += us
        self._priced.moves.append(Move("conversion", tensor, device, device, device, us, Source.ESTIMATED, start))

    def _deliver(self, index: int, at: int, device: int) -> None:
        problem, tensor = self._problem, self._tensors[index]
        self._made_at[index] = self._clocks[device]
        if tensor.is_output:
            if held_as(tensor, problem.forms[at][device]) != tensor.operand.type:
                self._conversion(tensor, device)
            for move in self._moves(index, device, None):
                self._move(move, self._clocks[device])
