"""Validates and prices a plan. No strategy prices its own result, so all are compared by one cost model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from app.capability.document import Source
from app.graph.memory import footprint
from app.graph.structure import handed_on, part
from app.planning.cost.model import CostModel, Steps
from app.planning.cost.workload import LAST_RESORT, Tensor, conversion_us, type_in_mode
from app.schemas.plan_options import Executor

LAYOUT_FAULT = "a tensor must change layout, and no device on the host can permute"


class InvalidPlan(Exception):
    pass


@dataclass(slots=True)
class Move:
    """A cost that lies between operations."""

    kind: Literal["transfer", "permute", "conversion"]
    tensor: Tensor
    # None is host memory.
    source: int | None
    target: int | None
    # The device that permutes or converts.
    on: int | None
    us: float
    origin: Source
    start_us: float = 0.0


@dataclass
class PricedPlan:
    steps: Steps
    us: float = 0.0
    energy: float = 0.0
    # Per device: the time that it works or receives.
    busy_us: list[float] = field(default_factory=list)
    # Per step: its own time, its start and its end.
    spans: list[tuple[float, float, float]] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    # By operation and attribute, as in `CostModel.bodies`.
    bodies: dict[int, dict[str, "PricedPlan"]] = field(default_factory=dict)

    @property
    def step_count(self) -> int:
        """Counts the steps, including those inside control flow."""
        return len(self.steps) + sum(body.step_count for each in self.bodies.values() for body in each.values())


def price(costs: CostModel, steps: Steps) -> PricedPlan:
    """Prices a plan or raises InvalidPlan. Overheads such as launches use energy at the reference CPU's rate."""
    if whole := _outside_rules(costs, steps):
        return whole
    step_of = _check_order(costs, steps)
    _check_memory(costs, steps)
    priced = _Timeline(costs, steps, step_of).run()
    if priced.step_count == 1 and priced.us < LAST_RESORT and not math.isnan(power := costs.powers[steps[0].device]):
        # A meter counts all of an inference, overheads included.
        priced.energy = priced.us * float(power)
    if costs.surcharge:
        priced.us += costs.surcharge
        priced.energy += costs.surcharge
        priced.busy_us = [us + costs.surcharge for us in priced.busy_us]
    return priced


def _outside_rules(costs: CostModel, steps: Steps) -> PricedPlan | None:
    """Prices the whole graph on a device that was measured or compiled, or whose runtime decides."""
    if len(steps) != 1 or costs.bodies:
        return None
    device, operations = steps[0]
    if costs.is_restricted[device] or len(set(operations)) != len(costs.workload.operations):
        return None
    if whole := costs.whole_costs[device]:
        us, energy = whole.us, whole.energy
    elif costs.is_left_to_runtime[device]:
        us = energy = LAST_RESORT + costs.surcharge
    else:
        return None
    busy_us = [0.0] * len(costs.devices)
    busy_us[device] = us
    return PricedPlan(steps, us, energy, busy_us, spans=[(us, 0.0, us)])


def _check_order(costs: CostModel, steps: Steps) -> list[int]:
    """Each operation must run once, after its inputs, on a device that takes it. Returns each one's step."""
    workload = costs.workload
    step_of = [-1] * len(workload.operations)
    for number, (device, operations) in enumerate(steps):
        for at in operations:
            name = workload.operations[at].name
            if step_of[at] >= 0:
                raise InvalidPlan(f"'{name}' is placed twice")
            if costs.times[at][device] == math.inf:
                raise InvalidPlan(f"{costs.devices[device].name} cannot run '{name}'")
            for tensor in workload.reads[at]:
                producer = workload.tensors[tensor].producer
                if producer is not None and step_of[producer] < 0:
                    raise InvalidPlan(f"'{name}' runs before its input is made")
            step_of[at] = number
    if -1 in step_of:
        raise InvalidPlan(f"'{workload.operations[step_of.index(-1)].name}' is not placed")
    return step_of


