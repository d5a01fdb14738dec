"""Whether one device runs each operation of a graph, and why not."""

from app.capability.support import ComputeMode
from app.errors import NotFound
from app.fleet.device import Device
from app.planning.cost.workload import Workload
from app.planning.evidence import FleetEvidence
from app.schemas.placements import SupportReport
from app.schemas.plans import OperationSupport

_COMPUTED_AS = {ComputeMode.WIDENED: "float32", ComputeMode.NARROWED: "float16"}


def support_report(workload: Workload, device: Device, evidence: FleetEvidence, *, relaxed: bool) -> SupportReport:
    name = device.name
    if device.capabilities is None or device.revision is None:
        raise NotFound(f"'{name}' has no capabilities yet. Send them with `muster upload {name} FILE`.")
    support = device.capabilities.support
    modes = workload.modes(support, relaxed).tolist()
    refusals = [check.reasons(support, relaxed) for check in workload.support_checks]
    wrong = dict(evidence.known_wrong(name, workload))

    operations = []
    for at, (operation, kind) in enumerate(zip(workload.operations, workload.kind_of.tolist(), strict=True)):
        reasons = [*refusals[kind], wrong[at]] if at in wrong else refusals[kind]
        operations.append(
            OperationSupport(
                operation=operation.name,
                op=operation.op,
                supported=modes[kind] != ComputeMode.REFUSED and at not in wrong,
                computed_as=_COMPUTED_AS.get(modes[kind]),
                reasons=[reason.model_copy(update={"operation": operation.name}) for reason in reasons],
            )
        )
    supported = all(operation.supported for operation in operations)
    return SupportReport(device=name, revision=device.revision, supported=supported, operations=operations)
