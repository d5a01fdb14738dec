"""Chooses a plan for a workload from a whole fleet."""

from collections.abc import Iterable

import numpy as np

from app.base.units import counted, duration
from app.capability.index import ENERGY, TIME
from app.errors import NoDevice
from app.fleet.device import Device, can_measure
from app.fleet.snapshot import Fleet
from app.graph.ir import Array
from app.planning import report
from app.planning.cost.model import capabilities_of, single_step
from app.planning.cost.workload import LAST_RESORT, MOST_KNOWN, Workload
from app.planning.eligible import EligibleDevices
from app.planning.evidence import FleetEvidence
from app.planning.learning.next_measurement import next_measurement
from app.planning.search import compiled_splits, hosts
from app.planning.search.plan_selector import PlanSelector
from app.planning.strategies.nnapi import default_cpus
from app.planning.strategies.spec import Propose
from app.planning.strategies.table import STRATEGIES
from app.schemas.plan_options import Partitioning, PlanOptions, Preference
from app.schemas.plans import Decision, Evidence, Plan

# Operations times hosts that one request may search.
_EFFORT = 1000
_MAX_HOSTS = 16
_MAX_HOSTS_WITHOUT_PLAN = 64
# Devices whose figures are within this factor count as equally fast.
_EQUAL_WITHIN = 1.1


def place(workload: Workload, fleet: Fleet, options: PlanOptions, evidence: FleetEvidence | None = None) -> Decision:
    """The best plan, the devices that could run the graph alone, and why the others cannot. Raises NoDevice."""
    eligible = EligibleDevices(workload, fleet, options, evidence or FleetEvidence())
    plan, objection = _best_plan(eligible)
    if plan is None:
        raise _missed_deadline(eligible) or _no_device(eligible, objection)
    candidates = report.candidates(eligible)
    has_graph = not workload.graph.is_outline
    unable = {x.device for x in candidates if not can_measure(fleet.get(x.device).formats, workload.format, has_graph)}
    return Decision(
        **dict(plan) | {"notes": [*plan.notes, *report.notes_on_rivals(eligible, plan)]},
        memory=report.memory_need(workload),
        candidates=candidates,
        candidates_total=len(eligible.candidates),
        rejected=report.rejections(eligible),
        rejected_total=len(eligible.rejected),
        next_measurement=next_measurement(plan, candidates, options.preference, unable),
    )


def place_with_narrow_search(workload: Workload, fleet: Fleet, options: PlanOptions) -> Plan:
    """For a pass over many models: a narrower search, and only the plan. Raises NoDevice."""
    eligible = EligibleDevices(workload, fleet, options, FleetEvidence())
    plan, objection = _best_plan(eligible, is_hurried=True)
    if plan is None:
        raise _no_device(eligible, objection)
    return plan


def _best_plan(eligible: EligibleDevices, is_hurried: bool = False) -> tuple[Plan | None, str | None]:
    """Returns it, and why the last plan that was turned down could not be used."""
    if eligible.with_energy_figures:
        search = PlanSearch(eligible.with_energy_figures, is_hurried)
        plan = search.on_fleet()
        if plan and search.plan_selector.bound < MOST_KNOWN:
            return plan, None
    search = PlanSearch(eligible, is_hurried)
    return search.on_fleet(), search.plan_selector.objection