def _check_memory(costs: CostModel, steps: Steps) -> None:
    workload = costs.workload
    graph = workload.graph
    for device, capabilities in enumerate(costs.capabilities):
        # A device with known times was measured or compiled for, which shows better than an estimate that it fits.
        if not (costs.has_known_times[device] or capabilities.memory.holds(workload.footprint)):
            own = [workload.operations[at] for step in steps if step.device == device for at in step.operations]
            if not capabilities.memory.holds(footprint(part(graph, own, handed_on(graph, own)))):
                raise InvalidPlan(f"{costs.devices[device].name} has too little memory for its share")


class _Timeline:
    """Plays a plan through. With the parallel executor each device has its own clock; otherwise all share one."""

    def __init__(self, costs: CostModel, steps: Steps, step_of: list[int]) -> None:
        self._costs = costs
        self._step_of = step_of
        self._tensors = costs.workload.tensors
        self._parallel = costs.options.executor is Executor.PARALLEL
        self._priced = PricedPlan(steps, busy_us=[0.0] * len(costs.devices))
        self._clocks = [0.0] * len(costs.devices)
        self._made_at = [0.0] * len(self._tensors)
        # Both by (tensor, device).
        self._arrivals: dict[tuple[int, int], float] = {}
        self._converted: set[tuple[int, int]] = set()

    def run(self) -> PricedPlan:
        for number, step in enumerate(self._priced.steps):
            self._step(number, step.device, step.operations)
        if self._priced.us == math.inf:
            raise InvalidPlan(LAYOUT_FAULT)
        return self._priced

    def _step(self, number: int, device: int, operations: tuple[int, ...]) -> None:
        """A step starts once all its inputs are there, and gives its outputs when it ends."""
        workload = self._costs.workload
        ready = max([self._arrival(tensor, device) for at in operations for tensor in workload.reads[at]], default=0.0)
        if operations and operations[0] in self._costs.bodies:
            self._interpret(operations, device, ready)
        else:
            self._compute(number, operations, device, ready)
        for at in operations:
            for tensor in workload.writes[at]:
                self._deliver(tensor, at, device)

    def _interpret(self, operations: tuple[int, ...], device: int, ready: float) -> None:
        """A partitioned If costs the mean of its branches' plans, and a Loop one pass. It holds all their devices."""
        [at] = operations
        priced = self._priced
        priced.bodies[at] = {key: price(*body) for key, body in self._costs.bodies[at].items()}
        bodies = priced.bodies[at].values()
        busy_us = [fmean(each) for each in zip(*(body.busy_us for body in bodies), strict=True)]
        held = [device, *(other for other, us in enumerate(busy_us) if us)]
        launch_us = self._costs.launches[device]
        start = self._occupy(device, launch_us, max(ready, *(self._clocks[other] for other in held)))
        us = launch_us + fmean(body.us for body in bodies)
        for other in held:
            self._clocks[other] = start + us
        priced.us = max(priced.us, start + us)
        priced.energy += launch_us + fmean(body.energy for body in bodies)
        priced.busy_us = [before + more for before, more in zip(priced.busy_us, busy_us, strict=True)]
        priced.spans.append((us, start, start + us))

    def _compute(self, number: int, operations: tuple[int, ...], device: int, ready: float) -> None:
        launch_us = self._costs.launches[device]
        start = self._occupy(device, launch_us, ready)
        if self._costs.converts:
            for at in operations:
                self._convert_inputs(at, device)
        figures = [self._time_and_energy(at, device, number) for at in operations]
        work_us = sum(us for us, _ in figures)
        self._occupy(device, work_us, ready)
        self._priced.energy += launch_us + sum(energy for _, energy in figures)
        self._priced.spans.append((launch_us + work_us, start, self._clocks[device]))

    def _time_and_energy(self, at: int, device: int, step: int) -> tuple[float, float]:
        """With sub-tensors, a Concat or a Split is free if its inputs are made in the same step."""
        costs = self._costs
        workload = costs.workload
        if costs.capabilities[device].has_sub_tensors and workload.can_be_view[workload.kind_of[at]]:
            producers = (self._tensors[tensor].producer for tensor in workload.reads[at])
            if all(producer is None or self._step_of[producer] == step for producer in producers):
                return 0.0, 0.0
        return costs.times[at][device], costs.energies[at][device]

    def _occupy(self, device: int, us: float, ready: float) -> float:
        """Keeps the device busy for `us`, from `ready` at the earliest. Returns when that starts."""
        priced = self._priced
        start = max(self._clocks[device], ready) if self._parallel else priced.us
        self._clocks[device] = start + us
        priced.busy_us[device] += us
        priced.us = max(priced.us, start + us)
        return start

    def _move(self, move: Move, ready: float) -> float:
        """Returns when the move ends. Under the parallel executor it overlaps with the devices' work."""
        priced = self._priced
        move.start_us = ready if self._parallel else priced.us
        priced.us = max(priced.us, move.start_us + move.us)
        priced.energy += move.us
        # In a pipeline, a device spends time on what it receives.
        priced.busy_us[next(at for at in (move.on, move.target, move.source) if at is not None)] += move.us
        priced.moves.append(move)
        return move.start_us + move.us

    def _arrival(self, index: int, device: int) -> float:
        """Returns when a tensor is on the device. The first call for a device moves it there."""
        tensor = self._tensors[index]
        source = self._costs.holder
        if tensor.producer is not None:
            source = self._priced.steps[self._step_of[tensor.producer]].device
        if source == device:
            return self._made_at[index]
        if (index, device) not in self._arrivals:
            time = self._made_at[index]
            for move in self._moves(index, source, device):
                time = self._move(move, time)
            self._arrivals[index, device] = time
        return self._arrivals[index, device]

    def _moves(self, index: int, source: int | None, target: int | None) -> Iterator[Move]:
        costs = self._costs
        tensor = self._tensors[index]
        if source == target:
            return
        if source is not None and target is not None:
            crossing = costs.crossing(index, source, target)
            yield Move("transfer", tensor, source, target, None, crossing.transfer_us, crossing.origin)
            if crossing.permute_us:
                yield Move(
                    "permute", tensor, source, target, crossing.permuted_on, crossing.permute_us, Source.ESTIMATED
                )
            return
        device = source if source is not None else target or 0
        if us := costs.host_transfer_us(tensor.bytes, device):
            yield Move("transfer", tensor, source, target, None, us, costs.capabilities[device].transfers_source)
        if us := costs.edge_permute_us(tensor, device):
            on = device if costs.capabilities[device].permutes else None
            yield Move("permute", tensor, source, target, on, us, Source.ESTIMATED)

    def _convert_inputs(self, at: int, device: int) -> None:
        """Charges for converting inputs whose type changes. Two widened operations need none between them."""
        modes = self._costs.modes
        for index in self._costs.workload.reads[at]:
            tensor = self._tensors[index]
            made_as = declared = tensor.operand.type
            if tensor.producer is not None:
                source = self._priced.steps[self._step_of[tensor.producer]].device
                made_as = type_in_mode(declared, modes[tensor.producer][source])
            if made_as != type_in_mode(declared, modes[at][device]) and (index, device) not in self._converted:
                self._converted.add((index, device))
                self._convert(tensor, device)

    def _convert(self, tensor: Tensor, device: int) -> None:
        us = conversion_us(tensor, self._costs.capabilities[device])
        start = self._occupy(device, us, 0.0)
        self._priced.energy += us
        self._priced.moves.append(Move("conversion", tensor, device, device, device, us, Source.ESTIMATED, start))

    def _deliver(self, index: int, at: int, device: int) -> None:
        """Notes when a tensor is made. An output of the graph returns to its own type and to host memory."""
        costs = self._costs
        tensor = self._tensors[index]
        self._made_at[index] = self._clocks[device]
        if tensor.is_output:
            if type_in_mode(tensor.operand.type, costs.modes[at][device]) != tensor.operand.type:
                self._convert(tensor, device)
            time = self._clocks[device]
            for move in self._moves(index, device, costs.holder):
                time = self._move(move, time)
