"""Plans a changed request, and words the outcome if it is better than the present one."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from app.base.units import duration, energy
from app.capability.index import ENERGY, TIME, row_of
from app.capability.reasons import Reason
from app.errors import Invalid, NoDevice
from app.fleet.device import Device
from app.fleet.snapshot import Fleet
from app.graph.types import OperandType
from app.planning.cost.workload import LAST_RESORT, Workload
from app.planning.eligible import EligibleDevices
from app.planning.evidence import FleetEvidence
from app.planning.place import place
from app.planning.search import hosts
from app.schemas.plans import Advice, Evidence, Plan

OPERATIONS_LISTED = 100
_HOSTS_TRIED = 3
_INT8 = OperandType.TENSOR_QUANT8_ASYMM_SIGNED
# Advice is given only if the new time or energy is at most this share of the old.
_WORTH_SAYING = 0.98


class Trial:
    def __init__(self, eligible: EligibleDevices, plan: Plan | None) -> None:
        self.eligible = eligible
        self.workload = eligible.workload
        self.plan = plan

    def replan(
        self,
        workload: Workload | None = None,
        evidence: FleetEvidence | None = None,
        devices: list[Device] | None = None,
        **changed_options: Any,
    ) -> Plan | None:
        """A changed workload loses what was measured or compiled, unless `evidence` says what still holds."""
        eligible = self.eligible
        if evidence is None:
            evidence = eligible.evidence.without_measurements() if workload else eligible.evidence
        workload = workload or self.workload
        fleet = eligible.fleet
        if devices is not None:
            fleet = Fleet.of(*devices)
            workload = workload.detached()
            changed_options |= {"devices": None, "selector": None}
        try:
            return place(workload, fleet, eligible.options.model_copy(update=changed_options), evidence)
        except (NoDevice, Invalid):
            return None

    def if_better(
        self, kind: str, edit: str, new: Plan | None, old: Plan | None = None, **more: Any
    ) -> Iterator[Advice]:
        """Better than `old`, or else than the present plan."""
        old = old or self.plan
        if new is None:
            return
        by_energy = self.eligible.metric == ENERGY and any(x and x.energy_uj is not None for x in (new, old))
        if not (_saves_energy(new, old) if by_energy else _is_better(new, old)):
            return
        before = old.estimated_us if old else None
        after = new.estimated_us
        instead = "" if before is None else f", instead of {duration(before)}"
        saved = None if before is None or after is None else round(before - after, 3)
        detail = f"{edit}: {_outcome(new)}{instead}."
        if by_energy:
            detail += f" {_energy_outcome(new, old)}."
        figures = {"estimated_us": after, "saved_us": saved, "energy_uj": new.energy_uj, "evidence": new.evidence}
        yield Advice(kind=kind, detail=detail, **figures, **more)

    @cached_property
    def promising_devices(self) -> list[Device]:
        """The devices on the plan's hosts, and on the hosts of the fastest devices that cannot run the whole graph."""
        eligible = self.eligible
        leaders = self._fastest_held_back() + eligible.slots_of(self.plan.shares if self.plan else ())
        host_of = eligible.fleet.hosts()
        slots = set(leaders)
        for number in set(host_of[leaders].tolist()):
            slots.update(hosts.shortlist(eligible, eligible.usable[host_of[eligible.usable] == number]))
        return [eligible.fleet[slot] for slot in sorted(slots)]

    @cached_property
    def refused(self) -> dict[str, dict[str, list[Reason]]]:
        """By promising device and then by operation, the reasons against it."""
        found: dict[str, dict[str, list[Reason]]] = defaultdict(lambda: defaultdict(list))
        for device in self.promising_devices:
            for name, reason in self.eligible.refusals(device):
                if name in self.workload.index:
                    found[device.name][name].append(reason)
        return found

    def _fastest_held_back(self) -> list[int]:
        """Those that cannot run it alone, or have no figure for it: compiled NPUs, and others by their best ratio."""
        eligible = self.eligible
        compiled = eligible.selected[np.isin(eligible.selected, eligible.slots_of(eligible.compiled))]
        compiled = compiled[np.isinf(eligible.alone[compiled, TIME])]
        held_back = eligible.usable[eligible.alone[eligible.usable, TIME] >= LAST_RESORT]
        typed = (work for work in self.workload.works if work.type is not None)
        heaviest = max(typed, key=lambda work: work.flops, default=None)
        rows = [row_of(heaviest.type if heaviest else None, eligible.options.relaxed), row_of(_INT8, relaxed=False)]

        def ratio(device: Device) -> float:
            return device.capabilities.performance[rows, TIME].min() if device.capabilities else np.inf

        ratios = eligible.fleet.column(("ratio", *rows), ratio, np.float64)
        fastest = held_back[np.argsort(ratios[held_back], kind="stable")]
        return compiled[:_HOSTS_TRIED].tolist() + fastest[:_HOSTS_TRIED].tolist()


def _outcome(plan: Plan) -> str:
    where = " + ".join(plan.shares)
    if plan.estimated_us is None:
        return f"it {'runs' if plan.checked else 'may run'} on {where}"
    how = "a measured" if plan.evidence is Evidence.MEASURED else "an estimated"
    return f"{how} {duration(plan.estimated_us)} on {where}"


def _energy_outcome(new: Plan, old: Plan | None) -> str:
    how = "a measured" if new.energy_evidence is Evidence.MEASURED else "an estimated"
    instead = f", instead of {energy(old.energy_uj)}" if old and old.energy_uj is not None else ""
    return f"It uses {how} {energy(new.energy_uj or 0)}{instead}"


def _saves_energy(new: Plan, old: Plan | None) -> bool:
    """A known energy beats an unknown one."""
    if new.energy_uj is None:
        return False
    return old is None or old.energy_uj is None or new.energy_uj <= old.energy_uj * _WORTH_SAYING


def _is_better(new: Plan, old: Plan | None) -> bool:
    """Any plan beats none, and a plan with an estimate beats one without."""
    if old is None:
        return True
    if new.estimated_us is None:
        return old.estimated_us is None and len(new.steps) < len(old.steps)
    return old.estimated_us is None or new.estimated_us <= old.estimated_us * _WORTH_SAYING
