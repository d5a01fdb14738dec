"""Describes a measurement for the store: what it is of, and what its time was expected to be."""

import hashlib
import json

from app.capability.index import TIME
from app.fleet.device import Device
from app.fleet.snapshot import Fleet
from app.planning.cost.fleet_costs import price_fleet
from app.planning.cost.workload import LAST_RESORT
from app.results.cases import case_key, speaks_for_usual_lengths
from app.results.standing import Asked
from app.schemas.agents import Task
from app.schemas.checks import Draft
from app.schemas.measurements import Lengths, Scenario
from app.schemas.models import ModelInfo
from app.services.models.graphs import ResolvedModel, equivalent_keys
from app.store.results.measurements import Expectation, Subject


def conditions_of(key: str, relaxed: bool) -> str:
    """For a resolved model's key. Stored measurements hold this hash, so it never changes."""
    return hashlib.sha256(json.dumps([key, relaxed]).encode()).hexdigest()


def asked_about(base: ResolvedModel, resolved: ResolvedModel, relaxed: bool) -> Asked:
    keys = equivalent_keys(base, resolved)
    return Asked({conditions_of(key, relaxed=False) for key in keys}, {conditions_of(key, relaxed) for key in keys})


def subject_of(
    device: str,
    file: ModelInfo | Draft | None,
    resolved: ResolvedModel,
    relaxed: bool = False,
    inputs_digest: str | None = None,
    task: Task | None = None,
    lengths: Lengths | None = None,
) -> Subject:
    """`file` is None for a graph that was posted, and `task` for what no benchmark asked for."""
    graph = resolved.graph
    shapes = {name: list(resolved.shapes.get(name, graph.operands[name].sizes)) for name in graph.inputs}
    model = file if isinstance(file, ModelInfo) else None
    key = resolved.key
    if lengths and not speaks_for_usual_lengths(lengths):
        key += json.dumps(lengths.as_shapes)
    return Subject(
        device=device,
        graph_digest=resolved.digest,
        conditions=conditions_of(key, relaxed),
        case_key=case_key(file.name if file else None, shapes.values(), inputs_digest, relaxed, task, lengths),
        shapes=lengths.as_shapes if lengths else shapes,
        model=model.name if model else None,
        model_version=model.version if model else None,
        draft=file.name if isinstance(file, Draft) else None,
        scenario=task.scenario if task else Scenario.BURST,
        rate=task.rate if task else None,
        metrics={"fileBytes": file.bytes} if file else {},
    )


def expectation_of(resolved: ResolvedModel, device: Device | None, relaxed: bool = False) -> Expectation:
    """The expected time is stored beside the measured one, for estimates to learn from."""
    workload = resolved.workload
    if device is None or not workload.has_countable_work:
        return Expectation()
    estimated_us = float(price_fleet(workload.detached(), Fleet.of(device), relaxed).alone[0, TIME])
    if estimated_us >= LAST_RESORT:
        return Expectation(workload.total_reference_us)
    return Expectation(workload.total_reference_us, estimated_us, device.revision)
