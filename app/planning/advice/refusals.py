"""Advice that names what a device refuses. Muster cannot make that edit, so it plans as if the device agreed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from app.base.units import binary_size, counted, memory_name, size
from app.capability.index import UNLIMITED
from app.capability.reasons import Reason, ReasonCode
from app.fleet.device import Device
from app.graph.ir import describe_shape
from app.graph.memory import constant_bytes, working_peak
from app.planning.advice.trial import OPERATIONS_LISTED, Trial
from app.planning.compiled import CompiledGraph
from app.planning.cost.model import capabilities_of
from app.schemas.measurements import Result
from app.schemas.plans import Advice, Plan

_OPERATORS_TRIED = 6


def remove_refused_operators(trial: Trial) -> Iterator[Advice]:
    """For the operators that are refused most often."""
    counts: Counter[str] = Counter()
    for refused in trial.refused.values():
        counts |= Counter(_op_of(name, trial) for name in refused)
    for op, _ in counts.most_common(_OPERATORS_TRIED):
        new = _plan_if_accepted(op, trial)
        if new is None:
            continue
        for device in new.shares:
            refused = {name: x for name, x in trial.refused.get(device, {}).items() if _op_of(name, trial) == op}
            if refused:
                splits_saved = len(trial.plan.steps) - len(new.steps) if trial.plan else 0
                edit = _describe_refusal(device, op, refused, splits_saved)
                yield from trial.if_better("operator", edit, new, op=op, operations=list(refused)[:OPERATIONS_LISTED])
                break


def _op_of(operation_name: str, trial: Trial) -> str:
    return trial.workload.operations[trial.workload.index[operation_name]].op


def _plan_if_accepted(op: str, trial: Trial) -> Plan | None:
    eligible = trial.eligible
    compiled = {
        name: _as_if_taken(op, each, trial) for name, each in eligible.compiled.items() if name in trial.refused
    }
    evidence = replace(eligible.evidence.without_figures(), compiled={**eligible.evidence.compiled, **compiled})
    return trial.replan(trial.workload.assuming_supported(op), evidence, trial.promising_devices)


def _as_if_taken(op: str, compiled: CompiledGraph, trial: Trial) -> Result:
    """The NPU is taken to be as quick at these operations, for their size, as at its others."""
    workload = trial.workload
    result = compiled.result
    added = [at for at, x in enumerate(workload.operations) if x.op == op and not compiled.taken[at]]
    indices = {origin.index for at in added for origin in workload.operations[at].origins}
    operations = [x.model_copy(update={"accelerated": True}) if x.index in indices else x for x in result.operations]
    us = result.accelerator_us
    if us and compiled.taken.any():
        us *= 1 + workload.operation_reference_us[added].sum() / workload.operation_reference_us[compiled.taken].sum()
    return result.model_copy(update={"operations": operations, "accelerator_us": us})


def _describe_refusal(device: str, op: str, refused: dict[str, list[Reason]], splits: int) -> str:
    first, reasons = next(iter(refused.items()))
    cause = f", which causes {counted(splits, 'split')}" if splits > 0 else ""
    why = " ".join(reason.detail for reason in reasons if reason.code != ReasonCode.OPERATOR_UNSUPPORTED)
    edit = f"At '{first}': {why} With that changed" if why else "With that gone"
    return f"{device} refuses {counted(len(refused), f'{op} operation')}{cause}. {edit}"


def lower_peak_memory(trial: Trial) -> Iterator[Advice]:
    """For the first promising device that would be used if the model fitted."""
    for device in trial.promising_devices:
        shortfall = _shortfall(device, trial)
        if shortfall is None:
            continue
        new = _plan_if_it_fitted(device, trial)
        if new and device.name in new.shares:
            peak = working_peak(trial.workload.graph)
            edit = f"{device.name} has too little memory. {shortfall} {_describe_memory(trial)} If it fitted"
            yield from trial.if_better("memory", edit, new, operations=[peak.operation.name] if peak.operation else [])
            return


def _shortfall(device: Device, trial: Trial) -> str | None:
    if compiled := trial.eligible.compiled.get(device.name):
        for kind, use in (compiled.result.memory or {}).items():
            if use.available_bytes is not None and use.needed_bytes > use.available_bytes:
                needed = f"{binary_size(use.needed_bytes)} of {memory_name(kind)}"
                return f"It needs {needed}, and has {binary_size(use.available_bytes)}."
        return None
    reasons = trial.eligible.reasons_against_model(device)
    return " ".join(reason.detail for reason in reasons if reason.code == ReasonCode.MEMORY_EXCEEDED) or None


def _plan_if_it_fitted(device: Device, trial: Trial) -> Plan | None:
    evidence = trial.eligible.evidence
    if result := evidence.compiled.get(device.name):
        compiled = {**evidence.compiled, device.name: result.model_copy(update={"error": None})}
        ruled_out = {name: why for name, why in evidence.ruled_out.items() if name != device.name}
        evidence = replace(evidence, compiled=compiled, ruled_out=ruled_out)
    unlimited = replace(device, capabilities=replace(capabilities_of(device), memory=UNLIMITED))
    return trial.replan(None, evidence, [unlimited if x is device else x for x in trial.promising_devices])


def _describe_memory(trial: Trial) -> str:
    graph = trial.workload.graph
    peak = working_peak(graph)
    weights = f"The weights take {size(constant_bytes(graph))}"
    if peak.largest is None:
        return f"{weights}."
    tensor = f"'{peak.largest.name}' {describe_shape(peak.largest.shape)} ({size(peak.largest.nbytes)})"
    where = f", at '{peak.operation.name}'" if peak.operation else ""
    return f"{weights}, and {tensor} sets the working peak of {size(peak.bytes)}{where}."
