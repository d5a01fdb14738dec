"""Plans that split a graph where an NPU's compiler did, and leave the rest to a CPU on the same host."""

import numpy as np

from app.capability.index import TIME
from app.fleet.device import DeviceType
from app.graph.ir import Array
from app.planning.cost.workload import LAST_RESORT
from app.planning.eligible import EligibleDevices
from app.planning.search.hosts import MAX_DEVICES
from app.planning.search.plan_selector import PlanSelector

_MAX_NPUS = 16


def propose(eligible: EligibleDevices, slots: Array, plan_selector: PlanSelector) -> None:
    """Tries the NPUs among `slots`, those with the quickest part first."""
    if not eligible.compiled:
        return
    host_of = eligible.fleet.hosts()
    is_cpu = eligible.fleet.column("is cpu", lambda device: device.type is DeviceType.CPU)
    cpus = slots[is_cpu[slots]]
    npus = slots[np.isin(slots, eligible.slots_of(eligible.compiled)) & np.isin(host_of[slots], host_of[cpus])]
    splits = [(slot, compiled) for slot in npus if (compiled := eligible.compiled[eligible.fleet[slot].name]).is_split]
    splits.sort(key=lambda split: split[1].result.accelerator_us or np.inf)
    for npu, compiled in splits[:_MAX_NPUS]:
        assignment = np.where(compiled.taken, 0, 1).tolist()
        for cpu in cpus[host_of[cpus] == host_of[npu]][:MAX_DEVICES]:
            known_times_us = {eligible.fleet[npu].name: compiled.times_us, **_shares_of_measurement(eligible, cpu)}
            plan_selector.consider_assignment(eligible.cost_model([npu, cpu], known_times_us), assignment)


def _shares_of_measurement(eligible: EligibleDevices, cpu: int) -> dict[str, Array]:
    """Shares a CPU's measured time among the operations, since an unprobed CPU has no other prices."""
    name = eligible.fleet[cpu].name
    whole = eligible.whole_costs.get(name)
    if whole is None or eligible.fleet_costs.alone[cpu, TIME] < LAST_RESORT:
        return {}
    workload = eligible.workload
    return {name: whole.default_us * workload.operation_reference_us / workload.total_reference_us}
