"""The one call that places a graph and starts its run, for the API and the dashboard."""

import asyncio
import contextlib
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta

from app.errors import Conflict, Unavailable
from app.fleet.device import DeviceStatus
from app.graph.ir import Array
from app.schemas.placements import Placement, PlacementRequest, Run, RunStatus
from app.schemas.plan_options import PlanOptions
from app.schemas.plans import Advice, Decision
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.models.inputs import check_can_run, check_has_kernels
from app.services.placements.planner import Planner, PlanningContext
from app.services.runs.driver import RunDriver
from app.services.runs.steps import Job, RunnablePlan, steps_of, worker_steps
from app.services.upkeep import Budget
from app.serving.pool import WorkerPool
from app.settings import Settings
from app.store.database import Database, new_id, now, read_version
from app.store.files import Files
from app.store.serving import placements, runs
from app.store.serving.placements import Idempotency, KeyTaken, StoredPlacement
from app.store.serving.runs import StoredRun, StoredTensors

_LARGEST_GRAPH_KEPT_WITHOUT_RUN_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Submitted:
    placement: Placement
    # None for a request without inputs.
    run: Run | None


def idempotency_of(actor: TokenInfo, key: str | None, request: PlacementRequest, body: bytes) -> Idempotency | None:
    """Builds the record for an Idempotency-Key header. Each token has keys of its own."""
    if not key:
        return None
    return Idempotency(
        key=hashlib.sha256(f"{actor.name}\n{key}".encode(errors="replace")).hexdigest(),
        request_digest=hashlib.sha256(f"{request.model}@{request.version}\n".encode() + body).hexdigest(),
    )


def check_rights(actor: TokenInfo, request: PlacementRequest) -> None:
    require(actor, Right.READ if request.inputs is None else Right.RUN)
    if request.record_timings:
        require(actor, Right.ADMINISTER)  # No other role may both run graphs and change devices.


