"""Whether one device runs each operation of a graph, and why not. It gives the reasons that placement does."""

from collections import defaultdict

from app.capability.reasons import grouped
from app.capability.support import ComputeMode
from app.errors import NotFound
from app.fleet.device import Device
from app.fleet.snapshot import Fleet
from app.planning.cost.workload import Workload
from app.planning.eligible import EligibleDevices
from app.planning.evidence import FleetEvidence
from app.planning.report import memory_need
from app.schemas.placements import SupportReport
from app.schemas.plan_options import PlanOptions
from app.schemas.plans import OperationSupport

_COMPUTED_AS = {ComputeMode.WIDENED: "float32", ComputeMode.NARROWED: "float16"}


def support_report(workload: Workload, device: Device, evidence: FleetEvidence, *, relaxed: bool) -> SupportReport:
    name = device.name
    if device.capabilities is None or device.revision is None:
        raise NotFound(f"'{name}' has no capabilities yet. Send them with `muster upload {name} FILE`.")
    support = device.capabilities.support
    eligible = EligibleDevices(workload.detached(), Fleet.of(device), PlanOptions(relaxed=relaxed), evidence)
    was_tried = name in eligible.tried or name in eligible.compiled
    refusal = None if name in eligible.compiled else evidence.refusal(device, workload)

    reasons_of = defaultdict(list)
    for operation_name, reason in eligible.refusals(device):
        reasons_of[operation_name].append(reason)
    for at, reason in evidence.known_wrong(name, workload):
        reasons_of[workload.operations[at].name].append(reason)

    modes = workload.modes(support, relaxed).tolist()
    operations = []
    for operation, kind in zip(workload.operations, workload.kind_of.tolist(), strict=True):
        reasons = ([refusal] if refusal else []) + reasons_of.pop(operation.name, [])
        is_listed = bool(modes[kind]) and workload.support_checks[kind].is_listed(support)
        operations.append(
            OperationSupport(
                operation=operation.name,
                op=operation.op,
                supported=not reasons,
                checked=was_tried or is_listed or bool(reasons),
                computed_as=_COMPUTED_AS.get(modes[kind]),
                reasons=[reason.model_copy(update={"operation": operation.name}) for reason in reasons],
            )
        )
    # What remains is of the file's operations that Muster folded away.
    folded = grouped((operation_name, x) for operation_name, reasons in reasons_of.items() for x in reasons)
    against_model = eligible.reasons_against_model(device) + folded
    supported = not against_model and all(operation.supported for operation in operations)
    return SupportReport(
        device=name,
        revision=device.revision,
        supported=supported,
        checked=not supported or all(operation.checked for operation in operations),
        reasons=against_model,
        memory=memory_need(workload),
        operations=operations,
    )
