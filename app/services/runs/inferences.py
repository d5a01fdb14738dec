"""Runs a graph for a caller who waits for its outputs."""

import asyncio
import itertools
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from app.base.batches import Batches
from app.base.cache import Cache
from app.base.threads import in_thread_if_large
from app.errors import Invalid, MusterError
from app.schemas.placements import Placement, PlacementRequest, Run, RunStatus
from app.schemas.tokens import TokenInfo
from app.services.fleet_cache import FleetCache
from app.services.measurements.observations import Observations
from app.services.metrics import Metrics
from app.services.models.inputs import decode_inputs
from app.services.runs.driver import RunDriver
from app.services.runs.execution import Execution
from app.services.runs.records import RunWithOutputs
from app.services.runs.steps import Job, RunnablePlan, worker_steps
from app.services.runs.submission import Submissions, Submitted, check_rights
from app.services.upkeep import Budget
from app.serving.pool import QuickSteps, WorkerPool
from app.store.database import Database, now, read_version
from app.store.files import Files
from app.store.serving import runs
from app.store.serving.placements import Idempotency, KeyTaken
from app.store.serving.runs import StoredTensors

# Until it is stored, a run can be neither listed nor cancelled.
_LONGEST_SECONDS = 1
_LARGEST_COMMIT = 256
# A brief run is done again if its plan turns out to be out of date, so this is the most that can be wasted.
_BRIEF_US = 10_000
_PLANS_KEPT = 16
_LONGEST_SHAPE_TEXT = 200


class _EndedRun(NamedTuple):
    job: Job
    outcome: RunWithOutputs


@dataclass(eq=False)
class BriefRuns:
    """Runs first and stores afterwards, for a caller who hears nothing until the run has ended.

    Such a run is written once, without its inputs, and in one commit with the others that end meanwhile.
    Use this class on the event loop.
    """

    _database: Database
    _files: Files
    _pool: WorkerPool
    _observations: Observations
    _metrics: Metrics
    _budget: Budget

    def __post_init__(self) -> None:
        self._quick_steps = QuickSteps(self._pool)
        self._commits: Batches[_EndedRun, bool] = Batches(self._commit_in_thread, _LARGEST_COMMIT)

    async def attempt(self, job: Job) -> RunWithOutputs | None:
        """Runs and stores the job. Returns None, storing nothing, if it fails, is slow or has an outdated plan."""
        execution = Execution(self._pool, self._files, job, max_attempts=1, quick_steps=self._quick_steps)
        allowed_seconds = (job.deadline - job.run.created_at).total_seconds()
        try:
            async with asyncio.timeout(min(allowed_seconds, _LONGEST_SECONDS)):
                outputs = await execution.outputs()
        except (TimeoutError, MusterError):
            return None
        ending = dict(execution.result) | {"status": RunStatus.SUCCEEDED, "finished_at": now()}
        outcome = RunWithOutputs(job.run.model_copy(update=ending), outputs)
        if not await self._commits.add(_EndedRun(job, outcome)):
            return None
        execution.note_time(self._observations)
        self._metrics.run_ended(outcome.run, execution.device_time_us)
        self._budget.note(output_bytes=outcome.nbytes)
        return outcome

    async def _commit_in_thread(self, ended: Sequence[_EndedRun]) -> list[bool]:
        try:
            return await asyncio.to_thread(self._commit, ended)
        except KeyTaken:
            return [False] * len(ended)  # One of them was sent twice, which the slow way sorts out.

    def _commit(self, ended: Sequence[_EndedRun]) -> list[bool]:
        """Stores the runs whose plans are still current, and returns a flag for each run."""
        stored = [
            job.stored(run, StoredTensors.of(outputs, self._files, f"outputs of {run.id}"))
            for job, (run, outputs) in ended
        ]
        with self._database.write(durable=False) as connection:
            version = read_version(connection)
            is_current = [job.plan.store_version == version for job, _ in ended]
            for job, _ in itertools.compress(ended, is_current):
                job.plan.store_if_copy(connection)
            if any(is_current):
                runs.add_ended(connection, list(itertools.compress(stored, is_current)))
        return is_current


@dataclass
class _Shared:
    """The state that requests with the same model, options and shapes share."""

    plan: RunnablePlan | None = None
    # Whether the last run reused the plan and was brief.
    is_brief: bool = False
    # When the plan is out of date, one request makes the next and the others wait for it.
    planning: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass(frozen=True)
class RunRequest:
    actor: TokenInfo
    asked: PlacementRequest
    idempotency: Idempotency | None
    # Without this or a key, the run joins the stored placement of a request like it.
    wants_own_placement: bool = False
    # The size of the JSON that its inputs came in, unless they are arrays already.
    text_bytes: int = 0

    @property
    def has_own_placement(self) -> bool:
        return self.wants_own_placement or self.idempotency is not None


