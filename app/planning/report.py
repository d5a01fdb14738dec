"""Turns a priced plan into the answer that a caller reads."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, Literal

from app.base.units import counted, duration
from app.capability.document import Source
from app.capability.index import ENERGY, TIME
from app.fleet.device import Device
from app.graph.work import REFERENCE_WATTS
from app.planning.compiled import compiled_range_us
from app.planning.cost.checker import PricedPlan
from app.planning.cost.model import CostModel, Step, Steps, capabilities_of
from app.planning.cost.workload import LAST_RESORT, Workload
from app.planning.eligible import EligibleDevices, evidence_of_document
from app.planning.strategies.heft import Heft
from app.results.variants import variant_text
from app.schemas.plan_options import Executor
from app.schemas.plans import Candidate, Evidence, MemoryNeed, Movement, Plan, PlanStep, Rejection, SubgraphPlan

SearchQuality = Literal["exact", "bounded", "rule"]


def candidates(eligible: EligibleDevices) -> list[Candidate]:
    found = []
    for slot in eligible.candidates[: eligible.options.limit]:
        device = eligible.fleet[slot]
        is_whole = device.name in eligible.whole_costs
        if is_whole:
            figures = _whole_figures(eligible, device)
        else:
            figures = _estimate(eligible, evidence_of_document(device), eligible.alone[slot, TIME])
            figures["checked"] = _is_checked_alone(eligible, device)
        figures |= _energy_figures(eligible, [device], eligible.alone[slot, ENERGY], is_whole)
        variant = dict(eligible.evidence.variant_on(device.name).settings)
        found.append(Candidate(device=device.name, host=device.host, variant=variant, **figures))
    return found


def memory_need(workload: Workload) -> MemoryNeed:
    is_known = workload.has_known_sizes and not workload.is_stand_in
    _, weights_bytes, working_bytes = workload.footprint
    return MemoryNeed(weights_bytes=weights_bytes, peak_working_bytes=working_bytes if is_known else None)


def rejections(eligible: EligibleDevices) -> list[Rejection]:
    shown = [eligible.fleet[slot] for slot in eligible.rejected[: eligible.options.limit]]
    return [Rejection(device=device.name, reasons=eligible.reasons(device)) for device in shown]


def plan(eligible: EligibleDevices, costs: CostModel, priced: PricedPlan, search: SearchQuality) -> Plan:
    shares = _shares(costs, priced)
    used = [costs.devices[at] for at in shares]
    moves = [move for _, each in _with_bodies(costs, priced) for move in each.moves]
    helpers = [costs.devices[move.on] for move in moves if move.on is not None]
    has_estimate = _figure(costs.workload, priced.us) is not None
    steps = _steps(costs, priced, has_estimate)
    is_whole = priced.step_count == 1 and used[0].name in eligible.whole_costs
    if is_whole:
        figures = _whole_figures(eligible, used[0])
        us = figures["estimated_us"]
        steps = [steps[0].model_copy(update={"estimated_us": us, "start_us": us and 0.0, "end_us": us})]
        notes = list(_notes_on_compilers(eligible, used))
        if figures["evidence"] is Evidence.FITTED and used[0].name not in eligible.tried:
            name = used[0].name
            notes.append(f"The time is fitted to what {name} and the devices that behave like it have measured.")
    elif priced.step_count == 1 and costs.is_left_to_runtime[priced.steps[0].device]:
        figures = _estimate(eligible, Evidence.NONE, priced.us) | {"checked": False}
        notes = [f"Only the runtime of {used[0].name} can tell whether it runs this file. Ask it with `muster bench`."]
    else:
        figures = _summed_figures(eligible, costs, priced)
        notes = [*_notes_on_compilers(eligible, used), *_notes(costs, priced)]
    figures |= _energy_figures(eligible, used, priced.energy, is_whole)
    notes += [*_notes_on_heat(eligible, used, figures), *_notes_on_energy(eligible, used, figures["energy_evidence"])]
    if priced.step_count == 1:
        figures["variant"] = dict(eligible.evidence.variant_on(used[0].name).settings)
    notes += _notes_on_variants(eligible, used, priced)
    return Plan(
        device=used[0].name,
        host=used[0].host,
        steps=steps,
        movements=[] if costs.workload.is_stand_in else _movements(costs, priced, has_estimate),
        shares={costs.devices[at].name: share for at, share in shares.items()},
        revisions={device.name: device.revision for device in used + helpers},
        search=search,
        notes=notes,
        **figures,
    )


def _with_bodies(costs: CostModel, priced: PricedPlan) -> Iterator[tuple[CostModel, PricedPlan]]:
    """The plan, and every plan inside its control flow."""
    yield costs, priced
    for at, bodies in priced.bodies.items():
        for key, body in bodies.items():
            yield from _with_bodies(costs.bodies[at][key].costs, body)


def _figure(workload: Workload, value: float) -> float | None:
    """The value as it is reported: None if it rests on a missing performance figure or on other sizes."""
    return None if value >= LAST_RESORT or workload.dynamic_inputs or workload.is_stand_in else _rounded(value)


def _rounded(value: float) -> float:
    return float(f"{value:.10g}")


def _is_checked_alone(eligible: EligibleDevices, device: Device) -> bool:
    if device.name in eligible.tried:
        return True
    is_left_to_runtime = eligible.left_to_runtime[eligible.fleet.slots[device.name]]
    return not is_left_to_runtime and eligible.workload.is_listed_by(capabilities_of(device).support)


def _estimate(eligible: EligibleDevices, evidence: Evidence, us: float) -> dict[str, Any]:
    """The fields of `Estimated` for a time that was added up, without `checked`."""
    shown_us = _figure(eligible.workload, us)
    figures = {"estimated_us": shown_us}
    if shown_us is None:
        return figures | {"evidence": Evidence.NONE}
    low_us, high_us = eligible.evidence.errors[evidence].around(shown_us)
    range_us = round(low_us, 3), round(high_us, 3)
    return figures | {"source": Source.ESTIMATED, "evidence": evidence, "range_us": range_us}


def _summed_figures(eligible: EligibleDevices, costs: CostModel, priced: PricedPlan) -> dict[str, Any]:
    """The fields of `Estimated` for a plan of priced operations. It names the weakest evidence among its steps."""
    compiled_us = 0.0
    evidence = set()
    checked = True
    for step, (us, _, _) in zip(priced.steps, priced.spans, strict=True):
        device = costs.devices[step.device]
        if device.name in eligible.compiled:
            compiled_us += us
        elif costs.has_known_times[step.device]:
            evidence.add(Evidence.FITTED)
        else:
            evidence.add(evidence_of_document(device))
            checked &= costs.workload.is_listed_by(costs.capabilities[step.device].support, step.operations)
    for inner_costs, body in islice(_with_bodies(costs, priced), 1, None):
        for step in body.steps:
            evidence.add(evidence_of_document(costs.devices[step.device]))
            checked &= inner_costs.workload.is_listed_by(costs.capabilities[step.device].support, step.operations)
    weakest = _weakest(evidence or [Evidence.RATIOS])
    figures = _estimate(eligible, weakest, priced.us) | {"checked": checked}
    if compiled_us and figures["estimated_us"] is not None:
        low_us, high_us = compiled_range_us(compiled_us)
        other_low_us, other_high_us = eligible.evidence.errors[weakest].around(priced.us - compiled_us)
        figures["range_us"] = round(low_us + other_low_us, 3), round(high_us + other_high_us, 3)
    return figures


def _whole_figures(eligible: EligibleDevices, device: Device) -> dict[str, Any]:
    """The fields of `Estimated` for a device with a time for the whole graph."""
    time = eligible.whole_times[device.name]
    if time.us >= LAST_RESORT:
        return {"estimated_us": None, "evidence": time.evidence, "checked": True}
    return {
        "estimated_us": _rounded(time.us),
        "range_us": (_rounded(time.low_us), _rounded(time.high_us)),
        "source": Source.MEASURED if time.evidence is Evidence.MEASURED else Source.ESTIMATED,
        "evidence": time.evidence,
        "sustained": time.is_sustained,
        "checked": _is_checked_alone(eligible, device),
    }


def _energy_figures(eligible: EligibleDevices, used: list[Device], energy: float, is_whole: bool) -> dict[str, Any]:
    """The fields of `Estimated` for energy. `is_whole` says that the plan has a time for the whole graph."""
    evidence = _weakest(eligible.energy_evidence(device.name) for device in used)
    if evidence is Evidence.MEASURED and not is_whole:
        evidence = Evidence.FITTED
    # A measurement was made at the request's own sizes, even where the graph leaves them open.
    has_true_sizes = is_whole and evidence in (Evidence.MEASURED, Evidence.FITTED) and energy < LAST_RESORT
    shown = _rounded(energy) if has_true_sizes else _figure(eligible.workload, energy)
    if shown is None or evidence is Evidence.NONE:
        return {"estimated_energy": shown, "energy_evidence": Evidence.NONE}
    return {"estimated_energy": shown, "energy_uj": _rounded(energy * REFERENCE_WATTS), "energy_evidence": evidence}


def _weakest(evidence: Iterable[Evidence]) -> Evidence:
    return max(evidence, key=list(Evidence).index)


def _shares(costs: CostModel, priced: PricedPlan) -> dict[int, float]:
    """Each device's share of the reference CPU's time for the graph, largest first."""
    by_device = _reference_us_by_device(costs, priced.steps)
    total = by_device.total()
    return {device: round(us / total, 4) if total else 1 for device, us in by_device.most_common()}


def _reference_us_by_device(costs: CostModel, steps: Steps) -> Counter[int]:
    reference_us = costs.workload.operation_reference_us
    by_device: Counter[int] = Counter()
    for step in steps:
        by_device[step.device] += reference_us[[at for at in step.operations if at not in costs.bodies]].sum()
    for bodies in costs.bodies.values():
        for body in bodies.values():
            by_device.update({device: us / len(bodies) for device, us in _reference_us_by_device(*body).items()})
    return by_device


def _subgraphs(costs: CostModel, priced: PricedPlan, step: Step, has_estimate: bool) -> dict[str, SubgraphPlan]:
    found = {}
    for at in priced.bodies.keys() & step.operations:
        for key, body in priced.bodies[at].items():
            inner = costs.bodies[at][key].costs
            found[key] = SubgraphPlan(
                estimated_us=_figure(inner.workload, body.us) if has_estimate else None,
                steps=_steps(inner, body, has_estimate),
                movements=_movements(inner, body, has_estimate),
            )
    return found


def _steps(costs: CostModel, priced: PricedPlan, has_estimate: bool) -> list[PlanStep]:
    workload = costs.workload
    is_ranked = costs.options.executor is Executor.DATAFLOW and len(priced.steps) > 1
    ranks = Heft(costs).ranks if is_ranked else []
    return [
        PlanStep(
            device=costs.devices[step.device].name,
            operations=[workload.operations[at].name for at in step.operations],
            estimated_us=_figure(workload, us),
            launch_us=costs.launches[step.device],
            start_us=_figure(workload, start) if has_estimate else None,
            end_us=_figure(workload, end) if has_estimate else None,
            rank=max(ranks[at] for at in step.operations) if ranks else None,
            subgraphs=_subgraphs(costs, priced, step, has_estimate),
        )
        for step, (us, start, end) in zip(priced.steps, priced.spans, strict=True)
    ]


def _movements(costs: CostModel, priced: PricedPlan, has_estimate: bool) -> list[Movement]:
    def name(device: int | None) -> str | None:
        return None if device is None else costs.devices[device].name

    return [
        Movement(
            kind=move.kind,
            tensor=move.tensor.operand.name,
            from_=name(move.source),
            to=name(move.target),
            on=name(move.on),
            bytes=move.tensor.bytes,
            estimated_us=round(move.us, 3),
            source=move.origin,
            start_us=_figure(costs.workload, move.start_us) if has_estimate else None,
        )
        for move in priced.moves
    ]


def _notes_on_compilers(eligible: EligibleDevices, used: list[Device]) -> Iterator[str]:
    for device in used:
        if compiled := eligible.compiled.get(device.name):
            us = compiled.result.accelerator_us
            estimate = "gives no time" if us is None else f"estimates {duration(us)}"
            yield f"The compiler of {device.name} chose its operations, and {estimate} for them. Nothing ran there."


def _notes_on_variants(eligible: EligibleDevices, used: list[Device], priced: PricedPlan) -> Iterator[str]:
    for device in used:
        settings, key = eligible.evidence.variant_on(device.name)
        if key and priced.step_count > 1:
            yield f"{device.name} uses {variant_text(settings)} only for the whole model, and its defaults for a part."
        elif key and device.name not in eligible.tried:
            yield f"It was not measured with {variant_text(settings)} on {device.name}. Estimates go by the defaults."


def _notes_on_heat(eligible: EligibleDevices, used: list[Device], figures: Mapping[str, Any]) -> Iterator[str]:
    if not eligible.evidence.is_hot or figures["estimated_us"] is None:
        return
    names = " + ".join(device.name for device in used)
    if not figures.get("sustained"):
        yield f"No sustained time was measured on {names}, so it may be slower than this once it is hot."
    elif figures["evidence"] is Evidence.FITTED:
        yield f"No sustained time was measured on {names}. This is scaled by how much it slowed on other models."


def _notes_on_energy(eligible: EligibleDevices, used: list[Device], evidence: Evidence) -> Iterator[str]:
    names = " + ".join(device.name for device in used)
    if evidence is Evidence.FITTED and len(used) == 1:
        yield f"The energy is an estimate: its time by a power fitted to other models on {names}, and to the fleet."
    elif evidence is Evidence.FITTED:
        yield "The energy is an estimate: each device's time by the power that it drew for whole models."
    elif evidence is Evidence.RATIOS and eligible.metric == ENERGY:
        yield "The energy is an estimate from `powerUsage`, which is the same for every model."
    elif evidence is Evidence.NONE and eligible.asks_for_energy:
        yield f"No plan's energy is known, so {names} may not use the least. Measure with a meter to find out."


def notes_on_rivals(eligible: EligibleDevices, chosen: Plan) -> Iterator[str]:
    if eligible.metric != ENERGY or chosen.energy_uj is None:
        return
    if unknown := int((~eligible.has_energy[eligible.candidates]).sum()):
        yield f"The energy on {counted(unknown, 'device')} is not known, and so ranks last."


def _notes(costs: CostModel, priced: PricedPlan) -> Iterator[str]:
    workload = costs.workload
    by_document = [step for step in priced.steps if not costs.has_known_times[step.device]]
    inner_steps = [step for _, body in islice(_with_bodies(costs, priced), 1, None) for step in body.steps]
    for at in dict.fromkeys(step.device for step in by_document + inner_steps):
        if costs.capabilities[at].support.operations is None:
            yield f"{costs.devices[at].name} lists no operators, so it is assumed to run everything."
    if workload.is_stand_in:
        yield "A runtime takes the file at any shape, so there is no estimate. Place it without inputs to get one."
    elif workload.dynamic_inputs:
        names = ", ".join(f"'{name}'" for name in workload.dynamic_inputs[:5])
        yield f"The size of {names} is not known, so it counts as 1 and there is no estimate. Give `shapes` or --shape."
    unpriced = {
        (costs.devices[step.device].name, workload.works[workload.kind_of[at]].type)
        for step in by_document
        for at in step.operations
        if costs.times[at][step.device] >= LAST_RESORT
    }
    for name, operand_type in sorted(unpriced, key=str):
        label = "some of the types used" if operand_type is None else operand_type.name
        yield f"{name} states no performance for {label}, so it is a last resort and the plan has no estimate."
    if loops := sum(operation.op in ("Loop", "Scan") for operation in workload.operations):
        yield f"{loops} loops are priced for one pass each."
