"""Drives this replica's runs, and takes over those of a replica that died. SQL is the truth about each."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from app.cluster.members import Cluster
from app.errors import Cancelled, DeadlineExceeded, MusterError, NotFound, RunFailed, Unavailable
from app.graph import tensors
from app.graph.ir import Array
from app.schemas.common import Page
from app.schemas.placements import Encoding, Run, RunError, RunResult, RunStatus, TensorJson
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.metrics import Metrics
from app.services.models.observations import Observations
from app.services.paging import page
from app.services.runs.execution import Execution, Job
from app.settings import Settings
from app.store import audit, runs
from app.store.database import Database, new_id, now
from app.store.files import Files
from app.store.runs import StoredRun, StoredTensors

log = logging.getLogger(__name__)
T = TypeVar("T")
Outcome = tuple[Run, Mapping[str, Array]]

BEAT_SECONDS = 1.0
_REPLICA_SILENCE_SECONDS = 6
_PATIENCE_SECONDS = 10


def with_outputs(run: Run, outputs: Mapping[str, Array], encoding: Encoding) -> Run:
    if run.status is not RunStatus.SUCCEEDED:
        return run
    encoded = {name: tensors.to_json(array, encoding is Encoding.BASE64) for name, array in outputs.items()}
    return run.model_copy(update={"outputs": {name: TensorJson.model_construct(**x) for name, x in encoded.items()}})


def _ended(run: Run, error: MusterError | None) -> Run:
    ending: dict[str, Any] = {"status": RunStatus.SUCCEEDED, "finished_at": now()}
    if error:
        ending |= {"status": RunStatus.FAILED, "error": RunError(code=error.code, detail=error.detail)}
    return run.model_copy(update=ending)


class Runs:
    def __init__(
        self,
        database: Database,
        files: Files,
        cluster: Cluster,
        observations: Observations,
        metrics: Metrics,
        settings: Settings,
    ) -> None:
        self.replica = new_id()
        self._database = database
        self._files = files
        self._cluster = cluster
        self._observations = observations
        self._metrics = metrics
        self._settings = settings
        self._tasks: dict[str, asyncio.Task[Outcome]] = {}
        self._beats: dict[str, tuple[int, float]] = {}
        self._idle_last_beat: set[str] = set()

    @property
    def unfinished(self) -> int:
        return len(self._tasks)

    def get(self, run_id: str, encoding: Encoding | None = None) -> Run:
        stored = self._stored(run_id)
        return with_outputs(*self._outcome_of(stored), encoding or stored.options.encoding)

    def outcome(self, run_id: str) -> Outcome:
        return self._outcome_of(self._stored(run_id))

    def _outcome_of(self, stored: StoredRun) -> Outcome:
        return stored.run, stored.held.arrays(self._files) if stored.run.status is RunStatus.SUCCEEDED else {}

    def list(self, limit: int, cursor: str | None = None, **equal: str | None) -> Page[Run]:
        with self._database.read() as connection:
            return page(runs.recent(connection, limit + 1, cursor or None, **equal), limit, lambda run: run.id)

    def _stored(self, run_id: str) -> StoredRun:
        with self._database.read() as connection:
            stored = runs.find(connection, run_id)
        if stored is None:
            raise NotFound(f"There is no run '{run_id}'.")
        return stored

    def start(self, job: Job) -> None:
        if job.run.id not in self._tasks:
            task = self._tasks[job.run.id] = asyncio.create_task(self._drive(job))
            task.add_done_callback(lambda _: self._tasks.pop(job.run.id))

    async def cancel(self, actor: TokenInfo, run_id: str) -> Run:
        """A run that has ended stays as it ended."""
        require(actor, Right.RUN)
        run = await asyncio.to_thread(self._cancel, actor, run_id)
        if task := self._tasks.get(run_id):
            task.cancel()
        return run

    def _cancel(self, actor: TokenInfo, run_id: str) -> Run:
        error = RunError(code=Cancelled.code, detail=f"The run was cancelled by '{actor.name}'.")
        with self._database.write() as connection:
            if cancelled := runs.cancel(connection, run_id, RunResult(error=error)):
                audit.add(connection, actor.name, "cancel run", run_id)
        run = self._stored(run_id).run
        if cancelled:
            self._metrics.run_ended(run)
        return run

    async def wait(self, run_id: str) -> Outcome:
        """For the end of a run, whichever replica drives it. A caller that leaves does not stop the run."""
        if task := self._tasks.get(run_id):
            await asyncio.wait([task])
            if not task.cancelled() and task.exception() is None and task.result()[0].finished_at:
                return task.result()
        while (stored := await self._patiently(self._stored, run_id)).run.finished_at is None:
            await asyncio.sleep(0.2)
        return await asyncio.to_thread(self._outcome_of, stored)

    async def _drive(self, job: Job) -> Outcome:
        started = job.run.status is RunStatus.RUNNING

        async def on_start() -> None:
            nonlocal started
            if not started:
                started = True
                await asyncio.to_thread(self._mark_running, job.run.id)

        execution = Execution(self._cluster, job, self._settings.max_run_attempts, on_start)
        outputs: Mapping[str, Array] = {}
        error: MusterError | None = None
        try:
            async with asyncio.timeout(job.deadline - time.time()):
                outputs = await execution.outputs()
        except (TimeoutError, DeadlineExceeded):
            allowed = job.deadline - job.run.created_at.timestamp()
            error = DeadlineExceeded(f"The run did not end within {allowed:.3g} s. Raise `timeoutSeconds`.")
        except MusterError as caught:
            error = caught
        except Exception as caught:
            log.exception("Run %s failed.", job.run.id)
            error = RunFailed(f"The run failed inside the server: {caught!r}")
        if execution.sample_us and job.device:
            self._observations.note_run(job.resolved, job.device, job.placement.options["relaxed"], execution.sample_us)
        return await self._end(job.run.model_copy(update=dict(execution.result)), outputs, error, execution.sample_us)

    async def _end(
        self, run: Run, outputs: Mapping[str, Array], error: MusterError | None, fair_us: float | None = None
    ) -> Outcome:
        ended = _ended(run, error)
        try:
            recorded = None
            with contextlib.suppress(Unavailable), self._database.uncontended() as free:
                recorded = self._record(ended, outputs) if free and runs.are_small(outputs) else None
            if recorded is None:
                recorded = await self._patiently(self._record, ended, outputs)
        except Unavailable as outage:
            # If a failure can be recorded at once, it is the outputs that cannot be stored. If not, the store is away:
            # the row stays ours, and a later heartbeat starts it again.
            ended, outputs, recorded = _ended(run, error or outage), {}, False
            with contextlib.suppress(Unavailable):
                recorded = await asyncio.to_thread(self._record, ended, outputs)
        if recorded:
            self._metrics.run_ended(ended, fair_us)
        return (ended, outputs) if recorded else (run, {})

    async def _patiently(self, function: Callable[..., T], *arguments: Any) -> T:
        """Waits out a short outage of the store."""
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return await asyncio.to_thread(function, *arguments)
            except Unavailable:
                if time.monotonic() > give_up:
                    raise
                await asyncio.sleep(0.5)

    def _mark_running(self, run_id: str) -> None:
        try:
            with self._database.write(durable=False) as connection:
                runs.mark_running(connection, run_id, self.replica)
        except Unavailable:
            log.warning("Run %s goes on, but still shows as queued.", run_id)

    def _record(self, run: Run, outputs: Mapping[str, Array]) -> bool:
        held = StoredTensors.of(outputs, self._files)
        with self._database.write(durable=False) as connection:
            return runs.finish(connection, run, held, self.replica)

    async def tend(self, rebuild: Callable[[StoredRun], Job]) -> None:
        """One heartbeat: stops runs that are no longer ours, and starts those that are and have no task."""
        driven = set(self._tasks)
        owned = await asyncio.to_thread(self.beat)
        for run_id in driven - owned:
            if task := self._tasks.get(run_id):
                task.cancel()
        # A run that was accepted a moment ago has no task yet, so it must be seen idle twice.
        idle, before = owned - driven - set(self._tasks), self._idle_last_beat
        self._idle_last_beat = idle
        for run_id in sorted(idle & before):
            stored = await asyncio.to_thread(self._stored, run_id)
            try:
                if stored.adoptions > self._settings.max_run_attempts:
                    raise RunFailed(f"{stored.adoptions} servers stopped while they had this run, so it was given up.")
                if stored.run.finished_at is None:
                    self.start(await asyncio.to_thread(rebuild, stored))
            except Unavailable:
                log.warning("Run %s cannot be taken over until the store is back.", run_id)
            except MusterError as error:
                await self._end(stored.run, {}, error)
            except Exception as error:
                log.exception("Run %s cannot be taken over.", run_id)
                await self._end(stored.run, {}, RunFailed(f"The run could not be taken over: {error!r}"))

    def beat(self) -> set[str]:
        """Returns the ids of the unfinished runs that are ours."""
        with self._database.write(durable=False) as connection:
            counts, moment = runs.beat(connection, self.replica), time.monotonic()
            last = self._beats
            self._beats = {x: last[x] if x in last and last[x][0] == n else (n, moment) for x, n in counts.items()}
            silent = [x for x, (_, since) in self._beats.items() if moment - since > _REPLICA_SILENCE_SECONDS]
            runs.retire(connection, silent)
            runs.adopt_orphans(connection, self.replica)
            return runs.owned_by(connection, self.replica)

    async def close(self) -> None:
        """Unfinished runs stay in the store, for another replica or the next start."""
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        try:
            with self._database.write() as connection:
                runs.retire(connection, [self.replica])
        except Unavailable:
            log.warning("The store is away; others will take over this replica's runs once they miss its heartbeat.")
