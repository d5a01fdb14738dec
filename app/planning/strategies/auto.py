"""Muster's own search on a handful of devices: several methods propose, and the judge keeps the best."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from app.graph.work import constant_bytes
from app.planning.cost.checker import LAYOUT_FAULT
from app.planning.cost.model import CostModel
from app.planning.cost.workload import LAST_RESORT
from app.planning.strategies import exact, nnapi
from app.planning.strategies.beam import Beam
from app.planning.strategies.heft import Heft
from app.planning.strategies.ordering import overlapping
from app.planning.strategies.selector import PlanSelector
from app.schemas.plan_options import Executor, Preference

# States times devices times operations, for one pass of the beam.
_BEAM_EFFORT = 12_000
_MIN_WIDTH, _MAX_WIDTH = 3, 64
_TRADE_OFFS = (1 / 16, 1 / 4, 1, 4, 16, 256, 2**16)
_MAX_PIPELINE_DEVICES = 4


def search(problem: CostModel, judge: PlanSelector) -> bool:
    """Returns whether it is proven that no plan on these devices beats the judge's best."""
    if not problem.feasible:
        return True
    if _by_beam(problem, judge):
        return True
    options = judge.options
    judge.consider(problem, nnapi.partition(problem))
    judge.consider(problem, Heft(problem).steps())
    if options.preference is Preference.SUSTAINED_SPEED or options.deadline_us:
        for assignment in _pipelines(problem):
            judge.consider_assignment(problem, assignment)
    if any(x.memory_bytes and x.memory_bytes < problem.workload.peak_bytes for x in problem.profiles):
        judge.consider_assignment(problem, _by_memory(problem))
    if options.executor is Executor.PARALLEL:
        judge.consider(problem, overlapping(problem.workload, *_earliest_finish(problem)))
    return len(problem.times) <= exact.MAX_OPERATIONS and exact.search(problem, judge)


def _by_beam(problem: CostModel, judge: PlanSelector) -> bool:
    options, (times, energies) = judge.options, problem.optimistic()
    saves_energy = options.preference is Preference.LOW_POWER
    costs = energies if saves_energy else times
    width = min(max(_BEAM_EFFORT // (len(costs) * len(problem.devices)), _MIN_WIDTH), _MAX_WIDTH)
    adds_up = saves_energy or (
        options.preference is Preference.FAST_SINGLE_ANSWER and options.executor is not Executor.PARALLEL
    )
    # The beam counts a launch at each change of device in a fixed order, which a better order may avoid.
    plain = not (any(problem.launches) or problem.converts or any(None in x.transfers for x in problem.profiles))
    beam = Beam(problem, costs)
    assignment = beam.search(width, judge.bound if adds_up and plain else math.inf)
    if assignment is None and judge.best is None:
        judge.objection = LAYOUT_FAULT
    priced = judge.consider_assignment(problem, assignment)
    if priced and options.max_steps and len(priced.steps) > options.max_steps:
        typical = min(priced.energy if saves_energy else priced.us, LAST_RESORT) / len(priced.steps)
        for share in _TRADE_OFFS:
            judge.consider_assignment(problem, Beam(problem, costs, toll=typical * share).search(width))
    elif priced and saves_energy and options.deadline_us and priced.us > options.deadline_us:
        for share in _TRADE_OFFS:
            blend = (np.array(energies) + share * np.array(times)).tolist()
            judge.consider_assignment(problem, Beam(problem, blend, 1 + share).search(width))
    elif assignment is None or priced:
        return adds_up and plain and not (beam.truncated or problem.has_views or (priced and options.deadline_us))
    return False


def _filled(
    problem: CostModel, order: Sequence[int], sizes: Sequence[Sequence[float]], room: Sequence[float]
) -> list[int]:
    """Stretches of the graph, each filling the next device. What that device refuses goes to the best other one."""
    assignment, turn, used = [], 0, 0.0
    for times, size in zip(problem.times, sizes, strict=True):
        if times[order[turn]] < LAST_RESORT and used + size[order[turn]] > room[order[turn]] and turn + 1 < len(order):
            turn, used = turn + 1, 0.0
        if times[order[turn]] < LAST_RESORT:
            used += size[order[turn]]
        assignment.append(order[turn] if times[order[turn]] < LAST_RESORT else times.index(min(times)))
    return assignment


def _known_totals(problem: CostModel) -> list[float]:
    """Each device's time for the whole graph, scaled up from the operations that it can take."""
    known, weights = problem.time_table < LAST_RESORT, problem.workload.reference_us[problem.workload.kind_of]
    shares = weights @ known / weights.sum()
    return [
        total / share if share else math.inf
        for total, share in zip(np.where(known, problem.time_table, 0).sum(0), shares, strict=True)
    ]


def _pipelines(problem: CostModel) -> Iterator[list[int]]:
    """The fastest few devices, each with a stretch of the graph that takes it about the same time."""
    totals = _known_totals(problem)
    fastest = sorted((at for at, total in enumerate(totals) if 0 < total < math.inf), key=totals.__getitem__)
    for count, slack in itertools.product(range(2, min(len(fastest), _MAX_PIPELINE_DEVICES) + 1), (1.02, 1.15)):
        room = [slack / sum(1 / totals[at] for at in fastest[:count])] * len(totals)
        yield _filled(problem, fastest[:count], problem.times, room)
        yield _filled(problem, fastest[:count][::-1], problem.times, room)


def _by_memory(problem: CostModel) -> list[int]:
    """For a model that is too large for one device: the fastest devices in turn, each as full as it can be."""
    graph, totals = problem.workload.graph, _known_totals(problem)
    weights = (sum(graph.operands[x].nbytes for x in op.reads if graph.operands[x].constant) for op in graph.operations)
    live_bytes = problem.workload.peak_bytes - constant_bytes(graph)
    room = [(profile.memory_bytes or math.inf) - live_bytes for profile in problem.profiles]
    order = sorted(range(len(totals)), key=totals.__getitem__)
    return _filled(problem, order, [[nbytes] * len(totals) for nbytes in weights], room)


def _earliest_finish(problem: CostModel) -> tuple[list[int], list[int]]:
    """Classic HEFT on the real costs: by the longest path to the end, each operation where it finishes first."""
    workload, count = problem.workload, len(problem.times)
    ranks = [0.0] * count
    for at in reversed(range(count)):
        ranks[at] = min(problem.times[at]) + max((ranks[after] for after in workload.successors[at]), default=0.0)
    order = sorted(range(count), key=lambda at: -ranks[at])
    assignment, ends, clocks = [-1] * count, [0.0] * count, [0.0] * len(problem.devices)
    for at in order:
        inputs = [(x, by) for x in workload.reads[at] if (by := workload.tensors[x].producer) is not None]
        finishes = []
        for device, us in enumerate(problem.times[at]):
            remote = [
                ends[by] + problem.crossing(x, assignment[by], device).us
                for x, by in inputs
                if assignment[by] != device
            ]
            finishes.append(max([clocks[device], *remote]) + us + (problem.launches[device] if remote else 0))
        ends[at] = min(finishes)
        assignment[at] = (
            finishes.index(ends[at]) if ends[at] < math.inf else problem.times[at].index(min(problem.times[at]))
        )
        clocks[assignment[at]] = ends[at]
    return assignment, order
