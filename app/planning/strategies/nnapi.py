"""Android NNAPI's partitioner: each operation goes to the device with the best ratio for its first input's type."""

from collections.abc import Sequence

import numpy as np

from app.capability.document import FLT_MAX
from app.capability.index import ENERGY, ROWS, TIME, CapabilityIndex, row_of
from app.capability.support import ComputeMode
from app.fleet.device import Device, DeviceType
from app.graph.ir import Array
from app.planning.cost.model import CostModel, Step, capabilities_of
from app.planning.cost.workload import Workload
from app.planning.eligible import EligibleDevices
from app.planning.search import hosts
from app.planning.search.ordering import drain_queues
from app.planning.search.plan_selector import PlanSelector
from app.planning.strategies.spec import StrategySpec
from app.schemas.plan_options import PlanOptions, Preference

# The ratio of an If or a loop on a CPU that states none.
_CPU_CONTROL_FLOW = 1.0
_NO_DEVICE = -1


def propose(eligible: EligibleDevices, slots: Array, plan_selector: PlanSelector) -> bool:
    costs = eligible.cost_model(_contenders(eligible, slots))
    plan_selector.consider(costs, partition(costs))
    return False


def partition(costs: CostModel) -> list[Step] | None:
    """None if no device takes some operation."""
    winners = _winners(costs.workload, costs.devices, costs.options, np.isfinite(costs.time_table)).tolist()
    if _NO_DEVICE in winners:
        return None
    order = _asking_order(costs.devices)
    queues = [order.index(winner) for winner in winners]
    for at in _interpreted_operations(costs, winners):
        queues[at] += len(order)  # The interpreter's queue ranks above every device's.
    if len(set(queues)) <= 1:
        return [Step(winners[0] if winners else order[-1], tuple(range(len(winners))))]
    steps = drain_queues(costs.workload, queues, pick=max)
    return [Step(order[queue % len(order)], operations) for queue, operations in steps]


def _contenders(eligible: EligibleDevices, slots: Array) -> list[int]:
    """Of many devices, only those that win some operation or are pinned need a cost model."""
    if len(slots) <= hosts.MAX_DEVICES:
        return slots.tolist()
    devices = [eligible.fleet[slot] for slot in slots]
    winners = set(_winners(eligible.workload, devices, eligible.options, None).tolist()) - {_NO_DEVICE}
    pinned = np.flatnonzero(np.isin(slots, eligible.pinned_slots)).tolist()
    return hosts.with_permuter(eligible, slots, sorted(winners) + pinned)


def _asking_order(devices: Sequence[Device]) -> list[int]:
    """Drivers in the order given, and the CPU last."""
    return sorted(range(len(devices)), key=lambda at: devices[at].type is DeviceType.CPU)


def _winners(workload: Workload, devices: Sequence[Device], options: PlanOptions, allowed: Array | None) -> Array:
    """The device that wins each operation, given `allowed` as [operation, device]. Without it, each kind."""
    columns = slice(None) if allowed is None else workload.kind_of
    best = np.full(len(workload.works), np.inf, np.float32)[columns]
    winners = np.full(len(best), _NO_DEVICE)
    held_by_updatable = np.zeros(len(best), np.bool_)
    cpu_only = [kind for kind in workload.subgraphs if _has_unknown_sizes(workload, kind)]
    for at in _asking_order(devices):
        capabilities = capabilities_of(devices[at])
        is_cpu = devices[at].type is DeviceType.CPU
        able = workload.modes(capabilities.support, options.relaxed) != ComputeMode.REFUSED
        able[cpu_only] &= is_cpu
        ratios = _ratios(workload, capabilities, is_cpu, options)[columns]
        wins_ties = is_cpu | (capabilities.updatable & ~held_by_updatable)
        wins = able[columns] & ((ratios < best) | ((ratios == best) & wins_ties))
        if allowed is not None:
            wins &= allowed[:, at]
        best[wins] = ratios[wins]
        winners[wins] = at
        held_by_updatable[wins] = capabilities.updatable
    return winners


def _ratios(workload: Workload, capabilities: CapabilityIndex, is_cpu: bool, options: PlanOptions) -> Array:
    """The device's ratio for each kind, in float32, as NNAPI compares them."""
    metric = ENERGY if options.preference is Preference.LOW_POWER else TIME
    by_row = capabilities.performance[:, metric].astype(np.float32)
    ratios = by_row[[row_of(work.type, options.relaxed) for work in workload.works]]
    for kind, subgraphs in workload.subgraphs.items():
        is_if = workload.works[kind].op == "If"
        own = by_row[ROWS["if" if is_if else "while"]]
        with np.errstate(over="ignore"):
            nested = sum(_ratios(each, capabilities, is_cpu, options)[each.kind_of].sum() for each in subgraphs)
            total = (_CPU_CONTROL_FLOW if is_cpu and own == FLT_MAX else own) + nested * (0.5 if is_if else 1)
        ratios[kind] = min(total, FLT_MAX)
    return ratios


def _interpreted_operations(costs: CostModel, winners: list[int]) -> list[int]:
    """Control flow of known sizes that the CPU wins. NNAPI runs it in its interpreter, not on the CPU's driver."""
    workload = costs.workload
    kinds = [kind for kind in workload.subgraphs if not _has_unknown_sizes(workload, kind)]
    control_flow = np.flatnonzero(np.isin(workload.kind_of, kinds)).tolist()
    return [at for at in control_flow if costs.devices[winners[at]].type is DeviceType.CPU]


def _has_unknown_sizes(workload: Workload, kind: int) -> bool:
    operation = workload.support_checks[kind].operation
    return not all(workload.graph.operands[name].is_static for name in operation.reads + operation.writes)


STRATEGY = StrategySpec(propose, follows_rule=True)