@dataclass(eq=False)
class Submissions:
    _database: Database
    _files: Files
    _planner: Planner
    _driver: RunDriver
    _pool: WorkerPool
    _budget: Budget
    _settings: Settings

    async def submit(
        self, actor: TokenInfo, request: PlacementRequest, idempotency: Idempotency | None = None
    ) -> Submitted:
        """Places the graph and, if there are inputs, stores and starts its run. `RunDriver.wait` gives the end."""
        check_rights(actor, request)
        accepted = await asyncio.to_thread(self.accept, actor, request, idempotency)
        if isinstance(accepted, Submitted):
            return accepted
        self._driver.start(accepted)
        return Submitted(accepted.plan.placement, accepted.run)

    def _accept(
        self, actor: TokenInfo, request: PlacementRequest, idempotency: Idempotency | None = None
    ) -> Job | Submitted:
        """Plans, and stores the placement together with its run. Returns a job if there is one to start."""
        context = self._planner.unresolved_context(request, request.inputs)
        options = request.plan_options()
        if context.inputs is None:
            context = self._planner.resolve(context)
            placement = self._placement(context, options, *self._planner.decide(context, options, request.advice))
        else:
            context, placement = self._place_run(context, options, request)
        job = stored_run = None
        if context.inputs is not None:
            plan = _runnable(placement, options, context)
            job, stored_run = self._with_inputs_stored(self.new_job(plan, context.inputs, request))
        stored = StoredPlacement(placement, context.resolved.digest, idempotency, self._keep_posted_graph(context))
        with self._database.write(durable=False) as connection:
            placements.add(connection, stored, actor.name)
            if stored_run:
                runs.add(connection, stored_run, self._driver.replica)
        self._budget.note(graph_bytes=stored.graph_bytes or 0)
        return job or Submitted(placement, None)

    def _keep_posted_graph(self, context: PlanningContext) -> int | None:
        """Stores the posted graph. Returns the number of bytes kept, or None if no graph was posted."""
        graph = context.posted_graph
        if graph is None:
            return None
        if context.inputs is None and len(graph) > _LARGEST_GRAPH_KEPT_WITHOUT_RUN_BYTES:
            return 0
        self._files.put(graph)
        return len(graph)

    def accept(self, actor: TokenInfo, request: PlacementRequest, idempotency: Idempotency | None) -> Job | Submitted:
        """The caller checks the rights, and starts the job. A key that was seen before gets the first answer."""
        if idempotency is None:
            return self._accept(actor, request)
        try:
            return self._first_answer(idempotency) or self._accept(actor, request, idempotency)
        except KeyTaken:
            answer = self._first_answer(idempotency)
            assert answer is not None
            return answer

    def _first_answer(self, idempotency: Idempotency) -> Submitted | None:
        with self._database.read() as connection:
            stored = placements.find(connection, idempotency_key=idempotency.key)
            if stored is None:
                return None
            latest = runs.recent(connection, 1, placement_id=stored.placement.id)
        if stored.idempotency != idempotency:
            raise Conflict("This Idempotency-Key was used for another request. Use a new key for each new request.")
        return Submitted(stored.placement, latest[0] if latest else None)

    async def run_placed(self, actor: TokenInfo, placement: Placement, request: PlacementRequest) -> Run:
        """Runs a stored plan as it is. `request` is the one that made it, with inputs."""
        check_rights(actor, request)
        job = await asyncio.to_thread(self._accept_placed, placement, request)
        self._driver.start(job)
        return job.run

    def _accept_placed(self, placement: Placement, request: PlacementRequest) -> Job:
        context = self._planner.resolve(self._planner.unresolved_context(request, request.inputs))
        _check_still_holds(placement, context)
        if request.verify or not context.runs_file(placement):
            check_has_kernels(context.resolved)
        check_can_run(context.resolved, self._settings.max_run_bytes)
        self._check_capacity()
        plan = _runnable(placement, request.plan_options(), context)
        job, stored_run = self._with_inputs_stored(self.new_job(plan, context.inputs or {}, request))
        with self._database.write(durable=False) as connection:
            runs.add(connection, stored_run, self._driver.replica)
        return job

    def accept_if_current(self, job: Job) -> Job | None:
        """Stores a run on an earlier plan. Returns None if only `accept` can answer, as when the store has changed."""
        if self._is_full:
            return None
        with contextlib.suppress(KeyTaken):
            job, stored_run = self._with_inputs_stored(job)
            with self._database.write(durable=False) as connection:
                if read_version(connection) != job.plan.store_version:
                    return None
                job.plan.store_if_copy(connection)
                runs.add(connection, stored_run, self._driver.replica)
            return job
        return None

    def _place_run(
        self, context: PlanningContext, options: PlanOptions, request: PlacementRequest
    ) -> tuple[PlanningContext, Placement]:
        """Plans a run. The returned context is resolved, unless a runtime runs the model's file."""
        if context.base.operators_without_kernel and context.serving_runtimes:
            # No shared worker could imitate a device for this model.
            options = options.model_copy(update={"require_worker": True})
        needs_graph = request.advice or request.verify
        if not needs_graph and (decision := self._planner.decide_on_file(context, options)):
            check_can_run(context.base, self._settings.max_run_bytes)
            self._check_capacity()
            return context, self._placement(context, options, decision, None)
        context = self._planner.resolve(context)
        if request.verify or not context.serving_runtimes:
            check_has_kernels(context.resolved)
        check_can_run(context.resolved, self._settings.max_run_bytes)
        self._check_capacity()
        decision, advice = self._planner.decide(context, options, request.advice)
        if not context.runs_file(decision):
            check_has_kernels(context.resolved)
        return context, self._placement(context, options, decision, advice)

    def _placement(
        self, context: PlanningContext, options: PlanOptions, decision: Decision, advice: list[Advice] | None
    ) -> Placement:
        asked = options.to_json() | {"shapes": context.resolved.shapes}
        if context.draft:
            asked["draft"] = context.draft
        return Placement(
            **dict(decision),
            id=new_id(),
            created_at=now(),
            model=context.model.name if context.model else None,
            version=context.model.version if context.model else None,
            options=asked,
            reference_kernels=[] if context.runs_file(decision) else context.resolved.operators_on_reference_code,
            advice=advice,
        )

    @property
    def _is_full(self) -> bool:
        return self._driver.unfinished >= self._settings.max_queued_runs

    def _check_capacity(self) -> None:
        if not self._pool.workers:
            raise Unavailable("No worker is live. Start one with `muster worker`, or serve with --workers 1.")
        if self._is_full:
            raise Unavailable(f"{self._driver.unfinished} runs are waiting, which is the limit. Try again shortly.")

    def new_job(self, plan: RunnablePlan, inputs: Mapping[str, Array], request: PlacementRequest) -> Job:
        for step in worker_steps(plan.steps):
            if not self._pool.has_worker(step.worker):
                raise Unavailable(f"{step.device} has no worker, and no shared numpy worker is live to imitate it.")
        placement = plan.placement
        run = Run(
            id=new_id(),
            placement=placement.id,
            status=RunStatus.RUNNING if self._pool.has_idle_worker(plan.steps[0].worker) else RunStatus.QUEUED,
            model=placement.model,
            device=placement.device,
            estimated_us=placement.estimated_us,
            created_at=now(),
        )
        longest = self._settings.max_run_seconds
        allowed = timedelta(seconds=min(request.timeout_seconds or longest, longest))
        return Job(run, plan, request.run_options(), inputs, run.created_at + allowed)

    def _with_inputs_stored(self, job: Job) -> tuple[Job, StoredRun]:
        tensors = StoredTensors.of(job.inputs, self._files, f"inputs of {job.run.id}")
        return replace(job, inputs_digest=tensors.digest), job.stored(job.run, tensors)


def _check_still_holds(placement: Placement, context: PlanningContext) -> None:
    if context.resolved.shapes != placement.options["shapes"]:
        raise Conflict("The inputs have other shapes than this plan was made for. Plan again with their sizes.")
    if context.variant_of(placement).settings != placement.variant:
        raise Conflict(f"{placement.device} uses another variant than this plan was made for. Plan again.")
    for name, revision in placement.revisions.items():
        device = context.fleet.find(name)
        if device is None or device.revision != revision:
            raise Conflict(f"{name} has changed since this plan was made. Plan again.")
        lacks_worker = placement.options.get("requireWorker") and name not in context.evidence.live
        if device.quarantine or device.status is DeviceStatus.OFFLINE or lacks_worker:
            raise Conflict(f"{name} takes no such work now. Plan again.")


def _runnable(placement: Placement, options: PlanOptions, context: PlanningContext) -> RunnablePlan:
    steps = steps_of(context.resolved, placement, context.fleet, context.evidence.live, options.relaxed)
    device = context.fleet.find(placement.device)
    variant = context.variant_of(placement)
    return RunnablePlan(placement, options, context.resolved, steps, device, variant, context.fleet.version)