class PlanSearch:
    """One search with the request's strategy, over the whole fleet or over one host."""

    def __init__(self, eligible: EligibleDevices, is_hurried: bool = False) -> None:
        self._eligible = eligible
        self.plan_selector = PlanSelector(eligible.options, is_hurried)
        strategy = STRATEGIES[eligible.options.strategy]
        # A graph without operations has nothing to split, whatever the strategy.
        has_operations = bool(eligible.workload.operations)
        self._propose = strategy.propose if has_operations else None
        self._follows_rule = strategy.follows_rule and has_operations
        # Unless a rule is followed, the best device alone is considered first, and only splits are left to search.
        self._splits_only = not self._follows_rule

    def on_fleet(self) -> Plan | None:
        return self._run(self._eligible.usable, hosts.by_floor(self._eligible, splits_only=self._splits_only))

    def on_host(self, host: hosts.Host) -> Plan | None:
        return self._run(host.slots, [host])

    def _run(self, slots: Array, by_floor: Iterable[hosts.Host]) -> Plan | None:
        eligible = self._eligible
        candidates = eligible.candidates[np.isin(eligible.candidates, slots)]
        mode = eligible.options.partitioning
        if mode is Partitioning.NONE:
            return self._on_cpu(candidates, "Partitioning is off, so the whole graph is on a CPU.")
        plan = self._by_strategy(slots, candidates, by_floor)
        if plan is None and mode is Partitioning.WITH_FALLBACK and (objection := self.plan_selector.objection):
            plan = self._on_cpu(candidates, f"The whole graph falls back to a CPU, as {objection}.")
            self.plan_selector.objection = objection
        return plan

    def _on_cpu(self, candidates: Array, note: str) -> Plan | None:
        eligible = self._eligible
        cpus = candidates[default_cpus([eligible.fleet[slot] for slot in candidates])]
        if not len(cpus):
            self.plan_selector.objection = "partitioning is off, and no device of type CPU can run the whole graph"
        _consider_alone(eligible, cpus, self.plan_selector)
        if self.plan_selector.best is None:
            return None
        plan = report.plan(eligible, *self.plan_selector.best, "rule")
        return plan.model_copy(update={"notes": [note, *plan.notes]})

    def _by_strategy(self, slots: Array, candidates: Array, by_floor: Iterable[hosts.Host]) -> Plan | None:
        eligible = self._eligible
        if self._follows_rule:
            _consider_alone(eligible, _outside_rules(eligible, candidates), self.plan_selector)
            self._search_measured_hosts(candidates)
        else:
            _consider_alone(eligible, candidates, self.plan_selector)
        if self._propose is not None:
            compiled_splits.propose(eligible, slots, self.plan_selector)
        proven = self._propose is None or self._search(self._propose, by_floor)
        best = self.plan_selector.best
        if best is None:
            return None
        costs, priced = best
        if self._follows_rule:
            return report.plan(eligible, costs, priced, "rule")
        if priced.step_count == 1:
            less_loaded = _less_loaded(eligible, costs.devices[priced.steps[0].device], candidates)
            if less_loaded is not None:
                stand_in = PlanSelector(eligible.options)
                _consider_alone(eligible, np.array([less_loaded]), stand_in)
                assert stand_in.best is not None
                costs, priced = stand_in.best
        return report.plan(eligible, costs, priced, "exact" if proven and not eligible.whole_costs else "bounded")

    def _search(self, propose: Propose, by_floor: Iterable[hosts.Host]) -> bool:
        """Returns whether the best plan so far is proven to be the best."""
        eligible = self._eligible
        if not (eligible.options.across_hosts and len(eligible.usable)):
            return self._search_hosts(propose, by_floor)
        proven = self._search_devices(propose, eligible.usable)
        if not proven and not self._follows_rule:
            # That search may have kept only a few of the fleet's devices, and missed a good plan within one host.
            self._search_hosts(propose, by_floor)
        return proven

    def _search_measured_hosts(self, candidates: Array) -> None:
        """These come first, since hosts with hopeful estimates could use up the effort before their turn."""
        eligible = self._eligible
        if self._propose is None or eligible.options.across_hosts:
            return
        host_of = eligible.fleet.hosts()
        measured = candidates[np.isin(candidates, eligible.slots_of(eligible.whole_costs))]
        first_of_host = np.sort(np.unique(host_of[measured], return_index=True)[1])
        for slot in measured[first_of_host[:_MAX_HOSTS]]:
            if eligible.alone[slot, eligible.metric] < self.plan_selector.bound:
                self._search_devices(self._propose, eligible.usable[host_of[eligible.usable] == host_of[slot]])

    def _search_hosts(self, propose: Propose, by_floor: Iterable[hosts.Host]) -> bool:
        max_hosts = min(max(_EFFORT // len(self._eligible.workload.operations), 1), _MAX_HOSTS)
        searched = 0
        proven = True
        for floor, slots in by_floor:
            if floor >= self.plan_selector.bound:
                break
            if self._eligible.takes_steps[slots].sum() < (2 if self._splits_only else 1):
                continue
            if searched >= (max_hosts if self.plan_selector.best else _MAX_HOSTS_WITHOUT_PLAN):
                return False
            searched += 1
            proven &= self._search_devices(propose, slots)
        return proven

    def _search_devices(self, propose: Propose, slots: Array) -> bool:
        slots = slots[self._eligible.takes_steps[slots]]
        if not len(slots):
            return True
        if hosts.floor_of(self._eligible, slots, splits_only=self._splits_only) >= self.plan_selector.bound:
            return True
        return propose(self._eligible, slots, self.plan_selector)


def _outside_rules(eligible: EligibleDevices, candidates: Array) -> Array:
    """The candidates that a rule which places single operations would never choose."""
    only_measured = eligible.fleet_costs.alone[candidates, TIME] >= LAST_RESORT
    only_measured &= np.isin(candidates, eligible.slots_of(eligible.whole_costs))
    return candidates[only_measured | eligible.left_to_runtime[candidates] | ~eligible.takes_steps[candidates]]


def _within_deadline(eligible: EligibleDevices, slots: Array) -> Array:
    deadline = eligible.options.deadline_us
    return slots if deadline is None else slots[eligible.alone[slots, TIME] <= deadline]


def _consider_alone(eligible: EligibleDevices, candidates: Array, plan_selector: PlanSelector) -> None:
    """Offers the first candidate that meets the deadline, or else the first, so that the objection is recorded."""
    if len(candidates):
        in_time = _within_deadline(eligible, candidates)
        slot = in_time[0] if len(in_time) else candidates[0]
        plan_selector.consider(eligible.cost_model([slot]), single_step(eligible.workload))


def _less_loaded(eligible: EligibleDevices, best: Device, candidates: Array) -> int | None:
    """The slot of the least loaded live device that is as good as `best`, if it has fewer runs than `best` has."""
    fleet = eligible.fleet
    loads = eligible.evidence.live
    if not loads.get(best.name):
        return None
    costs = eligible.alone[fleet.slots[best.name]]
    metric = eligible.metric if costs[eligible.metric] < MOST_KNOWN else TIME

    def is_as_good(slot: int) -> bool:
        return _are_twins(eligible, best, fleet[slot]) or bool(
            eligible.alone[slot, metric] <= costs[metric] * _EQUAL_WITHIN
        )

    live = candidates[np.isin(candidates, eligible.slots_of(loads))]
    equals = filter(is_as_good, _within_deadline(eligible, live))
    idlest = min(equals, key=lambda slot: loads[fleet[slot].name], default=None)
    return idlest if idlest is not None and loads[fleet[idlest].name] < loads[best.name] else None


def _are_twins(eligible: EligibleDevices, one: Device, other: Device) -> bool:
    """Devices of one product and driver count as equal, since any difference in their figures is noise.

    That does not hold for what a meter or a sustained run showed, which depends on the supply and the cooling.
    """
    same_driver = capabilities_of(one).driver_version == capabilities_of(other).driver_version
    if not (one.product and one.product == other.product and same_driver):
        return False
    names = [one.name, other.name]
    if eligible.metric == ENERGY:
        one_has, other_has = eligible.has_energy[eligible.slots_of(names)]
        return one_has == other_has and not {Evidence.MEASURED, Evidence.FITTED} & {
            *map(eligible.energy_evidence, names)
        }
    return not any(eligible.whole_times[name].is_sustained for name in names if name in eligible.whole_times)


def _missed_deadline(eligible: EligibleDevices) -> NoDevice | None:
    """Names the quickest plan. None if the deadline is not what stands in the way."""
    deadline_us = eligible.options.deadline_us
    if deadline_us is None:
        return None
    options = eligible.options.model_copy(update={"deadline_us": None, "preference": Preference.FAST_SINGLE_ANSWER})
    best = PlanSearch(EligibleDevices(eligible.workload, eligible.fleet, options, eligible.evidence)).on_fleet()
    if best is None:
        return None
    where = " + ".join(best.shares)
    if best.estimated_us is None:
        known = f"Nothing is known of its time on {where}, so measure it with `muster bench`"
    else:
        known = f"The best is {duration(best.estimated_us)} ({best.source}), on {where}"
    refusal = _no_device(eligible, f"no plan was found that ends within {duration(deadline_us)}. {known}")
    refusal.extra["bestUs"] = best.estimated_us
    return refusal


def _no_device(eligible: EligibleDevices, objection: str | None) -> NoDevice:
    rejected = report.rejections(eligible)
    if not len(eligible.selected):
        detail = "No device matches the request. Register one with `muster upload`, or widen `devices` and `selector`."
    elif objection:
        detail = f"No feasible plan: {objection}."
    else:
        first = f" {rejected[0].device}: {rejected[0].reasons[0].detail}" if rejected else ""
        detail = f"No feasible plan on the {counted(len(eligible.selected), 'device')} considered.{first}"
    listed = [rejection.model_dump(mode="json") for rejection in rejected]
    memory = report.memory_need(eligible.workload)
    if len(eligible.selected):
        detail += f" {memory.describe()}"
    return NoDevice(detail, rejected=listed, rejectedTotal=len(eligible.rejected), memory=memory.model_dump())
