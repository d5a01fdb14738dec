"""Chooses a plan for a workload from a whole fleet."""

from collections.abc import Iterable

import numpy as np

from app.base.units import counted
from app.errors import NoDevice
from app.fleet.snapshot import Fleet
from app.graph.ir import Array
from app.planning import hosts, report
from app.planning.cost.model import Step, capabilities_of
from app.planning.cost.workload import Workload
from app.planning.eligible import EligibleDevices
from app.planning.evidence import FleetEvidence
from app.planning.strategies import auto, nnapi
from app.planning.strategies.heft import Heft
from app.planning.strategies.selector import PlanSelector
from app.schemas.plan_options import PlanOptions, Strategy
from app.schemas.plans import Decision, Plan

# Operations times hosts that one request may search.
_EFFORT = 1000
_MAX_HOSTS = 16
_MAX_FRUITLESS_HOSTS = 64
# Workers whose estimates are this close are as good as each other.
_EQUAL_WITHIN = 1.1


def place(workload: Workload, fleet: Fleet, options: PlanOptions, evidence: FleetEvidence | None = None) -> Decision:
    field = EligibleDevices(workload, fleet, options, evidence or FleetEvidence())
    judge = PlanSelector(options)
    plan = best_plan(field, judge, field.candidates, hosts.by_promise(field))
    if plan is None:
        raise _no_device(field, judge)
    return Decision(
        **dict(plan),
        candidates=report.candidates(field),
        candidates_total=len(field.candidates),
        rejected=report.rejections(field),
        rejected_total=len(field.rejected),
    )


def best_plan(
    field: EligibleDevices, judge: PlanSelector, alone: Array, groups: Iterable[tuple[float, Array]]
) -> Plan | None:
    """`alone` are slots that can run the whole graph, best first. `groups` are sets of slots, by rising floor."""
    strategy, proven = field.options.strategy, True
    by_rule = strategy in (Strategy.NNAPI, Strategy.HEFT) and bool(field.workload.operations)
    if not by_rule:
        _consider_alone(field, judge, alone)
    if strategy is not Strategy.SINGLE and field.workload.operations:
        proven = _search_groups(field, judge, groups)
    if judge.best is None:
        return None
    if not by_rule and (idler := _less_loaded(field, judge, alone)) is not None:
        judge = PlanSelector(field.options)
        _consider_alone(field, judge, np.array([idler]))
    assert judge.best is not None
    return report.plan(
        field, *judge.best, "rule" if by_rule else "exact" if proven and not field.evidence.measured else "bounded"
    )


def _in_time(field: EligibleDevices, slots: Array) -> Array:
    deadline = field.options.deadline_us
    return slots if deadline is None else slots[field.alone[slots, 0] <= deadline]


def _consider_alone(field: EligibleDevices, judge: PlanSelector, alone: Array) -> None:
    in_time = _in_time(field, alone)
    for slot in (in_time if len(in_time) else alone)[:1]:
        judge.consider(field.problem([slot]), [Step(0, tuple(range(len(field.workload.operations))))])


def _search_groups(field: EligibleDevices, judge: PlanSelector, groups: Iterable[tuple[float, Array]]) -> bool:
    options, proven = field.options, True
    if options.across_hosts and len(field.usable):
        proven = _search(field, judge, field.usable)
        if options.strategy is not Strategy.AUTO or proven:
            return proven
    budget, searched = min(max(_EFFORT // len(field.workload.operations), 1), _MAX_HOSTS), 0
    for floor, slots in groups:
        if floor >= judge.bound:
            break
        if len(slots) > 1 or options.strategy is not Strategy.AUTO:
            if searched >= (budget if judge.best else _MAX_FRUITLESS_HOSTS):
                return False
            searched += 1
            proven &= _search(field, judge, slots)
    return proven


def _search(field: EligibleDevices, judge: PlanSelector, slots: Array) -> bool:
    strategy, few = field.options.strategy, len(slots) <= hosts.MAX_DEVICES
    if hosts.floor_of(field, slots) >= judge.bound:
        return True
    if strategy is Strategy.NNAPI or (strategy is Strategy.AUTO and not few):
        winners = nnapi.contenders(field.workload, [field.fleet[slot] for slot in slots], field.options)
        pinned = np.flatnonzero(np.isin(slots, field.pinned_slots)).tolist()
        problem = field.problem(slots.tolist() if few else hosts.with_permuter(field, slots, winners + pinned))
        judge.consider(problem, nnapi.partition(problem))
    if strategy is Strategy.NNAPI:
        return False
    problem = field.problem(hosts.shortlist(field, slots))
    if strategy is Strategy.HEFT:
        judge.consider(problem, Heft(problem).steps())
        return False
    return auto.search(problem, judge) and few


def _less_loaded(field: EligibleDevices, judge: PlanSelector, alone: Array) -> int | None:
    """Among equal workers, load decides. Twins count as equal whatever noise their own measurements hold."""
    assert judge.best is not None
    (problem, priced), loads, fleet = judge.best, field.evidence.live, field.fleet
    best = problem.devices[priced.steps[0].device]
    if len(priced.steps) > 1 or not loads.get(best.name):
        return None
    limit = field.alone[fleet.slots[best.name], field.measure] * _EQUAL_WITHIN

    def is_equal(slot: int) -> bool:
        other, driver = fleet[slot], capabilities_of(best).driver_version
        twin = best.product and (other.product, capabilities_of(other).driver_version) == (best.product, driver)
        return bool(twin or field.alone[slot, field.measure] <= limit)

    live = alone[np.isin(alone, [fleet.slots[name] for name in loads if name in fleet.slots])]
    idlest = min(filter(is_equal, _in_time(field, live)), key=lambda slot: loads[fleet[slot].name], default=None)
    return idlest if idlest is not None and loads[fleet[idlest].name] < loads[best.name] else None


def _no_device(field: EligibleDevices, judge: PlanSelector) -> NoDevice:
    rejected = report.rejections(field)
    if not len(field.selected):
        detail = "No device matches the request. Register one with `muster upload`, or widen `devices` and `selector`."
    elif judge.objection:
        detail = f"No feasible plan: {judge.objection}."
    else:
        first = f" {rejected[0].device}: {rejected[0].reasons[0].detail}" if rejected else ""
        detail = f"No feasible plan on the {counted(len(field.selected), 'device')} considered.{first}"
    return NoDevice(detail, rejected=[x.model_dump(mode="json") for x in rejected], rejectedTotal=len(field.rejected))
