"""Hands each device its wanted measurements one at a time, and takes the results. The caller has checked the rights."""

import asyncio
import contextlib
from collections import defaultdict
from dataclasses import dataclass

from app.errors import Conflict, NotFound, Unavailable
from app.graph.ir import Array
from app.results.judge import Baseline
from app.results.metrics import is_of_scenario
from app.schemas.agents import Assignment
from app.schemas.measurements import ErrorCode, MeasurementKind, Result
from app.schemas.tokens import TokenInfo
from app.services.alerts import announce
from app.services.fleet_cache import FleetCache
from app.services.measurements.gate import MeasurementGate, baseline_for
from app.services.measurements.searches import advance
from app.services.measurements.subjects import expectation_of
from app.services.measurements.tasks import Tasks
from app.store import parts
from app.store.access import tokens
from app.store.database import Connection, Database, lock_and_bump_version
from app.store.files import Download, Files
from app.store.fleet import agents
from app.store.results import checks, measurements
from app.store.results.measurements import Pending

# A model that takes its whole machine down must not do so for ever.
_MAX_ATTEMPTS = 4
# Work that was added through another replica is noticed within this time.
_LOOK_SECONDS = 1


@dataclass(eq=False)
class Assignments:
    _database: Database
    _files: Files
    _fleet_cache: FleetCache
    _tasks: Tasks
    _gate: MeasurementGate

    def next_for(self, device: str, instance: str | None, token: TokenInfo | None = None) -> Assignment | None:
        """Hands out the oldest unfinished measurement, so that an agent which restarts takes up what it left."""
        driver = self._fleet_cache.fleet().get(device).driver_version
        with self._database.write(durable=False) as connection:
            if token:  # It may have been revoked while its agent waited.
                tokens.active_digest(connection, token)
            require_current_agent(connection, device, instance)
            while (pending := measurements.pending(connection, device)) and pending.attempts >= _MAX_ATTEMPTS:
                detail = f"The device took it up {pending.attempts} times and never answered. See its own log."
                self._finish(connection, pending, Result.failure(ErrorCode.CRASHED, detail))
            if pending is None:
                return None
            measurements.mark_running(connection, pending.id, driver)
            subject = pending.wanted.subject
            baseline = _baseline_for(connection, pending)
        return Assignment(
            id=pending.id,
            model=subject.model,
            model_version=subject.model_version,
            driver_version=driver,
            task=pending.wanted.task,
            baseline=baseline.latency if baseline else None,
            baseline_metrics=baseline.metrics if baseline else {},
        )

    def taken_up(self, device: str, measurement_id: str) -> Pending:
        pending = self._database.fetch(measurements.pending, device, measurement_id)
        if pending is None or not pending.attempts:
            raise NotFound(f"No measurement '{measurement_id}' is under way on '{device}'. It may have been cancelled.")
        return pending

    def note_progress(self, device: str, measurement_id: str, share: float | None, instance: str | None = None) -> None:
        """Raises NotFound if the measurement is no longer wanted."""
        self.taken_up(device, measurement_id)
        self._database.fetch(require_current_agent, device, instance)
        if share is not None:
            with self._database.write(durable=False) as connection:
                measurements.set_progress(connection, measurement_id, share)

    def file(self, device: str, measurement_id: str, digest: str | None = None, start: int = 0) -> Download:
        """The model, another of the task's files, or a part of one."""
        task = self.taken_up(device, measurement_id).wanted.task
        digest, named = digest or task.digest, list(task.formats_by_digest)
        if digest not in named and not self._database.fetch(parts.is_part, digest, named):
            raise NotFound(f"The measurement '{measurement_id}' has no file with that digest.")
        return self._files.download(digest, start)

    def kept_inputs(self, device: str, measurement_id: str) -> dict[str, Array]:
        digest = self.taken_up(device, measurement_id).wanted.inputs_digest
        return self._tasks.inputs_in(digest) if digest else {}

    def report(self, device: str, measurement_id: str, result: Result, instance: str | None = None) -> None:
        pending = self.taken_up(device, measurement_id)
        scenario = pending.wanted.task.scenario
        if not result.error and not is_of_scenario(result, scenario):
            detail = f"The agent knows no {scenario} run, and took a burst. Install the server's version there."
            result = Result.failure(ErrorCode.NOT_OFFERED, detail)
        if pending.wanted.task.data_set and pending.wanted.task.data_set.has_labels:
            result = result.model_copy(update={"labelled": True})
        if pending.wanted.task.has_text:
            result = result.model_copy(update={"has_text": True})
        may_count = pending.wanted.kind is not MeasurementKind.CHECK and not pending.wanted.task.is_screening
        is_learnt_from = result.latency is not None and may_count
        resolved = self._tasks.resolved(pending.wanted.task) if is_learnt_from else None
        expectation = expectation_of(resolved, self._fleet_cache.fleet().find(device)) if resolved else None
        with self._database.write() as connection:
            require_current_agent(connection, device, instance)
            self._finish(connection, pending, result)
            if expectation:
                measurements.set_expectation(connection, pending.id, expectation)

    def _finish(self, connection: Connection, pending: Pending, result: Result) -> None:
        result = result.model_copy(update={"screening": pending.wanted.task.is_screening})
        if pending.wanted.kind is MeasurementKind.CHECK:
            measurements.finish(connection, result, pending.wanted.subject, id=pending.id)
            return
        lock_and_bump_version(connection)
        if measurements.finish(connection, result, pending.wanted.subject, id=pending.id):
            if pending.wanted.kind is MeasurementKind.TUNING:
                advance(connection, pending, self._gate)
            else:
                budgets = pending.wanted.task.budgets
                self._gate.record(connection, pending.id, pending.wanted.subject, result, pending.threshold, budgets)
        announce.finished_benchmarks(connection)


