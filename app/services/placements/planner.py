"""Answers planning questions about a posted or stored graph. Stores nothing."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from app.errors import Fault, FileDamaged, InvalidGraph, NoDevice
from app.fleet.device import Device, DeviceStatus
from app.fleet.snapshot import Fleet
from app.graph import tensors
from app.graph.ir import Array
from app.planning import report
from app.planning.advice import advise
from app.planning.eligible import EligibleDevices
from app.planning.evidence import FleetEvidence
from app.planning.place import place
from app.planning.ranking import rank_hosts
from app.planning.support_report import support_report
from app.results.variants import DEFAULTS, KeyedVariant
from app.schemas.models import ModelInfo
from app.schemas.placements import PlanRequest, Ranking, SupportReport, SupportRequest
from app.schemas.plan_options import PlanOptions
from app.schemas.plans import Advice, Candidate, Decision, Plan, Rejection
from app.services.fleet_cache import FleetCache
from app.services.measurements.evidence import EvidenceCache
from app.services.models.catalog import Models
from app.services.models.graphs import Graphs, ResolvedModel
from app.services.models.inputs import decode_inputs, unsendable_output
from app.services.paging import number_in
from app.serving.pool import WorkerPool


@dataclass(frozen=True)
class PlanningContext:
    """A graph at its shapes, and the state of the fleet in which it is planned."""

    resolved: ResolvedModel
    # The same with its open sizes left open.
    base: ResolvedModel
    # One of: the stored model, the text of a graph that came in the request, or a draft's id.
    model: ModelInfo | None
    posted_graph: bytes | None
    draft: str | None
    inputs: Mapping[str, Array] | None
    fleet: Fleet
    evidence: FleetEvidence

    @property
    def serving_runtimes(self) -> set[str]:
        """The devices whose live worker takes the model's own file."""
        return _taking(self.base.graph.format, self.fleet, self.evidence.live)

    def variant_of(self, plan: Plan) -> KeyedVariant:
        """The one that is in use now. A choice is for the whole model, so a split plan has the defaults."""
        return self.evidence.variant_on(plan.device) if plan.is_on_one_device else DEFAULTS

    def runs_file(self, plan: Plan) -> bool:
        return plan.is_on_one_device and plan.device in self.serving_runtimes


def _taking(file_format: str | None, fleet: Fleet, names: Iterable[str]) -> set[str]:
    devices = filter(None, map(fleet.find, names))
    return {x.name for x in devices if file_format in x.formats}


