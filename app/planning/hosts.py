"""Which sets of devices are worth searching, most promising first."""

from collections.abc import Iterator

import numpy as np

from app.capability.index import TIME
from app.graph.ir import Array
from app.planning.cost.model import capabilities_of
from app.planning.eligible import EligibleDevices
from app.schemas.plan_options import Executor, Preference

MAX_DEVICES = 8


def floor_of(field: EligibleDevices, slots: Array) -> float:
    return float(_floors(field, slots, np.zeros(1, np.intp))[0])


def _floors(field: EligibleDevices, slots: Array, starts: Array) -> Array:
    """For each run of slots, a figure that no plan on those devices can beat: each operation at its best, for free."""
    options, counts = field.options, np.diff(starts, append=len(slots))
    table = field.survey.floors[field.measure]
    best = table[slots[starts]]
    for offset in range(1, min(counts.max(), MAX_DEVICES)):  # Several times faster than reduceat, for small hosts.
        np.minimum(best, table[slots[starts + np.minimum(offset, counts - 1)]], out=best)
    for at in np.flatnonzero(counts > MAX_DEVICES):
        best[at] = table[slots[starts[at] : starts[at] + counts[at]]].min(axis=0)
    floors = best.sum(axis=1, dtype=np.float64)
    at_once = options.executor is Executor.PARALLEL or options.preference is Preference.SUSTAINED_SPEED
    return floors / counts if at_once and field.measure == TIME else floors


def by_promise(field: EligibleDevices) -> Iterator[tuple[float, Array]]:
    """Each host's floor and usable slots. The floor is infinite if some operation has no device there."""
    if not len(field.usable):
        return
    hosts = field.fleet.hosts()
    slots = field.usable[np.argsort(hosts[field.usable], kind="stable")]
    starts = np.flatnonzero(np.diff(hosts[slots], prepend=-1))
    floors, ends = _floors(field, slots, starts), np.r_[starts[1:], len(slots)]
    for pinned in field.pinned_slots:
        floors[hosts[slots[starts]] != hosts[pinned]] = np.inf
    for at in np.argsort(floors, kind="stable"):
        yield float(floors[at]), slots[starts[at] : ends[at]]


def shortlist(field: EligibleDevices, slots: Array) -> list[int]:
    """Of many devices, the few that are best at some part of the graph, in their given order."""
    if len(slots) <= MAX_DEVICES:
        return slots.tolist()
    floors = field.survey.floors[field.measure][slots]
    alone = field.alone[slots, field.measure]
    chosen = [*np.flatnonzero(np.isin(slots, field.pinned_slots)), *np.argsort(alone, kind="stable")[:2]]
    while len(chosen) < MAX_DEVICES:
        so_far = np.minimum(floors[chosen].min(axis=0), np.float32(1e30))
        totals = np.minimum(floors, so_far).sum(axis=1, dtype=np.float64)
        if totals.min() >= so_far.sum(dtype=np.float64):
            break
        chosen.append(totals.argmin())
    return with_permuter(field, slots, chosen)


def with_permuter(field: EligibleDevices, slots: Array, chosen: list[int]) -> list[int]:
    """`chosen` indexes `slots`. Devices of different layouts may need a third one between them."""
    profiles = [capabilities_of(field.fleet[slots[at]]) for at in chosen]
    if len({x.layout for x in profiles} - {None}) > 1 and not any(x.permutes for x in profiles):
        permutes = field.fleet.column(
            "permutes", lambda device: bool(device.capabilities and device.capabilities.permutes)
        )
        chosen = [*chosen, *np.flatnonzero(permutes[slots])[:1]]
    return slots[sorted(set(chosen))].tolist()
