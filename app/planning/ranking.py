"""The fleet's view of one model: every host with its best plan, or with what blocks it."""

import bisect
from collections import Counter
from collections.abc import Iterator

import numpy as np

from app.capability.reasons import Reason, grouped
from app.graph.ir import Array
from app.planning import hosts
from app.planning.eligible import EligibleDevices
from app.planning.place import best_plan
from app.planning.strategies.selector import PlanSelector
from app.schemas.plans import HostPlan

_BLOCKERS_SHOWN = 5


def rank_hosts(field: EligibleDevices, count: int) -> tuple[list[HostPlan], int]:
    """The best `count` hosts, and how many there are. Hosts whose floor rules them out are never searched."""
    numbers = field.fleet.hosts()
    ranked: list[tuple[float, int, HostPlan]] = []
    for floor, slots in hosts.by_promise(field):
        if floor == np.inf or (len(ranked) >= count and floor >= ranked[count - 1][0]):
            break
        judge = PlanSelector(field.options)
        plan = best_plan(field, judge, field.candidates[np.isin(field.candidates, slots)], [(floor, slots)])
        if plan is not None:
            summary = {key: getattr(plan, key) for key in HostPlan.model_fields if key not in ("steps", "blockers")}
            bisect.insort(ranked, (judge.bound, int(numbers[slots[0]]), HostPlan(**summary, steps=len(plan.steps))))
    found = [entry for _, _, entry in ranked[:count]]
    every = np.unique(numbers[field.selected])
    for number in np.setdiff1d(every, [number for _, number, _ in ranked])[: count - len(found)]:
        slots = field.selected[numbers[field.selected] == number]
        found.append(
            HostPlan(host=field.fleet[slots[0]].host, estimated_us=None, blockers=list(_blockers(field, slots)))
        )
    return found, len(every)


def _blockers(field: EligibleDevices, slots: Array) -> Iterator[Reason]:
    """The reasons for the operations that no device of the host takes, or else those of its first device."""
    usable = [field.fleet[slot] for slot in slots[np.isin(slots, field.usable)][: hosts.MAX_DEVICES]]
    refusals = [list(field.refusals(device)) for device in usable]
    refused_by = Counter(name for each in refusals for name in {name for name, _ in each})
    everywhere = [pair for each in refusals[:1] for pair in each if refused_by[pair[0]] == len(usable)]
    yield from (grouped(everywhere) or field.reasons(field.fleet[slots[0]]))[:_BLOCKERS_SHOWN]
