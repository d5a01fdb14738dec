"""The devices that one request may use, how each would do alone, and why the others are out."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from app.capability.index import ENERGY, TIME
from app.capability.reasons import Reason, ReasonCode, grouped, mismatch
from app.capability.support import ComputeMode, Support
from app.errors import Invalid, pointer, suggestion
from app.fleet.device import Device, DeviceStatus
from app.fleet.snapshot import Fleet
from app.graph.ir import Array
from app.graph.names import canonical_operator
from app.graph.work import REFERENCE_WATTS
from app.planning.compiled import CompiledGraph
from app.planning.cost.fleet_costs import price_fleet
from app.planning.cost.model import CostModel, WholeCost, capabilities_of, energies_at, energies_in_proportion
from app.planning.cost.workload import LAST_RESORT, MOST_KNOWN, Workload
from app.planning.evidence import FleetEvidence, WholeTime
from app.results.cases import default_shape
from app.schemas.plan_options import PlanOptions, Preference
from app.schemas.plans import Evidence

_REASONS_SHOWN = 50
_NAMES_SEARCHED_FOR_HINT = 2000


class EligibleDevices:
    """Narrows the fleet in three stages, each an array of slots.

    `selected` devices match the request's `devices` and `selector`. Of those, the `usable` ones may be given work. Of
    those, the `candidates` can run the whole graph alone. Every other selected device is `rejected`.
    """

    def __init__(self, workload: Workload, fleet: Fleet, options: PlanOptions, evidence: FleetEvidence) -> None:
        self.workload = workload
        self.fleet = fleet
        self.options = options
        self.evidence = replace(evidence, is_hot=True) if options.preference is Preference.SUSTAINED_SPEED else evidence
        self.fleet_costs = price_fleet(workload, fleet, options.relaxed)
        # In the order that breaks ties: as the caller listed them, or else as they were registered.
        self.selected = self._select()
        self.usable = self.selected[self._usable_mask()[self.selected]]
        self._pins = [(self._operations("pin", key), self._slot(name, "pin", key)) for key, name in options.pin.items()]
        self._exclusions = [
            (self._operations("exclude", key), {self._slot(name, "exclude", key) for name in names})
            for key, names in options.exclude.items()
        ]
        self.pinned_slots = sorted({slot for _, slot in self._pins})
        self.asks_for_energy = options.preference is Preference.LOW_POWER
        if self.asks_for_energy and not self._may_have_energy[self.usable].any():
            # Where no energy is known, the quickest plan is the best guess.
            self.options = options.model_copy(update={"preference": Preference.FAST_SINGLE_ANSWER})
        # The column of `alone` that devices are compared by.
        self.metric = ENERGY if self.options.preference is Preference.LOW_POWER else TIME

    @cached_property
    def tried(self) -> dict[str, WholeTime]:
        """By device name: where the whole graph was measured or compiled. That outranks the device's rules."""
        devices = filter(None, map(self.fleet.find, [*self.evidence.measured, *self.evidence.compiled]))
        times = {x.name: self.evidence.whole_time(x, self.workload, self.options.relaxed) for x in devices}
        return {name: time for name, time in times.items() if time}

    @cached_property
    def whole_times(self) -> dict[str, WholeTime]:
        """By device name: the times that replace a document's estimate."""
        return self._burst_times | self._sustained_times() if self.evidence.is_hot else self._burst_times

    @cached_property
    def whole_costs(self) -> dict[str, WholeCost]:
        slots = self.slots_of(self.whole_times)
        costs = self._whole_graph[slots]
        default_us = costs[:, TIME] * [self.evidence.variant_gains.get(name, 1) for name in self.whole_times]
        excess_us = np.maximum(default_us - self.fleet_costs.alone[slots, TIME], 0)
        whole_costs = map(WholeCost, *costs.T.tolist(), default_us.tolist(), excess_us.tolist())
        return dict(zip(self.whole_times, whole_costs, strict=True))

    @cached_property
    def _burst_times(self) -> dict[str, WholeTime]:
        return {**self.evidence.fitted_times(self.workload, self.fleet, self._by_rules[:, TIME]), **self.tried}

    @cached_property
    def _burst_us(self) -> Array:
        return self._with_times(self._burst_times)

    def _with_times(self, times: Mapping[str, WholeTime]) -> Array:
        """By slot: these times, and the documents' for the other devices."""
        us = self._by_rules[:, TIME].copy()
        us[self.slots_of(times)] = [time.us for time in times.values()]
        return us

    def _sustained_times(self) -> dict[str, WholeTime]:
        """For the devices of which that is known, from this model or from others."""
        times = {}
        for name, (slowdown, error) in self.evidence.fitted_slowdowns(self.fleet, self._burst_us).items():
            # Unless it was measured, a time for open sizes is none.
            if name in self._burst_times or not (self.workload.dynamic_inputs or self.workload.is_stand_in):
                burst = self._burst_times.get(name) or self._time_by_document(name)
                times[name] = burst.once_hot(slowdown, Evidence.FITTED, error)
        for name, us in self.evidence.sustained_us.items():
            if measured := self.tried.get(name):
                times[name] = measured.once_hot(us / measured.us, Evidence.MEASURED)
        return times

    def _time_by_document(self, name: str) -> WholeTime:
        us = float(self._by_rules[self.fleet.slots[name], TIME])
        evidence = evidence_of_document(self.fleet.get(name))
        return WholeTime(us, *self.evidence.errors[evidence].around(us), evidence)

    @cached_property
    def _metered(self) -> dict[str, float]:
        """By device name: the energy that a meter counted for this model."""
        return {name: uj / REFERENCE_WATTS for name, uj in self.evidence.energies_uj.items() if name in self.tried}

    @cached_property
    def _powers(self) -> Array:
        """By slot: what meters have shown for this model or others, as a ratio to the reference CPU's. Else NaN."""
        powers = self.evidence.fitted_watts(self.fleet, self._burst_us) / REFERENCE_WATTS
        slots = self.slots_of(self._metered)
        powers[slots] = list(self._metered.values()) / self._burst_us[slots]
        return powers

    @cached_property
    def _assumes_power(self) -> Array:
        """By slot: whether its energy is only the reference CPU's power for its time."""
        column = self.fleet.column("assumes power", lambda x: bool(x.capabilities and x.capabilities.assumes_power))
        return column & np.isnan(self._powers)

    @cached_property
    def has_energy(self) -> Array:
        """By slot: whether the whole graph's energy there is known."""
        return (self.alone[:, ENERGY] < MOST_KNOWN) & ~self._assumes_power

    @property
    def _may_have_energy(self) -> Array:
        """By slot: whether its energy is known for the whole graph, or could be for one step of a split."""
        return self.has_energy | (self.takes_steps & ~self._assumes_power)

    def energy_evidence(self, name: str) -> Evidence:
        """What the device's energy rests on, if it has any."""
        slot = self.fleet.slots[name]
        if name in self._metered:
            return Evidence.MEASURED
        if not np.isnan(self._powers[slot]):
            return Evidence.FITTED
        return Evidence.NONE if self._assumes_power[slot] else Evidence.RATIOS

    @cached_property
    def _whole_graph(self) -> Array:
        """As `alone`, before the request rules any device out. Energy is that of a burst, whatever the preference."""
        energies = self._by_rules[:, ENERGY].copy()
        timed = self.slots_of(self._burst_times)
        energies[timed] = energies_in_proportion(self._burst_us[timed], *self.fleet_costs.alone[timed].T)
        metered = ~np.isnan(self._powers)
        energies[metered] = energies_at(self._burst_us[metered], self._powers[metered])
        us = self._with_times(self.whole_times) if self.evidence.is_hot else self._burst_us
        return np.stack([us, energies], 1)

    @cached_property
    def compiled(self) -> dict[str, CompiledGraph]:
        """By device name. The compiler's verdict replaces the device's rules."""
        results = self.evidence.compiled
        return {name: CompiledGraph(results[name], self.workload) for name in results if self.fleet.find(name)}

    @cached_property
    def _by_rules(self) -> Array:
        """As `alone`, from the devices' documents only."""
        costs = self.fleet_costs.alone + self._surcharge
        costs[self.left_to_runtime] = LAST_RESORT + self._surcharge
        for at, needed_bytes in enumerate(self.workload.footprint):
            limits = self.fleet.column(("memory", at), partial(_memory_limit, at), np.float64)
            costs[limits < needed_bytes] = np.inf
        costs[self.slots_of(self.compiled)] = np.inf
        return costs

    @cached_property
    def alone(self) -> Array:
        """[slot, TIME or ENERGY] for the whole graph on that device. Infinite if it cannot or may not run it all."""
        costs = self._whole_graph
        allowed = self.usable
        for pinned in self.pinned_slots:
            allowed = allowed[allowed == pinned]
        alone = np.full_like(costs, np.inf)
        alone[allowed] = costs[allowed]
        wrong = self.slots_of(name for name in self.evidence.wrong if any(self._known_wrong(name)))
        excluded = [slot for _, slots in self._exclusions for slot in slots]
        alone[wrong + excluded] = np.inf
        return alone

    @cached_property
    def _surcharge(self) -> float:
        """An estimate for open sizes is too low by an unknown factor, so it must not beat a measurement."""
        operands = self.workload.graph.operands
        shapes = (default_shape(operands[name]) for name in self.workload.dynamic_inputs)
        # A batch that a request leaves open is 1, for the measurement too. A stand-in's request has other sizes.
        is_guess = any(self.workload.is_stand_in or shape is None or None in shape for shape in shapes)
        return LAST_RESORT if self.tried and is_guess else 0.0

    @cached_property
    def takes_file(self) -> Array:
        """By slot: whether the device's runtime takes the model's own file."""
        file_format = self.workload.format
        return self._support_column(("takes", file_format), lambda support: file_format in support.formats)

    @cached_property
    def left_to_runtime(self) -> Array:
        """By slot: whether the device is assumed to run the whole file, although its rules refuse some of it."""
        is_left = cache(partial(self.workload.is_left_to_runtime, relaxed=self.options.relaxed))
        found = self.takes_file & np.isinf(self.fleet_costs.alone[:, TIME])
        found[self.slots_of(self.compiled)] = False
        for slot in np.flatnonzero(found):
            found[slot] = is_left(capabilities_of(self.fleet[slot]).support)
        return found

    @cached_property
    def takes_steps(self) -> Array:
        """By slot: whether a search is free to give the device any part of the graph."""
        found = self._support_column("takes steps", lambda support: not support.whole_models_only).copy()
        found[self.slots_of(self.compiled)] = False
        return found

    @cached_property
    def candidates(self) -> Array:
        """Best first."""
        able = self.usable[np.isfinite(self.alone[self.usable, TIME])]
        keys = [self.alone[able, TIME], self.alone[able, self.metric]]
        return able[np.lexsort([*keys, ~self.has_energy[able]] if self.metric == ENERGY else keys)]

    @cached_property
    def with_energy_figures(self) -> "EligibleDevices | None":
        """Under LOW_POWER, the same without the devices whose power is only assumed. None if that narrows nothing.

        A plan on these whose energy is known beats every other, so they are searched first.
        """
        if self.metric != ENERGY:
            return None
        usable = self.usable[~self._assumes_power[self.usable]]
        if len(usable) in (0, len(self.usable)):
            return None
        candidates = self.candidates[~self._assumes_power[self.candidates]]
        narrowed = copy.copy(self)
        narrowed.usable, narrowed.candidates = usable, candidates
        return narrowed

    @cached_property
    def floors(self) -> Array:
        """As `FleetCosts.floors`, for the request's metric, and with what meters have shown."""
        floors: Array = self.fleet_costs.floors[self.metric]
        if self.metric == ENERGY and len(metered := np.flatnonzero(~np.isnan(self._powers))):
            floors = floors.copy()
            floors[metered] = energies_at(self.fleet_costs.floors[TIME][metered], self._powers[metered, None])
        return floors

    @cached_property
    def rejected(self) -> Array:
        return self.selected[np.isinf(self.alone[self.selected, TIME])]

    def slots_of(self, names: Iterable[str]) -> list[int]:
        """Skips names that are not in this fleet, which may be only a part of the one that the evidence is about."""
        return [self.fleet.slots[name] for name in names if name in self.fleet.slots]

    def cost_model(self, slots: list[int], known_times_us: Mapping[str, Array] | None = None) -> CostModel:
        """The costs on these devices, with the request's pins and exclusions and the evidence applied."""
        devices = [self.fleet[slot] for slot in slots]
        forbidden = np.zeros((len(slots), len(self.workload.operations)), np.bool_)
        for at, slot in enumerate(slots):
            wrong = [operation for operation, _ in self._known_wrong(devices[at].name)]
            forbidden[at, self._excluded_operations(slot) + wrong] = True
        return CostModel(
            self.workload,
            devices,
            self.options,
            live=self.evidence.live,
            forbidden=forbidden,
            whole_costs=self.whole_costs,
            known_times_us=known_times_us,
            left_to_runtime=[device.name for device in devices if self.left_to_runtime[self.fleet.slots[device.name]]],
            surcharge=self._surcharge,
            powers=self._powers[slots],
        )

    def reasons(self, device: Device) -> list[Reason]:
        """Why the device cannot run the whole graph."""
        found = [*_unavailable(device), *self._missing_flags(device)]
        if self.options.require_worker and device.name not in self.evidence.live:
            detail = "It has no live worker, and the request requires one."
            found.append(Reason(code=ReasonCode.NO_WORKER, detail=detail))
        if device.capabilities is None:
            return found
        found += self.reasons_against_model(device)
        if self.evidence.refusal(device, self.workload) and device.name not in self.compiled:
            return found
        operations = self.workload.operations
        by_request = Reason(code=ReasonCode.EXCLUDED, detail="The request pins it elsewhere, or excludes this device.")
        excluded = sorted(set(self._excluded_operations(self.fleet.slots[device.name])))
        found += grouped((operations[at].name, by_request) for at in excluded)
        found += grouped((operations[at].name, reason) for at, reason in self._known_wrong(device.name))
        found += grouped(self.refusals(device))
        return found[:_REASONS_SHOWN]

    def reasons_against_model(self, device: Device) -> list[Reason]:
        """Those that hold for the model as a whole, and for no operation in particular."""
        if refusal := self.evidence.refusal(device, self.workload):
            return [refusal]
        if device.name in self.tried or device.name in self.compiled:
            return []
        return capabilities_of(device).memory.shortfalls(self.workload.footprint)

    def refusals(self, device: Device) -> Iterator[tuple[str, Reason]]:
        """The name of each operation that the device's compiler or document refuses, with each reason."""
        if compiled := self.compiled.get(device.name):
            yield from compiled.refusals()
            return
        if device.name in self.tried or self.left_to_runtime[self.fleet.slots[device.name]]:
            return
        workload = self.workload
        support = capabilities_of(device).support
        relaxed = self.options.relaxed
        refused = workload.modes(support, relaxed) == ComputeMode.REFUSED
        by_kind = {
            kind: workload.support_checks[kind].reasons(support, relaxed) for kind in np.flatnonzero(refused).tolist()
        }
        for at in np.flatnonzero(refused[workload.kind_of]).tolist():
            for reason in by_kind[workload.kind_of[at]]:
                yield workload.operations[at].name, reason

    def _select(self) -> Array:
        names = self.options.devices
        matches = self.fleet.matching(self.options.selector)
        if names is None:
            return np.flatnonzero(matches)
        listed = dict.fromkeys(self._slot(name, "devices", at) for at, name in enumerate(names))
        slots = np.array(list(listed), np.intp)
        return slots[matches[slots]]

    def _usable_mask(self) -> Array:
        takes_model: Array = self.takes_steps | self.takes_file
        takes_model[self.slots_of([*self.tried, *self.compiled])] = True
        takes_model[self.slots_of(self.evidence.ruled_out)] = False
        usable = takes_model & self.fleet.column("available", lambda device: not any(_unavailable(device)))
        if self.options.requires:
            key = "requires", tuple((precision, tuple(flags)) for precision, flags in self.options.requires.items())
            usable = usable & self.fleet.column(key, lambda device: not any(self._missing_flags(device)))
        if self.options.require_worker:
            live = np.zeros(len(usable), np.bool_)
            live[self.slots_of(self.evidence.live)] = True
            usable = usable & live
        return usable

    def _support_column(self, key: Hashable, test: Callable[[Support], bool]) -> Array:
        return self.fleet.column(key, lambda device: bool(device.capabilities and test(device.capabilities.support)))

    def _slot(self, name: str, *where: str | int) -> int:
        """`where` is the path in the request that names the device."""
        if self.fleet.find(name) is None:
            raise Invalid.at(pointer(*where), f"There is no device '{name}'.{self.fleet.nearest(name)}")
        return self.fleet.slots[name]

    def _operations(self, option: str, key: str) -> list[int]:
        """The operation with this name, or else all those of this operator."""
        workload = self.workload
        if key in workload.index:
            return [workload.index[key]]
        op = canonical_operator(key)
        found = [at for at, operation in enumerate(workload.operations) if op in (operation.op, operation.definition)]
        if not found:
            names = [*workload.index, *(work.op for work in workload.works)]
            hint = suggestion(key, names[-_NAMES_SEARCHED_FOR_HINT:])
            raise Invalid.at(pointer(option, key), f"The graph has no operation or operator '{key}'.{hint}")
        return found

    def _known_wrong(self, name: str) -> Iterator[tuple[int, Reason]]:
        return self.evidence.known_wrong(name, self.workload)

    def _excluded_operations(self, slot: int) -> list[int]:
        """The operations that the request keeps off this device."""
        pinned_elsewhere = [at for operations, pinned in self._pins if pinned != slot for at in operations]
        excluded = [at for operations, slots in self._exclusions if slot in slots for at in operations]
        return pinned_elsewhere + excluded

    def _missing_flags(self, device: Device) -> Iterator[Reason]:
        if device.capabilities is None:
            return
        for precision, flags in self.options.requires.items():
            stated = device.capabilities.support.floating_point.of(precision)
            if not stated.supported:
                has = "none" if stated.supported is False else "not stated it"
                yield mismatch(ReasonCode.PRECISION_UNSUPPORTED, "The request", f"{precision} precision", has)
            elif missing := [flag for flag in flags if not stated.has(flag)]:
                has = ", ".join(stated.flags or ()) or "no flags stated"
                yield mismatch(ReasonCode.FLAG_MISSING, f"{precision.title()} precision", ", ".join(missing), has)


def _memory_limit(at: int, device: Device) -> float:
    return device.capabilities.memory[at] if device.capabilities else np.inf


def evidence_of_document(device: Device) -> Evidence:
    return Evidence.TIMINGS if capabilities_of(device).timings else Evidence.RATIOS


def _unavailable(device: Device) -> Iterator[Reason]:
    """Why the device takes no work at all, whatever the request."""
    if device.capabilities is None:
        yield Reason(code=ReasonCode.NO_CAPABILITIES, detail="No capabilities have been uploaded for it.")
    if device.status is DeviceStatus.OFFLINE:
        detail = "It is offline. It counts again once it is back, or after `muster devices status`."
        yield Reason(code=ReasonCode.OFFLINE, detail=detail)
    if device.quarantine is not None:
        yield Reason(code=ReasonCode.QUARANTINED, detail=f"It is quarantined: {device.quarantine}")