@dataclass(eq=False)
class Inferences:
    """Equivalent requests for a stored model share one plan, until something changes that could change the plan."""

    _submissions: Submissions
    _driver: RunDriver
    _brief_runs: BriefRuns
    _pool: WorkerPool
    _fleet_cache: FleetCache

    def __post_init__(self) -> None:
        self._shared: Cache[Hashable, _Shared] = Cache(_PLANS_KEPT)

    async def run(self, request: RunRequest) -> tuple[Placement, RunWithOutputs]:
        """The run is in the store when this returns."""
        if request.asked.record_timings or request.asked.model is None:
            return await self._end_of(await self._submissions.submit(request.actor, request.asked, request.idempotency))
        check_rights(request.actor, request.asked)
        shared = self._shared.obtain(_sharing_key(request, self._pool.loads()), _Shared)
        plan = shared.plan
        job = await self._job_on(plan, request) if shared.is_brief else None
        if job and (outcome := await self._brief_runs.attempt(job)):
            shared.is_brief = _is_brief(outcome.run)
            return job.plan.placement, outcome
        accepted = await self._accept(shared, request)
        if isinstance(accepted, Submitted):
            return await self._end_of(accepted)
        self._driver.start(accepted)
        outcome = await self._driver.wait(accepted.run.id)
        shared.is_brief = shared.plan is plan and _is_brief(outcome.run)
        return accepted.plan.placement, outcome

    async def _end_of(self, submitted: Submitted) -> tuple[Placement, RunWithOutputs]:
        assert submitted.run is not None
        return submitted.placement, await self._driver.wait(submitted.run.id)

    async def _job_on(self, plan: RunnablePlan | None, request: RunRequest) -> Job | None:
        """None if the plan is already known not to serve."""
        if plan is None or plan.store_version != self._fleet_cache.last_version():
            return None
        if not all(self._pool.has_worker(step.worker) for step in worker_steps(plan.steps)):
            return None
        decode = partial(decode_inputs, plan.model.graph, request.asked.inputs or {})
        try:
            inputs = await in_thread_if_large(request.text_bytes, decode)
        except Invalid:
            return None  # Only the model as it is now can say what is wrong with them.
        if request.has_own_placement:
            plan = plan.copy_for(request.actor.name, request.idempotency)
        return self._submissions.new_job(plan, inputs, request.asked)

    async def _accept(self, shared: _Shared, request: RunRequest) -> Job | Submitted:
        """Stores the run, on the shared plan if that is current, and else on a new one."""
        tried = shared.plan
        if job := await self._accept_on(tried, request):
            return job
        async with shared.planning:
            if shared.plan is tried:
                return await self._accept_on_new_plan(shared, request)
        # In a store that changes all the time, requests must not plan one after another.
        return await self._accept_on(shared.plan, request) or await self._accept_on_new_plan(shared, request)

    async def _accept_on_new_plan(self, shared: _Shared, request: RunRequest) -> Job | Submitted:
        accepted = await asyncio.to_thread(self._submissions.accept, request.actor, request.asked, request.idempotency)
        if isinstance(accepted, Job):
            shared.plan = accepted.plan
        return accepted

    async def _accept_on(self, plan: RunnablePlan | None, request: RunRequest) -> Job | None:
        job = await self._job_on(plan, request)
        return await asyncio.to_thread(self._submissions.accept_if_current, job) if job else None


def _is_brief(run: Run) -> bool:
    went_as_planned = run.status is RunStatus.SUCCEEDED and not run.fallbacks
    return went_as_planned and sum(step.us for step in run.steps) < _BRIEF_US


def _sharing_key(request: RunRequest, loads: Mapping[str, int]) -> Hashable:
    """Returns everything that decides a plan, apart from the store's version."""
    asked = request.asked
    options = asked.model_dump_json(include=asked.model_fields_set - {"inputs"})
    tensors = tuple((name, _outline(value)) for name, value in (asked.inputs or {}).items())
    # Load only matters when there is a choice of workers.
    workers = tuple(loads.items() if len(loads) > 1 else loads)
    # The key changes each minute, so a shared placement is never old enough to be deleted.
    return options, tensors, workers, request.has_own_placement, time.monotonic() // 60


def _outline(tensor: Any) -> Hashable:
    """Tells tensors of different shapes apart, in any of their forms, without reading their elements."""
    match tensor:
        case np.ndarray():
            return tensor.shape
        case {"shape": shape}:
            return str(shape)[:_LONGEST_SHAPE_TEXT]
        case {"data": data}:
            return _outline(data)
        case [first, *_]:
            return len(tensor), _outline(first)
    return None
