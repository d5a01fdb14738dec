"""Drives the runs that this replica owns, and records how each ends."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from app.errors import Cancelled, DeadlineExceeded, MusterError, RunFailed, Unavailable
from app.graph.ir import Array
from app.schemas.placements import Run, RunError, RunResult, RunStatus
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.devices.uploads import Uploads
from app.services.measurements.observations import Observations
from app.services.metrics import Metrics
from app.services.runs.execution import Execution
from app.services.runs.records import Runs, RunWithOutputs
from app.services.runs.steps import Job
from app.services.upkeep import Budget
from app.serving.pool import WorkerPool
from app.store.access import audit
from app.store.database import Database, new_id, now
from app.store.files import Files
from app.store.serving import runs
from app.store.serving.runs import StoredTensors

log = logging.getLogger(__name__)
T = TypeVar("T")

_OUTAGE_PATIENCE_SECONDS = 10


@dataclass(eq=False)
class RunDriver:
    """Starts, awaits and cancels runs. Use it on the event loop."""

    _database: Database
    _files: Files
    _records: Runs
    _pool: WorkerPool
    _observations: Observations
    _uploads: Uploads
    _metrics: Metrics
    _budget: Budget
    _max_attempts: int
    # The owner of this process's runs in the store.
    replica: str = field(default_factory=new_id, init=False)
    _tasks: dict[str, asyncio.Task[RunWithOutputs]] = field(default_factory=dict, init=False)

    @property
    def unfinished(self) -> int:
        return len(self._tasks)

    def driven_runs(self) -> set[str]:
        return set(self._tasks)

    def start(self, job: Job) -> None:
        """Starts driving a run that is already in the store."""
        run_id = job.run.id
        if run_id not in self._tasks:
            self._tasks[run_id] = asyncio.create_task(self._drive(job))
            self._tasks[run_id].add_done_callback(lambda _: self._tasks.pop(run_id))

    def abandon(self, run_ids: Collection[str]) -> None:
        """Stops driving these runs, and leaves their rows as they are."""
        for run_id in self._tasks.keys() & run_ids:
            self._tasks[run_id].cancel()

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        self.abandon(self.driven_runs())
        await asyncio.gather(*tasks, return_exceptions=True)

    async def wait(self, run_id: str) -> RunWithOutputs:
        """Waits for a run to end, whichever replica drives it. A caller that leaves does not stop the run."""
        if task := self._tasks.get(run_id):
            await asyncio.wait([task])
            if not task.cancelled() and task.exception() is None and task.result().run.finished_at:
                return task.result()
        while (stored := await _through_outage(self._records.stored, run_id)).run.finished_at is None:
            await asyncio.sleep(0.2)
        return await asyncio.to_thread(self._records.outcome_of, stored)

    async def cancel(self, actor: TokenInfo, run_id: str) -> Run:
        """Cancels a run, unless it has already ended."""
        require(actor, Right.RUN)
        run = await asyncio.to_thread(self._record_cancellation, actor, run_id)
        self.abandon([run_id])
        return run

    def _record_cancellation(self, actor: TokenInfo, run_id: str) -> Run:
        error = RunError(code=Cancelled.code, detail=f"The run was cancelled by '{actor.name}'.")
        with self._database.write() as connection:
            if cancelled := runs.cancel(connection, run_id, RunResult(error=error)):
                audit.add(connection, actor.name, "cancel run", run_id)
        run = self._records.stored(run_id).run
        if cancelled:
            self._metrics.run_ended(run)
        return run

    async def _drive(self, job: Job) -> RunWithOutputs:
        shows_as_running = job.run.status is RunStatus.RUNNING

        async def on_start() -> None:
            nonlocal shows_as_running
            if not shows_as_running:
                shows_as_running = True
                await asyncio.to_thread(self._mark_running, job.run.id)

        execution = Execution(self._pool, self._files, job, self._max_attempts, on_start=on_start)
        outputs, error = await _execute(execution, job)
        execution.note_time(self._observations)
        result = dict(execution.result)
        if job.options.record_timings and error is None:
            try:
                result["recorded"] = await asyncio.to_thread(execution.timings.store, self._uploads, job.run.id)
            except MusterError as refusal:
                error = refusal
        outcome = await self.end(job.run.model_copy(update=result), outputs, error, execution.device_time_us)
        if job.inputs_digest and outcome.run.finished_at:
            await asyncio.to_thread(self._files.remove, job.inputs_digest)
        return outcome

    def _mark_running(self, run_id: str) -> None:
        try:
            with self._database.write(durable=False) as connection:
                runs.mark_running(connection, run_id, self.replica)
        except Unavailable:
            log.warning("Run %s goes on, but still shows as queued.", run_id)

    async def end(
        self, run: Run, outputs: Mapping[str, Array], error: MusterError | None, device_time_us: float | None = None
    ) -> RunWithOutputs:
        """Records a run's end. Returns the run unfinished if another replica owns it now, or the store is down."""
        ending = RunWithOutputs(_ended(run, error), outputs)
        try:
            recorded = await _through_outage(self._record, ending)
        except Unavailable as outage:
            # Perhaps only the outputs cannot be stored, so try to record a failure. If the store is away altogether,
            # the row stays ours, and a later heartbeat starts the run again.
            ending = RunWithOutputs(_ended(run, error or outage), {})
            recorded = False
            with contextlib.suppress(Unavailable):
                recorded = await asyncio.to_thread(self._record, ending)
        if not recorded:
            return RunWithOutputs(run, {})
        self._metrics.run_ended(ending.run, device_time_us)
        return ending

    def _record(self, ending: RunWithOutputs) -> bool:
        outputs = StoredTensors.of(ending.outputs, self._files, f"outputs of {ending.run.id}")
        self._budget.note(output_bytes=ending.nbytes)
        with self._database.write(durable=False) as connection:
            return runs.finish(connection, ending.run, outputs, self.replica)


async def _execute(execution: Execution, job: Job) -> tuple[Mapping[str, Array], MusterError | None]:
    try:
        async with asyncio.timeout(job.deadline.timestamp() - time.time()):
            return await execution.outputs(), None
    except (TimeoutError, DeadlineExceeded):
        allowed_seconds = (job.deadline - job.run.created_at).total_seconds()
        return {}, DeadlineExceeded(f"The run did not end within {allowed_seconds:.3g} s. Raise `timeoutSeconds`.")
    except MusterError as error:
        return {}, error
    except Exception:
        log.exception("Run %s failed.", job.run.id)
        return {}, RunFailed("The run failed inside the server; its log has the details.")


def _ended(run: Run, error: MusterError | None) -> Run:
    if error is None:
        return run.model_copy(update={"status": RunStatus.SUCCEEDED, "finished_at": now()})
    cause = RunError(code=error.code, detail=error.detail)
    return run.model_copy(update={"status": RunStatus.FAILED, "finished_at": now(), "error": cause})


async def _through_outage(function: Callable[..., T], *arguments: Any) -> T:
    """Calls the function in a thread, and retries during a short outage of the store."""
    give_up = time.monotonic() + _OUTAGE_PATIENCE_SECONDS
    while True:
        try:
            return await asyncio.to_thread(function, *arguments)
        except Unavailable:
            if time.monotonic() > give_up:
                raise
            await asyncio.sleep(0.5)
