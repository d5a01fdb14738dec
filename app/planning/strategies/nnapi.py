"""Android NNAPI's partitioner: each operation goes to the device with the best ratio for its first input's type."""

from collections.abc import Sequence

import numpy as np

from app.capability.document import FLT_MAX
from app.capability.index import ENERGY, ROWS, TIME, CapabilityIndex, row_of
from app.fleet.device import Device, DeviceType
from app.graph.ir import Array
from app.planning.cost.model import CostModel, Step, capabilities_of
from app.planning.cost.workload import Workload
from app.planning.strategies.ordering import drained
from app.schemas.plan_options import PlanOptions, Preference

_CPU_CONTROL_FLOW = 1.0


def ranking(devices: Sequence[Device]) -> list[int]:
    """Drivers in the order given, and the CPU last."""
    return sorted(range(len(devices)), key=lambda at: devices[at].type is DeviceType.CPU)


def _ratios(workload: Workload, profile: CapabilityIndex, is_cpu: bool, options: PlanOptions) -> Array:
    """Per kind, in float32, as NNAPI compares them."""
    figures = profile.performance[:, ENERGY if options.preference is Preference.LOW_POWER else TIME].astype(np.float32)
    ratios = figures[[row_of(work.type, options.relaxed) for work in workload.works]]
    for kind, inner in workload.inner.items():
        is_if = workload.works[kind].op == "If"
        own = figures[ROWS["if" if is_if else "while"]]
        with np.errstate(over="ignore"):
            parts = sum(_ratios(each, profile, is_cpu, options)[each.kind_of].sum() for each in inner)
            total = (_CPU_CONTROL_FLOW if is_cpu and own == FLT_MAX else own) + parts * (0.5 if is_if else 1)
        ratios[kind] = min(total, FLT_MAX)
    return ratios


def _has_unknown_sizes(workload: Workload, kind: int) -> bool:
    operation = workload.questions[kind].operation
    return not all(workload.graph.operands[name].is_static for name in operation.reads + operation.writes)


def _winners(workload: Workload, devices: Sequence[Device], options: PlanOptions, allowed: Array | None) -> Array:
    """Each operation's device, or -1. `allowed` is [operation, device]."""
    columns = slice(None) if allowed is None else workload.kind_of
    best = np.full(len(workload.works), np.inf, np.float32)[columns]
    winners, held_by_updatable = np.full(len(best), -1), np.zeros(len(best), np.bool_)
    cpu_only = [kind for kind in workload.inner if _has_unknown_sizes(workload, kind)]
    for at in ranking(devices):
        profile, is_cpu = capabilities_of(devices[at]), devices[at].type is DeviceType.CPU
        able = workload.forms(profile.support, options.relaxed) > 0
        able[cpu_only] &= is_cpu
        ratios = _ratios(workload, profile, is_cpu, options)[columns]
        wins_ties = is_cpu | (profile.updatable & ~held_by_updatable)
        wins = able[columns] & ((ratios < best) | ((ratios == best) & wins_ties))
        wins &= True if allowed is None else allowed[:, at]
        best[wins], winners[wins], held_by_updatable[wins] = ratios[wins], at, profile.updatable
    return winners


def contenders(workload: Workload, devices: Sequence[Device], options: PlanOptions) -> list[int]:
    """The only devices that can get an operation, however many there are."""
    return sorted(set(_winners(workload, devices, options, None).tolist()) - {-1})


def partition(problem: CostModel) -> list[Step] | None:
    workload, devices = problem.workload, problem.devices
    winners = _winners(workload, devices, problem.options, np.isfinite(problem.time_table)).tolist()
    if -1 in winners:
        return None
    order = ranking(devices)
    queues = [order.index(winner) for winner in winners]
    # Control flow that the CPU wins belongs to the interpreter, whose queue ranks above every device's.
    for at, kind in enumerate(workload.kind_of.tolist() if workload.inner else ()):
        if (
            kind in workload.inner
            and devices[winners[at]].type is DeviceType.CPU
            and not _has_unknown_sizes(workload, kind)
        ):
            queues[at] += len(order)
    if len(set(queues)) <= 1:
        return [Step(winners[0] if winners else order[-1], tuple(range(len(winners))))]
    return [Step(order[queue % len(order)], operations) for queue, operations in drained(workload, queues, max)]
