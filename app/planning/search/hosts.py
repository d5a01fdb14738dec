"""Which hosts, and which of a host's devices, are worth searching."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from app.capability.index import TIME
from app.graph.ir import Array
from app.planning.cost.fleet_costs import FLOOR_MARGIN
from app.planning.cost.model import capabilities_of
from app.planning.eligible import EligibleDevices
from app.schemas.plan_options import Executor, Preference

# The most devices that are searched together.
MAX_DEVICES = 8
# Stands in for infinity where sums must stay comparable.
_HUGE = np.float32(1e30)


class Host(NamedTuple):
    # Infinite if the host cannot run the graph.
    floor: float
    # Of its usable devices.
    slots: Array


def by_floor(eligible: EligibleDevices, *, splits_only: bool = False) -> Iterator[Host]:
    """Every host with a usable device, by rising floor.

    With `splits_only` the floors hold for split plans only, which makes them tighter where times were measured.
    """
    if not len(eligible.usable):
        return
    host_of = eligible.fleet.hosts()
    slots = eligible.usable[np.argsort(host_of[eligible.usable], kind="stable")]
    starts = np.flatnonzero(np.diff(host_of[slots], prepend=-1))
    ends = np.r_[starts[1:], len(slots)]
    floors = _floors(eligible, slots, starts, splits_only)
    for pinned in eligible.pinned_slots:
        floors[host_of[slots[starts]] != host_of[pinned]] = np.inf
    for at in np.argsort(floors, kind="stable"):
        yield Host(float(floors[at]), slots[starts[at] : ends[at]])


def floor_of(eligible: EligibleDevices, slots: Array, *, splits_only: bool = False) -> float:
    return float(_floors(eligible, slots, np.zeros(1, np.intp), splits_only)[0])


def _floors(eligible: EligibleDevices, slots: Array, starts: Array, splits_only: bool) -> Array:
    """The floor of each set of devices. A set is the stretch of `slots` from one of `starts` to the next."""
    floors = _estimated_floors(eligible, slots, starts)
    if splits_only or not (eligible.whole_costs or eligible.compiled):
        return floors
    # A measurement never lowers the cost of a split, but a device alone may be measured far below its estimate.
    known = np.full(len(eligible.fleet.devices), np.inf)
    for name, compiled in eligible.compiled.items():
        npu_us = compiled.result.accelerator_us if eligible.metric == TIME else None
        known[eligible.fleet.slots[name]] = npu_us or 0
    whole = eligible.slots_of(eligible.whole_costs)
    known[whole] = eligible.alone[whole, eligible.metric]
    return np.minimum(floors, np.minimum.reduceat(known[slots], starts) * FLOOR_MARGIN)


def _estimated_floors(eligible: EligibleDevices, slots: Array, starts: Array) -> Array:
    """Prices each operation on its best device of the set, with nothing for launches or transfers."""
    counts = np.diff(starts, append=len(slots))
    table = eligible.floors
    best = table[slots[starts]]
    for offset in range(1, min(counts.max(), MAX_DEVICES)):  # Several times faster than reduceat, for small hosts.
        np.minimum(best, table[slots[starts + np.minimum(offset, counts - 1)]], out=best)
    for at in np.flatnonzero(counts > MAX_DEVICES):
        best[at] = table[slots[starts[at] : starts[at] + counts[at]]].min(axis=0)
    floors = best.sum(axis=1, dtype=np.float64)
    options = eligible.options
    work_at_once = options.executor is Executor.PARALLEL or options.preference is Preference.SUSTAINED_SPEED
    return floors / counts if work_at_once and eligible.metric == TIME else floors


def shortlist(eligible: EligibleDevices, slots: Array) -> list[int]:
    """Picks the devices worth searching: those pinned, the two best alone, and those that lower the floor most."""
    if len(slots) <= MAX_DEVICES:
        return slots.tolist()
    floors = eligible.floors[slots]
    pinned = np.flatnonzero(np.isin(slots, eligible.pinned_slots))
    best_alone = np.argsort(eligible.alone[slots, eligible.metric], kind="stable")[:2]
    chosen = [*pinned, *best_alone]
    while len(chosen) < MAX_DEVICES:
        so_far = np.minimum(floors[chosen].min(axis=0), _HUGE)
        with_each = np.minimum(floors, so_far).sum(axis=1, dtype=np.float64)
        if with_each.min() >= so_far.sum(dtype=np.float64):
            break
        chosen.append(with_each.argmin())
    return with_permuter(eligible, slots, chosen)


def with_permuter(eligible: EligibleDevices, slots: Array, chosen: list[int]) -> list[int]:
    """The slots at the `chosen` positions, and a device that can permute if their layouts differ and none can."""
    capabilities = [capabilities_of(eligible.fleet[slots[at]]) for at in chosen]
    layouts = {each.layout for each in capabilities} - {None}
    if len(layouts) > 1 and not any(each.permutes for each in capabilities):
        permutes = eligible.fleet.column(
            "permutes", lambda device: bool(device.capabilities and device.capabilities.permutes)
        )
        chosen = [*chosen, *np.flatnonzero(permutes[slots])[:1]]
    return slots[sorted(set(chosen))].tolist()
