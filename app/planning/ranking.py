"""The fleet's view of one model: every host with its best plan, or with what blocks it."""

import bisect
from collections import Counter
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from app.capability.reasons import Reason, grouped
from app.graph.ir import Array
from app.planning.cost.workload import MOST_KNOWN
from app.planning.eligible import EligibleDevices
from app.planning.place import PlanSearch
from app.planning.search import hosts
from app.schemas.plans import Evidence, HostPlan, Plan

_BLOCKERS_SHOWN = 5


class _Ranked(NamedTuple):
    """Sorts by the best plan's objective, then by its time, then by which host the fleet saw first."""

    objective: float
    us: float
    host_number: int
    plan: Plan


def rank_hosts(eligible: EligibleDevices, count: int) -> tuple[list[HostPlan], int]:
    """The best `count` hosts, and how many hosts there are. Hosts without a plan come last.

    The answer for one count starts with the answer for any smaller one, which is what keeps pages consistent.
    """
    with_figures = eligible.with_energy_figures
    ranked = _best_hosts(with_figures, count, under=MOST_KNOWN) if with_figures else []
    if len(ranked) < count:
        ranked += _best_hosts(eligible, count - len(ranked), leave_out={entry.host_number for entry in ranked})
    found = [_summary(entry.plan) for entry in ranked]
    host_of = eligible.fleet.hosts()[eligible.selected]
    every_host = np.unique(host_of)
    unranked = np.setdiff1d(every_host, [entry.host_number for entry in ranked])
    for number in unranked[: count - len(ranked)]:
        slots = eligible.selected[host_of == number]
        blockers = _blockers(eligible, slots)[:_BLOCKERS_SHOWN]
        host = eligible.fleet[slots[0]].host
        found.append(
            HostPlan(
                host=host, estimated_us=None, evidence=Evidence.NONE, energy_evidence=Evidence.NONE, blockers=blockers
            )
        )
    return found, len(every_host)


def _best_hosts(
    eligible: EligibleDevices, count: int, under: float = np.inf, leave_out: Container[int] = ()
) -> list[_Ranked]:
    """Stops at the first host whose floor shows that it can neither beat nor tie with the last one kept."""
    host_of = eligible.fleet.hosts()
    ranked: list[_Ranked] = []
    for host in hosts.by_floor(eligible):
        to_beat = ranked[count - 1].objective if len(ranked) >= count else under
        if host.floor >= to_beat:
            break
        number = int(host_of[host.slots[0]])
        if number in leave_out:
            continue
        search = PlanSearch(eligible)
        plan = search.on_host(host)
        selector = search.plan_selector
        if plan is not None and selector.bound < under:
            bisect.insort(ranked, _Ranked(selector.bound, selector.score[1], number, plan))
            del ranked[count:]
    return ranked


def _summary(plan: Plan) -> HostPlan:
    copied = {key: getattr(plan, key) for key in HostPlan.model_fields if key not in ("steps", "blockers")}
    return HostPlan(**copied, steps=len(plan.steps))


def _blockers(eligible: EligibleDevices, slots: Array) -> list[Reason]:
    """The reasons for the operations that no device of the host takes, or else those of its first device."""
    usable = slots[np.isin(slots, eligible.usable)][: hosts.MAX_DEVICES]
    refusals = [list(eligible.refusals(eligible.fleet[slot])) for slot in usable]
    refusers = Counter(operation for each in refusals for operation in dict(each))
    of_first = refusals[0] if refusals else []
    by_all = [(operation, reason) for operation, reason in of_first if refusers[operation] == len(usable)]
    return grouped(by_all) or eligible.reasons(eligible.fleet[slots[0]])
