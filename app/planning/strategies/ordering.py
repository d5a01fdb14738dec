"""Groups an assignment of operations to devices into steps."""

import heapq
from collections import deque
from collections.abc import Callable, Sequence

from app.planning.cost.model import CostModel, Step
from app.planning.cost.workload import Workload

Assignment = Sequence[int]
_MAX_EXACT_OPERATIONS = 16


def drained(workload: Workload, assignment: Assignment, pick: Callable[[dict[int, deque[int]]], int]) -> list[Step]:
    """Keeps a queue of ready operations per device. Each step drains the queue that `pick` chooses."""
    waiting = [len(before) for before in workload.predecessors]
    queues: dict[int, deque[int]] = {}
    for at, count in enumerate(waiting):
        if not count:
            queues.setdefault(assignment[at], deque()).append(at)
    steps = []
    while queues:
        device, done = pick(queues), []
        while queues[device]:
            done.append(queues[device].popleft())
            for follower in workload.successors[done[-1]]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    queues.setdefault(assignment[follower], deque()).append(follower)
        del queues[device]
        steps.append(Step(device, tuple(done)))
    return steps


def few_steps(problem: CostModel, assignment: Assignment) -> list[Step]:
    """The grouping with the cheapest launches, and then the fewest steps. On a large graph, a greedy one."""
    workload = problem.workload
    if len(assignment) <= _MAX_EXACT_OPERATIONS:
        return _cheapest_launches(problem, assignment)
    steps = drained(workload, assignment, lambda queues: min(queues, key=lambda device: min(queues[device])))
    return [Step(device, tuple(sorted(operations))) for device, operations in steps]


def _cheapest_launches(problem: CostModel, assignment: Assignment) -> list[Step]:
    """A shortest path over sets of finished operations. A step never gains by leaving a ready operation for later."""
    needs = [sum(1 << at for at in before) for before in problem.workload.predecessors]
    # Under a cap on steps, their number comes first.
    toll = 1e9 if problem.options.max_steps else 0
    frontier: list[tuple[float, int, int, list[Step]]] = [(0.0, 0, 0, [])]
    seen = set()
    while True:
        cost, count, done, steps = heapq.heappop(frontier)
        if done == (1 << len(assignment)) - 1:
            return steps
        for device in sorted(set(assignment)) if done not in seen else ():
            reached, taken = done, []
            for at, own in enumerate(assignment):
                if own == device and not reached >> at & 1 and needs[at] & reached == needs[at]:
                    reached |= 1 << at
                    taken.append(at)
            if taken:
                step = Step(device, tuple(taken))
                heapq.heappush(frontier, (cost + problem.launches[device] + toll, count + 1, reached, [*steps, step]))
        seen.add(done)


def in_order(assignment: Assignment, order: Sequence[int]) -> list[Step]:
    """A step for each stretch of the order that stays on one device."""
    steps: list[tuple[int, list[int]]] = []
    for at in order:
        if not steps or steps[-1][0] != assignment[at]:
            steps.append((assignment[at], []))
        steps[-1][1].append(at)
    return [Step(device, tuple(operations)) for device, operations in steps]


def overlapping(workload: Workload, assignment: Assignment, order: Sequence[int]) -> list[Step]:
    """Steps that keep a schedule's overlap: one ends where another device needs a result, or where it must wait."""
    steps: list[tuple[int, list[int]]] = []
    open_steps: dict[int, list[int]] = {}
    for at in order:
        device = assignment[at]
        if device not in open_steps or any(assignment[before] != device for before in workload.predecessors[at]):
            open_steps[device] = []
            steps.append((device, open_steps[device]))
        open_steps[device].append(at)
        if any(assignment[after] != device for after in workload.successors[at]):
            del open_steps[device]
    return [Step(device, tuple(operations)) for device, operations in steps]
