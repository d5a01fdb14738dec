"""The devices that one request may use, how each would do alone, and why the others are out."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from app.capability.index import ENERGY, TIME
from app.capability.reasons import Reason, ReasonCode, grouped, mismatch
from app.errors import Invalid, pointer, suggestion
from app.fleet.device import Device, DeviceStatus
from app.fleet.snapshot import Fleet
from app.graph.ir import Array
from app.graph.names import canonical_operator
from app.planning.cost.fleet_costs import survey
from app.planning.cost.model import CostModel, MeasuredCost, capabilities_of
from app.planning.cost.workload import LAST_RESORT, Workload
from app.planning.evidence import FleetEvidence
from app.schemas.plan_options import PlanOptions, Preference

_REASONS_SHOWN = 50


class EligibleDevices:
    def __init__(self, workload: Workload, fleet: Fleet, options: PlanOptions, evidence: FleetEvidence) -> None:
        self.workload, self.fleet, self.options, self.evidence = workload, fleet, options, evidence
        self.survey = survey(workload, fleet, options.relaxed)
        self.measure = ENERGY if options.preference is Preference.LOW_POWER else TIME
        # Slots, in the order that breaks ties: as the caller listed them, or else as they were registered.
        self.selected = self._selected()
        self.usable = self.selected[self._fit_for_work()[self.selected]]
        self._pins = [(self._operations("pin", key), self._slot(name, "pin", key)) for key, name in options.pin.items()]
        self._exclusions = [
            (self._operations("exclude", key), {self._slot(name, "exclude", key) for name in names})
            for key, names in options.exclude.items()
        ]
        self.pinned_slots = sorted({slot for _, slot in self._pins})

    def _slot(self, name: str, *where: str | int) -> int:
        if self.fleet.find(name) is None:
            raise Invalid.at(pointer(*where), f"There is no device '{name}'.{self.fleet.nearest(name)}")
        return self.fleet.slots[name]

    def _operations(self, option: str, key: str) -> list[int]:
        """The operation with this name, or else all those of this operator."""
        workload, op = self.workload, canonical_operator(key)
        if key in workload.index:
            return [workload.index[key]]
        found = [at for at, operation in enumerate(workload.operations) if op in (operation.op, operation.definition)]
        if not found:
            hint = suggestion(key, [*workload.index, *(work.op for work in workload.works)][-2000:])
            raise Invalid.at(pointer(option, key), f"The graph has no operation or operator '{key}'.{hint}")
        return found

    def _known_wrong(self, name: str) -> Iterator[tuple[int, Reason]]:
        return self.evidence.known_wrong(name, self.workload)

    def _barred(self, slot: int) -> list[int]:
        """The operations that the caller keeps off this device."""
        kept_off = [at for operations, other in self._pins if other != slot for at in operations]
        return kept_off + [at for operations, others in self._exclusions if slot in others for at in operations]

    def _selected(self) -> Array:
        fleet, names = self.fleet, self.options.devices
        matches = fleet.matching(self.options.selector)
        if names is None:
            return np.flatnonzero(matches)
        slots = np.array([*dict.fromkeys(self._slot(name, "devices", at) for at, name in enumerate(names))], np.intp)
        return slots[matches[slots]]

    def _fit_for_work(self) -> Array:
        fleet, requires = self.fleet, self.options.requires
        fit = fleet.column("fit", lambda device: not any(_standing(device)))
        if requires:
            key = "requires", tuple((precision, tuple(flags)) for precision, flags in requires.items())
            fit = fit & fleet.column(key, lambda device: not any(self._missing_flags(device)))
        if self.options.require_worker:
            live = np.zeros(len(fit), np.bool_)
            live[[fleet.slots[name] for name in self.evidence.live if name in fleet.slots]] = True
            fit = fit & live
        return fit

    @cached_property
    def _measured(self) -> dict[str, MeasuredCost]:
        """A measured time replaces the estimate, and energy follows it in proportion."""
        found = {}
        for name, seen in self.evidence.measured.items():
            us, energy = self.survey.alone[self.fleet.slots[name], [TIME, ENERGY]].tolist()
            energy = energy * seen.us / us if 0 < us < LAST_RESORT > energy else LAST_RESORT
            found[name] = MeasuredCost(seen.us, energy, max(seen.us - us, 0.0))
        return found

    @cached_property
    def alone(self) -> Array:
        """[slot, TIME or ENERGY], infinite for a device that cannot run the whole graph."""
        memory = self.fleet.column(
            "memory", lambda x: (x.capabilities and x.capabilities.memory_bytes) or np.inf, np.float64
        )
        roomy = self.usable[memory[self.usable] >= self.workload.peak_bytes]
        alone = np.full_like(self.survey.alone, np.inf)
        for pinned in self.pinned_slots:
            roomy = roomy[roomy == pinned]
        alone[roomy] = self.survey.alone[roomy]
        for name, whole in self._measured.items():
            if np.isfinite(figures := alone[self.fleet.slots[name]]).all():
                figures[TIME], figures[ENERGY] = whole.us, whole.energy
        distrusted = [self.fleet.slots[name] for name in self.evidence.wrong if any(self._known_wrong(name))]
        alone[distrusted + [slot for _, slots in self._exclusions for slot in slots]] = np.inf
        return alone

    @cached_property
    def candidates(self) -> Array:
        """The slots that can run the whole graph, best first."""
        able = self.usable[np.isfinite(self.alone[self.usable, TIME])]
        return able[np.lexsort((self.alone[able, TIME], self.alone[able, self.measure]))]

    @cached_property
    def rejected(self) -> Array:
        return self.selected[np.isinf(self.alone[self.selected, TIME])]

    def problem(self, slots: list[int]) -> CostModel:
        barred = np.zeros((len(slots), len(self.workload.operations)), np.bool_)
        for at, slot in enumerate(slots):
            barred[at, self._barred(slot) + [index for index, _ in self._known_wrong(self.fleet[slot].name)]] = True
        devices = [self.fleet[slot] for slot in slots]
        return CostModel(self.workload, devices, self.options, self.evidence.live, barred, self._measured)

    def reasons(self, device: Device) -> list[Reason]:
        found = [*_standing(device), *self._missing_flags(device)]
        if self.options.require_worker and device.name not in self.evidence.live:
            detail = "It has no live worker. Start one with `muster worker`, or do not require one."
            found.append(Reason(code=ReasonCode.NO_WORKER, detail=detail))
        if device.capabilities is None:
            return found
        if (memory := device.capabilities.memory_bytes) and memory < (peak := self.workload.peak_bytes):
            found.append(mismatch(ReasonCode.MEMORY_EXCEEDED, "The whole graph", f"{peak} bytes", memory))
        by_request = Reason(code=ReasonCode.EXCLUDED, detail="The request pins it elsewhere, or excludes this device.")
        barred = sorted(set(self._barred(self.fleet.slots[device.name])))
        found += grouped((self.workload.operations[at].name, by_request) for at in barred)
        found += grouped((self.workload.operations[at].name, reason) for at, reason in self._known_wrong(device.name))
        return (found + grouped(self.refusals(device)))[:_REASONS_SHOWN]

    def refusals(self, device: Device) -> Iterator[tuple[str, Reason]]:
        """Each operation that the device refuses, with each reason."""
        workload, support, relaxed = self.workload, capabilities_of(device).support, self.options.relaxed
        refused = workload.forms(support, relaxed) == 0
        by_kind = {
            kind: workload.questions[kind].reasons(support, relaxed) for kind in np.flatnonzero(refused).tolist()
        }
        for at in np.flatnonzero(refused[workload.kind_of]).tolist():
            for reason in by_kind[workload.kind_of[at]]:
                yield workload.operations[at].name, reason

    def _missing_flags(self, device: Device) -> Iterator[Reason]:
        for precision, flags in self.options.requires.items() if device.capabilities else ():
            stated = capabilities_of(device).support.floating_point.of(precision)
            if not stated.supported:
                has = "none" if stated.supported is False else "not stated it"
                yield mismatch(ReasonCode.PRECISION_UNSUPPORTED, "The request", f"{precision} precision", has)
            elif missing := [flag for flag in flags if not stated.has(flag)]:
                has = ", ".join(stated.flags or ()) or "no flags stated"
                yield mismatch(ReasonCode.FLAG_MISSING, f"{precision.title()} precision", ", ".join(missing), has)


def _standing(device: Device) -> Iterator[Reason]:
    if device.capabilities is None:
        yield Reason(code=ReasonCode.NO_CAPABILITIES, detail="No capabilities have been uploaded for it.")
    if device.status is DeviceStatus.OFFLINE:
        yield Reason(code=ReasonCode.OFFLINE, detail="It is offline.")
    if device.quarantine is not None:
        yield Reason(code=ReasonCode.QUARANTINED, detail=f"It is quarantined: {device.quarantine}")
