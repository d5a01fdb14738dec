"""Android NNAPI's partitioner: each operation goes to the device with the best ratio for its first input's type."""

from collections.abc import Sequence
from itertools import chain, groupby

import numpy as np

from app.capability.document import FLT_MAX
from app.capability.index import ENERGY, ROWS, TIME, CapabilityIndex, row_of
from app.capability.support import ComputeMode
from app.fleet.device import Device, DeviceType
from app.graph.ir import Array, Operation
from app.graph.names import canonical_operator
from app.planning.cost.checker import InvalidPlan, price
from app.planning.cost.model import Body, CostModel, Step, capabilities_of
from app.planning.cost.workload import Workload
from app.planning.eligible import EligibleDevices
from app.planning.search import hosts
from app.planning.search.ordering import drain_queues
from app.planning.search.plan_selector import PlanSelector
from app.planning.strategies.spec import StrategySpec
from app.schemas.plan_options import PlanOptions, Preference

# The ratio of an If or a loop on a CPU that states none.
_CPU_CONTROL_FLOW = 1.0
# NNAPI's CPU has a ratio for every type, so where no device states one, the CPU is just ahead.
_CPU_UNSTATED = np.nextafter(np.float32(FLT_MAX), np.float32(0))
# NNAPI's IF and WHILE.
_PARTITIONED_INSIDE = ("If", "Loop")
_NO_DEVICE = -1


def propose(eligible: EligibleDevices, slots: Array, plan_selector: PlanSelector) -> bool:
    plan_selector.consider(*_partition_deeply(eligible, eligible.cost_model(_contenders(eligible, slots))))
    return False


def partition(costs: CostModel) -> list[Step] | None:
    """Partitions the graph, leaving control flow whole. Returns None if no device takes some operation."""
    winners = _winners(costs.workload, costs.devices, costs.options, np.isfinite(costs.time_table)).tolist()
    if _NO_DEVICE in winners:
        return None
    cpus = default_cpus(costs.devices)
    order = sorted(range(len(costs.devices)), key=cpus.__contains__)
    queues = [order.index(winner) for winner in winners]
    for at in _interpreted_operations(costs, winners):
        queues[at] += len(order)  # The interpreter's queue ranks above every device's.
    if len(set(queues)) <= 1:
        idle = order[-1] if costs.holder is None else costs.holder
        return [Step(winners[0] if winners else idle, tuple(range(len(winners))))]
    steps = drain_queues(costs.workload, queues, pick=max)
    return [Step(order[queue % len(order)], operations) for queue, operations in steps]


def _partition_deeply(eligible: EligibleDevices, costs: CostModel) -> tuple[CostModel, list[Step] | None]:
    """Partitions the graph and the inside of each If and Loop that the CPU interprets as its own step."""
    steps = partition(costs)
    if steps is None or not costs.workload.subgraphs:
        return costs, steps
    device_of = {at: step.device for step in steps for at in step.operations}
    bodies = {}
    for at in _interpreted_operations(costs, [device_of[at] for at in sorted(device_of)]):
        if found := _partition_bodies(eligible, costs, at, device_of[at]):
            bodies[at] = found
    cut = [
        Step(step.device, tuple(stretch))
        for step in steps
        for _, stretch in groupby(step.operations, key=lambda at: at if at in bodies else None)
    ]
    return costs.with_bodies(bodies), cut or steps


def _partition_bodies(eligible: EligibleDevices, costs: CostModel, at: int, cpu: int) -> dict[str, Body] | None:
    """Plans the subgraphs. Returns None if they would run on that CPU anyway, or have no valid plan."""
    if not _can_be_interpreted(costs.workload, at):
        return None
    bodies = {}
    for key, workload in costs.workload.bodies_of(at).items():
        inner_costs, steps = _partition_deeply(eligible, _body_costs(eligible, costs, at, workload, cpu))
        if steps is None:
            return None
        try:
            price(inner_costs, steps)
        except InvalidPlan:
            return None
        bodies[key] = Body(inner_costs, steps)
    leaves_cpu = any(body.costs.bodies or any(step.device != cpu for step in body.steps) for body in bodies.values())
    return bodies if leaves_cpu else None


def _can_be_interpreted(workload: Workload, at: int) -> bool:
    """The server runs no kernel, so it cannot start from a constant that a worker has yet to compute."""
    operation = workload.operations[at]
    inputs = [workload.graph.operands[name] for name in operation.inputs if name]
    return operation.op in _PARTITIONED_INSIDE and not any(x.constant and x.data is None for x in inputs)


