"""Branch and bound for small graphs. Bounds only prune: every plan that is kept was priced by the checker."""

import math

from app.planning.cost.model import CostModel
from app.planning.strategies.ordering import overlapping
from app.planning.strategies.selector import PlanSelector
from app.schemas.plan_options import Executor, Preference

MAX_OPERATIONS = 14
# Counted in nodes and not in seconds, so that the same request gets the same plan on any machine.
_NODES = 30_000
_NODES_PER_LEAF = 20


class _OutOfNodes(Exception):
    pass


class _Search:
    def __init__(self, problem: CostModel, judge: PlanSelector) -> None:
        self.problem, self.judge, self.workload = problem, judge, problem.workload
        self.count, self.devices = len(problem.times), range(len(problem.devices))
        self.assignment = [-1] * self.count
        self.times, self.energies = problem.optimistic()
        self._nodes = _NODES

    def spend(self, nodes: int = 1) -> None:
        self._nodes -= nodes
        if self._nodes < 0:
            raise _OutOfNodes

    def inputs(self, at: int) -> list[tuple[int, int]]:
        tensors = self.workload.tensors
        return [(x, producer) for x in self.workload.reads[at] if (producer := tensors[x].producer) is not None]


class _Assignments(_Search):
    """Every assignment, for objectives that do not depend on the order of operations."""

    def run(self) -> None:
        self._floors = [
            [sum(map(min, table[at:])) for at in range(self.count + 1)] for table in (self.times, self.energies)
        ]
        self._extend(0, 0.0, (0.0,) * len(self.devices), frozenset())

    def _extend(self, at: int, energy: float, busy: tuple[float, ...], copies: frozenset[tuple[int, int]]) -> None:
        options, us = self.judge.options, sum(busy) + self._floors[0][at]
        floor = {
            Preference.FAST_SINGLE_ANSWER: us,
            Preference.LOW_POWER: energy + self._floors[1][at],
            Preference.SUSTAINED_SPEED: max(*busy, us / len(busy)),
        }[options.preference]
        late = options.executor is not Executor.PARALLEL and us > (options.deadline_us or math.inf) * (1 + 1e-9)
        if floor >= self.judge.bound or late:
            return
        self.spend(_NODES_PER_LEAF if at == self.count else 1)
        if at == self.count:
            self.judge.consider_assignment(self.problem, self.assignment)
            return
        for device in sorted(self.devices, key=self.times[at].__getitem__):
            moved = {(x, device): self.assignment[by] for x, by in self.inputs(at) if self.assignment[by] != device}
            between = sum(
                self.problem.crossing(x, by, to).transfer_us for (x, to), by in moved.items() if (x, to) not in copies
            )
            between += 0 if device in self.assignment[:at] else self.problem.launches[device]
            self.assignment[at] = device
            loads = (*busy[:device], busy[device] + between + self.times[at][device], *busy[device + 1 :])
            self._extend(at + 1, energy + between + self.energies[at][device], loads, copies.union(moved))


class _Schedules(_Search):
    """Every order and assignment, for the parallel executor's finish time."""

    def run(self) -> None:
        # PEFT's optimistic cost table: the least time from an operation's end to the graph's, by device.
        self._tails = [[0.0] * len(self.devices) for _ in range(self.count)]
        for at in reversed(range(self.count)):
            for tensor, producer in self.inputs(at):
                for source in self.devices:
                    ways = (
                        self._move(tensor, source, to) + self.times[at][to] + self._tails[at][to] for to in self.devices
                    )
                    self._tails[producer][source] = max(self._tails[producer][source], min(ways))
        self._inputs = [self.inputs(at) for at in range(self.count)]
        self._ends = [0.0] * self.count
        self._extend([], (0.0,) * len(self.devices), (0.0, -1))

    def _move(self, tensor: int, source: int, target: int) -> float:
        return 0.0 if source == target else self.problem.crossing(tensor, source, target).us

    def _extend(self, order: list[int], clocks: tuple[float, ...], last: tuple[float, int]) -> None:
        self.spend(_NODES_PER_LEAF if len(order) == self.count else 1)
        if len(order) == self.count:
            self.judge.consider(self.problem, overlapping(self.workload, self.assignment, order))
            self.judge.consider_assignment(self.problem, self.assignment)
            return
        moves = []
        for at, inputs in enumerate(self._inputs):
            if self.assignment[at] < 0 and all(self.assignment[by] >= 0 for _, by in inputs):
                own = []
                for device in self.devices:
                    arrivals = (self._ends[by] + self._move(x, self.assignment[by], device) for x, by in inputs)
                    start = max(clocks[device], max(arrivals, default=0.0))
                    own.append(
                        (max(start, last[0]) + self.times[at][device] + self._tails[at][device], start, at, device)
                    )
                if min(own)[0] >= self.judge.bound:
                    return
                moves += own
        for floor, start, at, device in sorted(moves):
            # Operations are taken in the order in which they start, so that each schedule is met once.
            if floor < self.judge.bound and (start, at) > last:
                self.assignment[at], self._ends[at] = device, start + self.times[at][device]
                self._extend([*order, at], (*clocks[:device], self._ends[at], *clocks[device + 1 :]), (start, at))
                self.assignment[at] = -1


def search(problem: CostModel, judge: PlanSelector) -> bool:
    """Shows the judge every plan that could be better. Returns whether that proves its best to be the best."""
    options = judge.options
    by_order = options.executor is Executor.PARALLEL and options.preference is Preference.FAST_SINGLE_ANSWER
    try:
        (_Schedules if by_order else _Assignments)(problem, judge).run()
    except _OutOfNodes:
        return False
    # Only some ways to cut an assignment into steps are tried, which is all that matters but for these.
    views = problem.has_views
    if options.executor is Executor.PARALLEL:
        return not views and not (any(problem.launches) or options.max_steps) and (by_order or not options.deadline_us)
    return not views and not (
        any(problem.launches) and (options.max_steps or options.preference is Preference.SUSTAINED_SPEED)
    )
