"""What has been observed about the fleet, as opposed to what its capability documents state."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from app.capability.reasons import Reason, ReasonCode
from app.fleet.device import Device
from app.fleet.snapshot import Fleet
from app.graph.ir import Array
from app.planning.compiled import compiled_range_us, is_taken_whole
from app.planning.cost.workload import LAST_RESORT, Workload
from app.planning.learning.history import USUAL_ERRORS, ErrorRange, History
from app.results.variants import DEFAULTS, KeyedVariant
from app.schemas.measurements import Result
from app.schemas.plans import Evidence

# The slot of a device that is not in the fleet. It indexes an entry that is put after the last.
_ABSENT = -1


class WholeTime(NamedTuple):
    """The time of a whole graph on one device, and where the real one is likely to fall."""

    us: float
    low_us: float
    high_us: float
    evidence: Evidence = Evidence.MEASURED
    is_sustained: bool = False

    def once_hot(self, slowdown: float, evidence: Evidence, error: float = 1) -> "WholeTime":
        low_us, high_us = self.low_us * slowdown / error, self.high_us * slowdown * error
        return WholeTime(self.us * slowdown, low_us, high_us, evidence, is_sustained=True)


class KnownWrong(NamedTuple):
    """A device gave wrong results for an operator, or for the whole graph if `op` is None."""

    op: str | None
    detail: str


@dataclass(frozen=True)
class FleetEvidence:
    """Observations that bear on one graph. Every mapping is by device name."""

    # The devices with a live worker, and how many unfinished runs each has.
    live: Mapping[str, int] = field(default_factory=dict)
    measured: Mapping[str, WholeTime] = field(default_factory=dict)
    # Of some of those that were measured: what a meter counted for one inference, and the time once they are hot.
    energies_uj: Mapping[str, float] = field(default_factory=dict)
    sustained_us: Mapping[str, float] = field(default_factory=dict)
    compiled: Mapping[str, Result] = field(default_factory=dict)
    wrong: Mapping[str, Sequence[KnownWrong]] = field(default_factory=dict)
    # Where the model's file was refused, failed or gave wrong outputs.
    ruled_out: Mapping[str, Reason] = field(default_factory=dict)
    # Where a stored model has a choice. What was measured or compiled of it there is of that variant.
    variants: Mapping[str, KeyedVariant] = field(default_factory=dict)
    # How many times as fast as the defaults that variant is, where that is known. A step of a split has the defaults.
    variant_gains: Mapping[str, float] = field(default_factory=dict)
    # All that the fleet has measured, and this graph's case in it. Without a case, no time is fitted.
    history: History | None = None
    case: str | None = None
    # Sustained times replace those of bursts. It is set for a request, and holds for whatever that plans again.
    is_hot: bool = False

    @property
    def errors(self) -> Mapping[Evidence, ErrorRange]:
        return self.history.errors if self.history else USUAL_ERRORS

    def variant_on(self, name: str) -> KeyedVariant:
        return self.variants.get(name, DEFAULTS)

    def known_wrong(self, name: str, workload: Workload) -> Iterator[tuple[int, Reason]]:
        """The index of each operation that this device is known to get wrong, with the reason."""
        for op, detail in self.wrong.get(name, ()):
            subject = op or "This model"
            reason = Reason(code=ReasonCode.KNOWN_WRONG, detail=f"{subject} gives wrong results: {detail}", op=op)
            for at, operation in enumerate(workload.operations):
                nested_ops = (nested.op for graph in operation.subgraphs.values() for nested in graph.walk())
                if op in (None, operation.op) or op in nested_ops:
                    yield at, reason

    def refusal(self, device: Device, workload: Workload) -> Reason | None:
        """Why the device's runtime takes no part of the model."""
        if device.name in self.ruled_out:
            return self.ruled_out[device.name]
        if device.capabilities is None or device.name in self.measured or device.name in self.compiled:
            return None
        return device.capabilities.support.format_refusal(workload.format)

    def whole_time(self, device: Device, workload: Workload, relaxed: bool) -> WholeTime | None:
        """A time outranks the device's rules, but says nothing against a rule that its results are wrong."""
        time = self.measured.get(device.name) or self._compiled_time(device.name)
        if time is None or device.capabilities is None or device.name in self.ruled_out:
            return None
        return None if workload.is_wrong_on(device.capabilities.support, relaxed) else time

    def _compiled_time(self, name: str) -> WholeTime | None:
        """None unless the NPU takes everything: its part of the time is never shown as the whole."""
        result = self.compiled.get(name)
        if result is None or not is_taken_whole(result):
            return None
        us = result.accelerator_us or LAST_RESORT
        return WholeTime(us, *compiled_range_us(us), Evidence.COMPILED)

    def fitted_times(self, workload: Workload, fleet: Fleet, by_rules_us: Array) -> dict[str, WholeTime]:
        """For the devices that have measured something. `by_rules_us` is by slot, and infinite for a refusal."""
        if self.history is None or self.case is None or workload.dynamic_inputs or workload.is_stand_in:
            return {}
        names = self.history.devices
        by_rules_us = _by_row(by_rules_us, _slots(names, fleet))
        estimated_us = _known_or_nan(by_rules_us)
        reference_us = workload.total_reference_us if workload.has_countable_work else None
        us, error = self.history.fit(self.case, reference_us, estimated_us)
        return {
            names[at]: WholeTime(us[at], us[at] / error[at], us[at] * error[at], Evidence.FITTED)
            for at in np.flatnonzero(np.isfinite(by_rules_us) & np.isfinite(error))
        }

    def fitted_watts(self, fleet: Fleet, burst_us: Array) -> Array:
        """By slot, as `burst_us` is. NaN for a device that has metered no model."""
        watts = np.full(len(burst_us), np.nan)
        if self.history and self.history.watts.devices:
            slots = _slots(self.history.watts.devices, fleet)
            fitted, _ = self.history.watts.fit(_known_or_nan(_by_row(burst_us, slots)), self.case)
            watts[slots[slots != _ABSENT]] = fitted[slots != _ABSENT]
        return watts

    def fitted_slowdowns(self, fleet: Fleet, burst_us: Array) -> dict[str, tuple[float, float]]:
        """With its error, for each device that has a time and whose other models were measured sustained.

        Peers have no say, since heat depends on the box that a device is in.
        """
        if self.history is None:
            return {}
        names = self.history.slowdowns.devices
        us = _known_or_nan(_by_row(burst_us, _slots(names, fleet)))
        slowdowns, errors = self.history.slowdowns.fit(us)
        # Heat makes nothing quicker.
        return {names[at]: (max(slowdowns[at], 1), errors[at]) for at in np.flatnonzero(~np.isnan(us))}

    def without_figures(self) -> "FleetEvidence":
        """Without the times and energies of this very graph."""
        return replace(self, measured={}, energies_uj={}, sustained_us={}, variant_gains={}, case=None)

    def without_measurements(self) -> "FleetEvidence":
        """The evidence that still holds for a changed graph."""
        return replace(self.without_figures(), compiled={}, ruled_out={})


def _slots(names: Sequence[str], fleet: Fleet) -> Array:
    """The fleet may be only a part of the one that the history is about."""
    return np.array([fleet.slots.get(name, _ABSENT) for name in names], np.intp)


def _by_row(by_slot: Array, slots: Array) -> Array:
    return np.append(by_slot, np.inf)[slots]


def _known_or_nan(us: Array) -> Array:
    return np.where((us > 0) & (us < LAST_RESORT), us, np.nan)
