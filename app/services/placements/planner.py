"""Answers planning questions about a posted or stored graph. Stores nothing."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from app.errors import Fault, InvalidGraph, NoDevice
from app.fleet.snapshot import Fleet
from app.graph.ir import Array
from app.planning.advice import advise
from app.planning.eligible import EligibleDevices
from app.planning.evidence import FleetEvidence
from app.planning.place import place
from app.planning.ranking import rank_hosts
from app.planning.support_report import support_report
from app.schemas.models import ModelInfo
from app.schemas.placements import PlanRequest, Ranking, SupportReport, SupportRequest
from app.schemas.plan_options import PlanOptions
from app.schemas.plans import Advice, Decision
from app.services.fleet_cache import FleetCache
from app.services.models.catalog import Models
from app.services.models.graphs import Graphs, ResolvedModel
from app.services.models.observations import Observations
from app.services.paging import number_in
from app.services.placements.inputs import decode_inputs


@dataclass(frozen=True)
class PlanningContext:
    """A graph at its shapes, and the state of the fleet in which it is planned."""

    resolved: ResolvedModel
    model: ModelInfo | None
    # The text of a graph that came in the request.
    posted: bytes | None
    inputs: Mapping[str, Array] | None
    fleet: Fleet
    evidence: FleetEvidence


class Planner:
    def __init__(
        self,
        fleet_cache: FleetCache,
        graphs: Graphs,
        models: Models,
        observations: Observations,
        loads: Callable[[], Mapping[str, int]],
    ) -> None:
        self._fleet_cache, self._graphs, self._models = fleet_cache, graphs, models
        self._observations, self._loads = observations, loads

    def subject(self, choice: PlanRequest | SupportRequest, given: Mapping[str, Any] | None = None) -> PlanningContext:
        fleet, model, posted = self._fleet_cache.fleet(), None, None
        if choice.model is not None:
            model = self._models.as_of(fleet.version, choice.model, choice.version)
            base = self._graphs.load(model.digest)
        else:
            posted = json.dumps(choice.graph).encode()
            try:
                base = self._graphs.read(hashlib.sha256(posted).hexdigest(), posted)
            except InvalidGraph as error:
                raise InvalidGraph.of([Fault("/graph" + x.pointer, x.code, x.detail) for x in error.faults]) from None
        inputs = None if given is None else decode_inputs(base.graph, given)
        shapes = {**choice.shapes, **{name: array.shape for name, array in (inputs or {}).items()}}
        resolved = self._graphs.with_shapes(base, shapes)
        evidence = self._observations.evidence(resolved, fleet, choice.relaxed, self._loads())
        return PlanningContext(resolved, model, posted, inputs, fleet, evidence)

    def decide(
        self, subject: PlanningContext, options: PlanOptions, with_advice: bool
    ) -> tuple[Decision, list[Advice] | None]:
        question = subject.resolved.workload, subject.fleet, options, subject.evidence
        try:
            decision = place(*question)
        except NoDevice as refusal:
            if with_advice:
                refusal.extra["advice"] = [advice.model_dump(mode="json") for advice in advise(*question, None)]
            raise
        return decision, advise(*question, decision) if with_advice else None

    def rank(self, request: PlanRequest, cursor: str | None = None) -> Ranking:
        subject, start = self.subject(request), number_in(cursor) or 0
        options = request.options().model_copy(update={"across_hosts": False})
        end = start + max(request.limit, 1)
        found, total = rank_hosts(
            EligibleDevices(subject.resolved.workload, subject.fleet, options, subject.evidence), end
        )
        return Ranking(items=found[start:], next=str(end) if end < total else None, total=total)

    def support(self, name: str, request: SupportRequest) -> SupportReport:
        subject = self.subject(request)
        device = subject.fleet.get(name)
        return support_report(subject.resolved.workload, device, subject.evidence, relaxed=request.relaxed)
