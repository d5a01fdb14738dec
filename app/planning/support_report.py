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
    refusal = evidence.refusal(device, workload)
    against_model = [refusal] if refusal else []
    is_measured = evidence.measured_time(device, workload, relaxed) is not None
    modes = workload.modes(support, relaxed).tolist()
    rules_decide = not (is_measured or workload.is_left_to_runtime(support, relaxed))
    refusals = [check.reasons(support, relaxed) if rules_decide else [] for check in workload.support_checks]
    listed = [
        bool(mode) and check.is_listed(support) for check, mode in zip(workload.support_checks, modes, strict=True)
    ]
    wrong = dict(evidence.known_wrong(name, workload))

    operations = []
    for at, (operation, kind) in enumerate(zip(workload.operations, workload.kind_of.tolist(), strict=True)):
        reasons = against_model + refusals[kind]
        if at in wrong:
            reasons.append(wrong[at])
        operations.append(
            OperationSupport(
                operation=operation.name,
                op=operation.op,
                supported=not reasons,
                checked=is_measured or listed[kind] or bool(reasons),
                computed_as=_COMPUTED_AS.get(modes[kind]),
                reasons=[reason.model_copy(update={"operation": operation.name}) for reason in reasons],
            )
        )
    supported = refusal is None and all(operation.supported for operation in operations)
    return SupportReport(
        device=name,
        revision=device.revision,
        supported=supported,
        checked=not supported or all(operation.checked for operation in operations),
        reasons=against_model,
        operations=operations,
    )