def require_current_agent(connection: Connection, device: str, instance: str | None) -> None:
    """Raises if another agent has replaced this one. A caller that names no instance, such as a worker, passes."""
    if instance is None:
        return
    current = agents.instance_of(connection, device)
    if current is None:
        raise NotFound(f"'{device}' has no agent. Register it again.")
    if current != instance:
        raise Conflict(f"Another agent has started as '{device}'. Give each agent a --name of its own.")


def put_back(connection: Connection, device: str) -> None:
    """Queues again what a device had taken up when it went offline. Nothing is judged."""
    pending = measurements.pending(connection, device)
    if pending is None:
        return
    if pending.attempts < _MAX_ATTEMPTS:
        measurements.mark_queued(connection, pending.id)
        return
    detail = f"{device} went offline {pending.attempts} times with this model. Check its cable, power and memory."
    measurements.finish(connection, Result.failure(ErrorCode.DEVICE_OFFLINE, detail), id=pending.id)
    announce.finished_benchmarks(connection)


def _baseline_for(connection: Connection, pending: Pending) -> Baseline | None:
    """In a check, it is the other file as that check has just measured it."""
    if pending.wanted.task.is_screening:
        return None
    if pending.wanted.kind is not MeasurementKind.CHECK:
        return baseline_for(connection, pending.wanted.subject)
    terms = checks.find(connection, pending.benchmark_id)
    other_id = next((pair.of_other for pair in terms.pairs if pair.of_draft == pending.id), None) if terms else None
    other = measurements.find(connection, other_id) if other_id else None
    return Baseline.of(other) if other else None


class WaitingRoom:
    """Where idle agents wait for work. One query a second serves them all, so an idle agent costs no SQL of its own.

    Create and use it on the event loop. Only `work_was_added` may be called from other threads.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._loop = asyncio.get_running_loop()
        self._waiters: dict[str, set[asyncio.Event]] = defaultdict(set)
        self._with_work: set[str] = set()
        self._look_now = asyncio.Event()
        self.is_closed = False

    def work_was_added(self) -> None:
        self._loop.call_soon_threadsafe(self._look_now.set)

    async def look_for_work(self) -> None:
        """Wakes the devices that have some, and then pauses. Call it again and again."""
        self._look_now.clear()
        try:
            self._with_work = await asyncio.to_thread(self._database.fetch, measurements.devices_with_work)
        except Unavailable:
            self._with_work = set()  # Other chores report the outage.
        for device in self._with_work & self._waiters.keys():
            self.wake(device)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._look_now.wait(), _LOOK_SECONDS)

    async def wait(self, device: str, seconds: float) -> bool:
        """True as soon as the device may have work. False if the time passes first."""
        if device in self._with_work:
            return True
        if self.is_closed:
            return False
        woken = asyncio.Event()
        self._waiters[device].add(woken)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await woken.wait()
        finally:
            self._waiters[device].discard(woken)
            if not self._waiters[device]:
                del self._waiters[device]
        return woken.is_set()

    def found_none(self, device: str) -> None:
        """Notes that the device has no work, so that its next `wait` does not end at once."""
        self._with_work.discard(device)

    def wake(self, device: str) -> None:
        for woken in self._waiters.get(device, ()):
            woken.set()

    def wake_all(self) -> None:
        for device in list(self._waiters):
            self.wake(device)

    def close(self) -> None:
        """Lets everyone go, so that the server can stop."""
        self.is_closed = True
        self.wake_all()