@dataclass(eq=False)
class Planner:
    _fleet_cache: FleetCache
    _graphs: Graphs
    _models: Models
    _evidence_cache: EvidenceCache
    _pool: WorkerPool

    def context(self, request: PlanRequest | SupportRequest) -> PlanningContext:
        return self.resolve(self.unresolved_context(request))

    def resolve(self, context: PlanningContext) -> PlanningContext:
        return replace(context, resolved=self._graphs.with_shapes(context.base, context.resolved.shapes))

    def unresolved_context(
        self, request: PlanRequest | SupportRequest, raw_inputs: Mapping[str, Any] | None = None
    ) -> PlanningContext:
        """Cheap for any shapes, as only the graph's inputs get them."""
        fleet = self._fleet_cache.fleet()
        model = None
        posted_graph = None
        if request.draft:
            base = self._graphs.load(self._models.draft(request.draft).digest)
        elif request.model is None:
            posted_graph = json.dumps(request.graph).encode()
            base = self._read_posted(posted_graph)
        else:
            model = self._models.get_cached(request.model, request.version, fleet.version)
            base = self._graphs.load(model.graph_digest)
        base = self._graphs.taking(base, raw_inputs or ())
        inputs = None if raw_inputs is None else decode_inputs(base.graph, raw_inputs)
        input_shapes = {name: array.shape for name, array in (inputs or {}).items()}
        resolved = self._graphs.unresolved(base, {**request.shapes, **input_shapes})
        name = model.name if model else None
        evidence = self._evidence_cache.evidence(name, base, resolved, fleet, request.relaxed, self._pool.loads())
        return PlanningContext(resolved, base, model, posted_graph, request.draft, inputs, fleet, evidence)

    def _read_posted(self, text: bytes) -> ResolvedModel:
        try:
            return self._graphs.read(hashlib.sha256(text).hexdigest(), text)
        except InvalidGraph as error:
            raise InvalidGraph.of([Fault("/graph" + x.pointer, x.code, x.detail) for x in error.faults]) from None

    def decide(
        self, context: PlanningContext, options: PlanOptions, with_advice: bool
    ) -> tuple[Decision, list[Advice] | None]:
        workload = context.resolved.workload

        def advice_for(decision: Decision | None) -> list[Advice]:
            return advise(workload, context.fleet, options, context.evidence, decision)

        try:
            decision = place(workload, context.fleet, options, context.evidence)
        except NoDevice as refusal:
            if with_advice:
                refusal.extra["advice"] = [advice.model_dump(mode="json") for advice in advice_for(None)]
            raise
        return decision, advice_for(decision) if with_advice else None

    def decide_on_file(self, context: PlanningContext, options: PlanOptions) -> Decision | None:
        """The decision, if it is for a runtime to run the model's file. That needs no graph at these very shapes."""
        needs_true_sizes = options.deadline_us or options.pin or options.exclude
        if needs_true_sizes or not context.resolved.shapes or not context.serving_runtimes:
            return None
        planned = context.base
        can_be_estimated = not planned.operators_without_kernel
        if (
            can_be_estimated
            and len(EligibleDevices(planned.workload, context.fleet, options, context.evidence).usable) > 1
        ):
            # Which device is best depends on the sizes, but only roughly.
            planned = self._graphs.of_similar_size(context.base, context.resolved.shapes)
        workload = planned.workload if planned.key == context.resolved.key else planned.workload.stand_in
        try:
            decision = place(workload, context.fleet, options, context.evidence)
        except NoDevice:
            return None
        return decision if context.runs_file(decision) else None

    def may_run(self, model: ModelInfo) -> bool:
        """Whether its tensors can be sent, and Muster has its kernels or a live worker's runtime takes its file."""
        if any(tensor.dtype not in tensors.DTYPES for tensor in model.inputs):
            return False
        has_odd_outputs = any(tensor.dtype not in tensors.DTYPES for tensor in model.outputs)
        try:
            if has_odd_outputs and unsendable_output(self._graphs.load(model.graph_digest).graph):
                return False
        except FileDamaged:
            return False
        return not model.unrunnable or bool(_taking(model.format, self._fleet_cache.fleet(), self._pool.loads()))

    def rank(self, request: PlanRequest, cursor: str | None = None) -> Ranking:
        context = self.context(request)
        options = request.plan_options().model_copy(update={"across_hosts": False})
        start = number_in(cursor) or 0
        end = start + max(request.limit, 1)
        eligible = EligibleDevices(context.resolved.workload, context.fleet, options, context.evidence)
        found, total = rank_hosts(eligible, end)
        return Ranking(items=found[start:], next=str(end) if end < total else None, total=total)

    def able_alone(self, context: PlanningContext) -> list[str]:
        """The devices that could run the whole graph now, quickest first."""
        eligible = EligibleDevices(context.resolved.workload, context.fleet, PlanOptions(), context.evidence)
        return [context.fleet[slot].name for slot in eligible.candidates.tolist()]

    def each_alone(self, context: PlanningContext, devices: Sequence[Device]) -> dict[str, Candidate | Rejection]:
        """How each would do with the whole graph, even if it is offline or quarantined now."""
        fleet = Fleet.of(*(replace(device, status=DeviceStatus.UNKNOWN, quarantine=None) for device in devices))
        options = PlanOptions().model_copy(update={"limit": len(devices)})
        eligible = EligibleDevices(context.resolved.workload.detached(), fleet, options, context.evidence)
        return {x.device: x for x in report.candidates(eligible)} | {x.device: x for x in report.rejections(eligible)}

    def support(self, name: str, request: SupportRequest) -> SupportReport:
        context = self.context(request)
        device = context.fleet.get(name)
        return support_report(context.resolved.workload, device, context.evidence, relaxed=request.relaxed)
