"""What each kind of operation in a workload costs on some devices, all priced at once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from app.capability.document import FLT_MAX
from app.capability.index import ENERGY, TIME, CapabilityIndex
from app.capability.support import ComputeMode
from app.capability.timings import tables_of
from app.graph.ir import Array
from app.graph.variants import ENTRY
from app.graph.work import Work
from app.planning.cost.workload import LAST_RESORT, KindCosts, Workload, type_in_mode

# An operation that takes less is a view or was folded, and runs no code.
_FREE_US = 0.1


def kept_kind_costs(workload: Workload, devices: Sequence[CapabilityIndex], relaxed: bool) -> KindCosts:
    """Returns the kinds' costs, cached per device, since placements reuse a few devices in varying sets."""
    kept = {device: costs for device in devices if (costs := workload.kind_costs_cache.get((relaxed, device)))}
    if missing := [device for device in devices if device not in kept]:
        priced = kind_costs(workload, missing, relaxed)
        for at, device in enumerate(missing):
            own = KindCosts(*(table[at].copy() for table in priced))
            kept[device] = workload.kind_costs_cache.put((relaxed, device), own)
    return KindCosts(*map(np.array, zip(*map(kept.__getitem__, devices), strict=True)))


def kind_costs(workload: Workload, devices: Sequence[CapabilityIndex], relaxed: bool) -> KindCosts:
    modes_by_support = {support: workload.modes(support, relaxed) for support in {x.support for x in devices}}
    modes = np.array([modes_by_support[device.support] for device in devices])
    times, energies = _operation_costs(workload, devices, modes, relaxed)
    for kind, subgraphs in workload.priced_subgraphs.items():
        totals = [_total_costs(subgraph, devices, relaxed) for subgraph in subgraphs]
        times[:, kind], energies[:, kind] = np.mean(totals, axis=0) + _entry_us(workload.works[kind], devices)
    refused = modes == ComputeMode.REFUSED
    times, energies = (np.where(refused, np.inf, np.minimum(costs, LAST_RESORT)) for costs in (times, energies))
    return KindCosts(modes, times, energies)


def _operation_costs(
    workload: Workload, devices: Sequence[CapabilityIndex], modes: Array, relaxed: bool
) -> tuple[Array, Array]:
    """Times and energies, as [device, kind]. A timing is better evidence than a ratio."""
    performance = np.array([device.performance for device in devices])

    def ratios(column: int, is_relaxed: bool) -> Array:
        rows = workload.performance_rows[int(is_relaxed)][modes, np.arange(len(workload.works))]
        return np.take_along_axis(performance[..., column], rows, axis=1)

    exec_time, power_usage = ratios(TIME, relaxed), ratios(ENERGY, relaxed)
    times, energies = exec_time * workload.reference_us, power_usage * workload.reference_us
    if not any(device.timings for device in devices):
        return times, energies

    timed_us = _timed_us(workload, devices, modes)
    if relaxed:
        # Timings are of strict runs.
        strict_time = ratios(TIME, False)
        is_relaxed = (modes == ComputeMode.NATIVE) & (np.maximum(exec_time, strict_time) < FLT_MAX)
        timed_us *= np.where(is_relaxed, exec_time / strict_time, 1)
    first_use_us = np.outer([device.first_use_us for device in devices], workload.first_use_shares)
    timed_us += np.where(timed_us > _FREE_US, first_use_us, 0)

    is_timed = ~np.isnan(timed_us)
    follows_time = is_timed & (np.maximum(exec_time, power_usage) < FLT_MAX)
    return np.where(is_timed, timed_us, times), np.where(follows_time, timed_us * power_usage / exec_time, energies)


def _timed_us(workload: Workload, devices: Sequence[CapabilityIndex], modes: Array) -> Array:
    """Returns times as [device, kind], with NaN where the device has no timing for the type it computes in."""
    timed_us = np.full(modes.shape, np.nan)
    for members, table in tables_of([device.timings for device in devices]):
        for mode in (ComputeMode.NATIVE, ComputeMode.WIDENED, ComputeMode.NARROWED):
            is_in_mode = modes[members] == mode
            in_mode_us = np.full(is_in_mode.shape, np.nan)
            for kind in np.flatnonzero(is_in_mode.any(axis=0)).tolist():
                work = workload.works[kind]
                if (us := table.us(work, type_in_mode(work.type, mode))) is not None:
                    in_mode_us[:, kind] = us
            timed_us[members] = np.where(is_in_mode, in_mode_us, timed_us[members])
    return timed_us


def _total_costs(workload: Workload, devices: Sequence[CapabilityIndex], relaxed: bool) -> Array:
    """Returns the sum over all operations, as [TIME or ENERGY, device]."""
    _, times, energies = kind_costs(workload, devices, relaxed)
    return np.stack([times, energies]) @ workload.counts


def _entry_us(work: Work, devices: Sequence[CapabilityIndex]) -> Array:
    """Returns each device's cost of control flow without its subgraphs. Timings that include them are ignored."""
    entry_us = np.zeros(len(devices))
    if work.variant == ENTRY:
        # What passes through is priced inside the branches, so the entry does not grow with it.
        work = replace(work, bytes=0, touched_bytes=0)
        for members, table in tables_of([device.timings for device in devices]):
            if (us := table.own_us(work, work.type)) is not None:
                entry_us[members] = us
    return np.where(entry_us > 0, entry_us + [device.first_use_us for device in devices], 0)