def _contenders(eligible: EligibleDevices, slots: Array) -> list[int]:
    """Returns the devices that win some operation or are pinned. Only those need a cost model."""
    if len(slots) <= hosts.MAX_DEVICES:
        return slots.tolist()
    devices = [eligible.fleet[slot] for slot in slots]
    winners = _winners_at_any_depth(eligible.workload, devices, eligible.options) - {_NO_DEVICE}
    pinned = np.flatnonzero(np.isin(slots, eligible.pinned_slots)).tolist()
    # With it in the list, no other CPU is taken for the default one.
    default_cpu = default_cpus(devices)[-1:]
    return hosts.with_permuter(eligible, slots, sorted(winners) + pinned + default_cpu)


def _winners_at_any_depth(workload: Workload, devices: Sequence[Device], options: PlanOptions) -> set[int]:
    winners = set(_winners(workload, devices, options, None).tolist())
    for subgraph in chain.from_iterable(workload.subgraphs.values()):
        winners |= _winners_at_any_depth(subgraph, devices, options)
    return winners


def _winners(workload: Workload, devices: Sequence[Device], options: PlanOptions, allowed: Array | None) -> Array:
    """Returns the device that wins each kind or, given `allowed` as [operation, device], each operation."""
    columns = slice(None) if allowed is None else workload.kind_of
    best = np.full(len(workload.works), np.inf, np.float32)[columns]
    winners = np.full(len(best), _NO_DEVICE)
    held_by_updatable = np.zeros(len(best), np.bool_)
    cpu_only = [kind for kind in workload.subgraphs if _has_unknown_sizes(workload, kind)]
    cpus = set(default_cpus(devices))
    is_reference = [_is_reference_cpu(device) for device in devices]
    # Drivers are asked in the order given, and the reference CPU last.
    for at in sorted(range(len(devices)), key=is_reference.__getitem__):
        capabilities = capabilities_of(devices[at])
        is_cpu = at in cpus
        able = workload.modes(capabilities.support, options.relaxed) != ComputeMode.REFUSED
        able[cpu_only] &= is_cpu
        ratios = _ratios(workload, capabilities, is_cpu, options)[columns]
        if is_cpu:
            ratios = np.minimum(ratios, _CPU_UNSTATED)
        wins_ties = is_reference[at] | (capabilities.updatable & ~held_by_updatable)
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
    cpus = default_cpus(costs.devices)
    return [at for at in control_flow if winners[at] in cpus]


def _has_unknown_sizes(workload: Workload, kind: int) -> bool:
    operation = workload.support_checks[kind].operation
    return not all(workload.graph.operands[name].is_static for name in operation.reads + operation.writes)


def _body_costs(eligible: EligibleDevices, outer: CostModel, at: int, body: Workload, holder: int) -> CostModel:
    """Builds the cost model for a subgraph of operation `at`. A device barred from `at` is barred inside it."""
    forbidden = np.zeros((len(outer.devices), len(body.operations)), np.bool_)
    for index, device in enumerate(outer.devices):
        forbidden[index] = [_is_kept_off(operation, device.name, outer.options) for operation in body.operations]
        forbidden[index, [wrong for wrong, _ in eligible.evidence.known_wrong(device.name, body)]] = True
    if outer.forbidden is not None:
        forbidden |= outer.forbidden[:, at, None]
    return CostModel(
        body,
        outer.devices,
        outer.options,
        live=eligible.evidence.live,
        forbidden=forbidden,
        holder=holder,
        corrections=outer.corrections,
    )


def _is_kept_off(operation: Operation, device: str, options: PlanOptions) -> bool:
    """A pin or an exclusion that names an operator holds inside subgraphs too."""
    keys = [key for key, pinned in options.pin.items() if pinned != device]
    keys += [key for key, excluded in options.exclude.items() if device in excluded]
    return any(canonical_operator(key) in (operation.op, operation.definition) for key in keys)


def _is_reference_cpu(device: Device) -> bool:
    """Whether it plays NNAPI's own CPU: ratios are to that, so its own are all 1. Any other CPU is just a driver."""
    if device.type is not DeviceType.CPU:
        return False
    ratios = capabilities_of(device).performance
    return set(ratios[ratios < FLT_MAX].tolist()) == {1.0}


def default_cpus(devices: Sequence[Device]) -> list[int]:
    """Returns the indices of the fallback CPUs: each host's reference CPU, or else all of its CPUs."""
    references = {at for at, device in enumerate(devices) if _is_reference_cpu(device)}
    served = {devices[at].host for at in references}
    cpus = (at for at, device in enumerate(devices) if device.type is DeviceType.CPU)
    return [at for at in cpus if at in references or devices[at].host not in served]


STRATEGY = StrategySpec(propose, follows_rule=True)
