"""Turns a priced plan into the answer that a caller reads."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

from app.capability.document import Source
from app.fleet.device import Device
from app.planning.cost.checker import Priced
from app.planning.cost.model import CostModel, capabilities_of
from app.planning.cost.workload import LAST_RESORT
from app.planning.eligible import EligibleDevices
from app.schemas.plans import Candidate, Movement, Plan, PlanStep, Rejection

Search = Literal["exact", "bounded", "rule"]

# How far off an estimate may be, as a factor either way: from timings by operator, or from one ratio per type.
_DOUBT_WITH_TIMINGS = 1.4
_DOUBT_WITH_RATIOS = 3.0


def _figure(field: EligibleDevices, value: float) -> float | None:
    return None if value >= LAST_RESORT or field.workload.dynamic_inputs else float(f"{value:.10g}")


def _estimate(field: EligibleDevices, devices: list[Device], us: float, energy: float) -> dict[str, Any]:
    known = _figure(field, us)
    figures = {"estimated_us": known, "estimated_energy": _figure(field, energy)}
    if known is None:
        return figures
    if len(devices) == 1 and (seen := field.evidence.measured.get(devices[0].name)) and seen.us == us:
        return figures | {"source": Source.MEASURED, "range_us": (seen.low_us, seen.high_us)}
    doubt = _DOUBT_WITH_TIMINGS if all(capabilities_of(device).timings for device in devices) else _DOUBT_WITH_RATIOS
    return figures | {"source": Source.ESTIMATED, "range_us": (round(known / doubt, 3), round(known * doubt, 3))}


def candidates(field: EligibleDevices) -> list[Candidate]:
    shown = [(field.fleet[slot], field.alone[slot]) for slot in field.candidates[: field.options.limit]]
    return [Candidate(device=x.name, host=x.host, **_estimate(field, [x], *figures)) for x, figures in shown]


def rejections(field: EligibleDevices) -> list[Rejection]:
    shown = [field.fleet[slot] for slot in field.rejected[: field.options.limit]]
    return [Rejection(device=device.name, reasons=field.reasons(device)) for device in shown]


def plan(field: EligibleDevices, problem: CostModel, priced: Priced, search: Search) -> Plan:
    workload, devices = problem.workload, problem.devices
    weights = workload.reference_us[workload.kind_of]
    work: Counter[int] = Counter()
    for step in priced.steps:
        work[step.device] += weights[list(step.operations)].sum()
    used = [devices[at] for at, _ in work.most_common()]
    timed = _figure(field, priced.us) is not None

    def moment(us: float) -> float | None:
        return _figure(field, us) if timed else None

    def name(at: int | None) -> str | None:
        return None if at is None else devices[at].name

    steps = [
        PlanStep(
            device=devices[step.device].name,
            operations=[workload.operations[at].name for at in step.operations],
            estimated_us=_figure(field, us),
            launch_us=problem.launches[step.device],
            start_us=moment(start),
            end_us=moment(end),
        )
        for step, (us, start, end) in zip(priced.steps, priced.spans, strict=True)
    ]
    movements = [
        Movement(
            kind=move.kind,
            tensor=move.tensor.operand.name,
            from_=name(move.source),
            to=name(move.target),
            on=name(move.on),
            bytes=move.tensor.bytes,
            estimated_us=round(move.us, 3),
            source=move.origin,
            start_us=moment(move.start_us),
        )
        for move in priced.moves
    ]
    total, permuters = work.total(), [devices[move.on] for move in priced.moves if move.on is not None]
    return Plan(
        device=used[0].name,
        host=used[0].host,
        steps=steps,
        movements=movements,
        shares={devices[at].name: round(share / total, 4) if total else 1 for at, share in work.most_common()},
        revisions={device.name: device.revision for device in used + permuters},
        search=search,
        notes=list(_notes(problem, priced, used)),
        **_estimate(field, used, priced.us, priced.energy),
    )


def _notes(problem: CostModel, priced: Priced, used: list[Device]) -> Iterator[str]:
    workload = problem.workload
    for device in used:
        if capabilities_of(device).support.operations is None:
            yield f"{device.name} lists no operators, so it is assumed to run everything."
    if workload.dynamic_inputs:
        names = ", ".join(f"'{name}'" for name in workload.dynamic_inputs[:5])
        yield f"The size of {names} is not known, so it counts as 1 and there is no estimate. Give `shapes` or --shape."
    unpriced = {
        (problem.devices[step.device].name, workload.works[workload.kind_of[at]].type)
        for step in priced.steps
        for at in step.operations
        if problem.times[at][step.device] >= LAST_RESORT
    }
    for name, kind in sorted(unpriced, key=str):
        label = "some of the types used" if kind is None else kind.name
        yield f"{name} states no performance for {label}, so it is a last resort and the plan has no estimate."
    if loops := sum(operation.op in ("Loop", "Scan") for operation in workload.operations):
        yield f"{loops} loops are priced for one pass each."
