"""Registers agents as devices, and keeps those devices' status true."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

from app.base.transfers import without_first
from app.capability.document import Capabilities, RuntimeSupport
from app.capability.merge import remeasured
from app.errors import Cancelled, Conflict, MusterError, NotFound, Unavailable
from app.fleet.device import Device, DeviceStatus
from app.graph.ir import Array
from app.schemas.agents import AgentInfo, AgentRegistration, AgentWelcome, Assignment, Progress
from app.schemas.common import Page
from app.schemas.measurements import ErrorCode, Result
from app.schemas.tokens import Role, TokenInfo
from app.services.access.rights import Right, require
from app.services.alerts import announce
from app.services.devices.uploads import Uploads
from app.services.fleet_cache import FleetCache
from app.services.measurements.assignments import Assignments, WaitingRoom, put_back, require_current_agent
from app.services.measurements.benchmarks import measure_again
from app.services.paging import page
from app.serving.pool import WorkerPool
from app.store.access import audit
from app.store.database import Connection, Database, lock_and_bump_version, new_id, now
from app.store.fleet import agents, devices, silences
from app.store.results import measurements

# An idle agent calls every 50 s. With two checks' delay, one that has gone is OFFLINE within 90 s.
SILENCE_SECONDS = 75
CHECK_SECONDS = 3


@dataclass(eq=False)
class Agents:
    _database: Database
    _fleet_cache: FleetCache
    _uploads: Uploads
    _assignments: Assignments
    _waiting_room: WaitingRoom
    _pool: WorkerPool
    # The agents that have called since the last check. One write then notes them all.
    _seen: set[str] = field(default_factory=set, init=False)
    _listening_since: float = field(default_factory=time.monotonic, init=False)

    def register(self, actor: TokenInfo, name: str, agent: AgentRegistration) -> AgentWelcome:
        require(actor, Right.MEASURE, name)
        if self._pool.has_worker(name):
            raise Conflict(f"'{name}' has a live worker, which takes its measurements. Give the agent another --name.")
        known = self._fleet_cache.fleet().find(name)
        welcome = AgentWelcome(instance=new_id())

        def record(connection: Connection, version: int) -> None:
            devices.register(connection, {name: _columns(name, agent, known)}, version)
            welcome.overruled_labels.extend(devices.offer_labels(connection, name, agent.labels, version))
            agents.register(connection, name, welcome.instance, agent.backend, agent.version)
            measure_again(connection, name, agent.driver_version)
            audit.add(connection, actor.name, "start agent", name, detail=agent.driver_version)
            announce.live_devices(connection, [name])

        edits = {name: partial(_with_agent, agent=agent)}
        self._uploads.store(actor.name, edits, register=record)
        self._waiting_room.work_was_added()
        return welcome

    def report_offline(self, actor: TokenInfo, name: str, instance: str) -> None:
        """The agent repeats this while it waits, in case an earlier call of its own has revived the device."""
        require(actor, Right.MEASURE, name)
        self._seen.discard(name)
        with self._database.read() as connection:
            require_current_agent(connection, name, instance)
            if not agents.online_by_device(connection).get(name):
                return
        with self._database.write() as connection:
            version = lock_and_bump_version(connection)
            agents.set_online(connection, [name], False)
            devices.update(connection, [name], version, status=DeviceStatus.OFFLINE)
            silences.begin(connection, [name], now())
            announce.silent_devices(connection, [name])
            put_back(connection, name)

    def note_call(self, actor: TokenInfo, name: str) -> None:
        """Checks the right to do this device's work, and takes the call as a sign of life. For the event loop."""
        require(actor, Right.MEASURE, name)
        self._seen.add(name)

    async def next_assignment(
        self,
        actor: TokenInfo,
        name: str,
        instance: str | None,
        wait_seconds: float,
        has_left: Callable[[], Awaitable[bool]],
    ) -> Assignment | None:
        """Waits for an assignment. `has_left` says whether the agent's connection has closed meanwhile."""
        deadline = time.monotonic() + wait_seconds
        must_look = wait_seconds == 0
        while must_look or await self._waiting_room.wait(name, deadline - time.monotonic()):
            if self._waiting_room.is_closed or await has_left():
                break
            if assignment := await asyncio.to_thread(self._assignments.next_for, name, instance, actor):
                return assignment
            self._waiting_room.found_none(name)
            must_look = False
        if self._waiting_room.is_closed:
            raise Unavailable("The server is stopping.")
        return None

    def list(self, limit: int, cursor: str | None) -> Page[AgentInfo]:
        found = self._database.fetch(agents.listed, limit + 1, cursor or "")
        return page(found, limit, lambda agent: agent.device)

    def of_devices(self, names: Collection[str]) -> dict[str, AgentInfo]:
        return self._database.fetch(agents.of_devices, names)

    async def check(self) -> None:
        """Records who has called and who has gone silent, and ends the measurements that have waited too long."""
        seen = self._seen
        self._seen = set()
        try:
            unregistered = await asyncio.to_thread(self._update, seen)
        except Unavailable:
            # No call could be recorded during the outage, so nobody's silence counts.
            self._listening_since = time.monotonic()
            raise
        for name in unregistered:
            self._waiting_room.wake(name)  # Its look for work then tells it to register again.

    def _update(self, seen: set[str]) -> set[str]:
        """Returns those of `seen` that have neither an agent nor a worker on record."""
        with self._database.write(durable=False) as connection:
            was_online = agents.note_seen(connection, seen) if seen else {}
            has_listened_long_enough = time.monotonic() - self._listening_since > SILENCE_SECONDS
            silence_began = now() - timedelta(seconds=SILENCE_SECONDS)
            gone = agents.silent_since(connection, silence_began) if has_listened_long_enough else set()
            with_workers = devices.with_workers(connection)
        back = {name for name, online in was_online.items() if not online}
        if gone or back:
            with self._database.write() as connection:
                version = lock_and_bump_version(connection)
                gone &= agents.silent_since(connection, silence_began)  # One may have just called another replica.
                for names, status in ((gone, DeviceStatus.OFFLINE), (back, DeviceStatus.AVAILABLE)):
                    agents.set_online(connection, names, status is DeviceStatus.AVAILABLE)
                    devices.update(connection, names - with_workers, version, status=status)
                silences.begin(connection, gone - with_workers, silence_began)
                announce.silent_devices(connection, gone)
                announce.live_devices(connection, back)
        self._end_long_waits(with_workers)
        return seen - was_online.keys() - with_workers

    def _end_long_waits(self, with_workers: set[str]) -> None:
        with self._database.read() as connection:
            with_work = measurements.devices_with_work(connection)
            if not with_work:
                return
            online = agents.online_by_device(connection)
        absent = {name for name in with_work - with_workers if not online.get(name)}
        with self._database.write(durable=False) as connection:
            measurements.note_absent(connection, absent)
            overdue = measurements.waited_too_long(connection)
        if not overdue:
            return
        with self._database.versioned_write() as connection:
            for device, benchmark_id, wait_seconds in overdue:
                result = _offline(device, wait_seconds, agents.last_seen(connection, device))
                measurements.finish(connection, result, device=device, benchmark_id=benchmark_id)
            announce.finished_benchmarks(connection)


def _columns(name: str, agent: AgentRegistration, known: Device | None) -> dict[str, object]:
    return {
        "type": agent.type,
        "product": agent.product,
        # The machine's own name never replaces a host that the user set.
        "host": agent.host or (known.host if known else None) or agent.machine or name,
        "status": DeviceStatus.AVAILABLE,
        "variants": agent.variants or None,
    }


def _with_agent(current: Capabilities | None, agent: AgentRegistration) -> Capabilities:
    """An agent measures whole files and runs no step, so no plan may give it a part of a model."""
    runtime = RuntimeSupport(formats=agent.formats, whole_models_only=True) if agent.formats else None
    stated = Capabilities(
        driver_version=agent.driver_version,
        operand_performance=[],
        speed=agent.speed,
        runtime=runtime,
        details=agent.details,
    )
    if current and (current.driver_version, current.runtime) == (stated.driver_version, stated.runtime):
        return current
    return remeasured(current, stated)


def _offline(device: str, wait_seconds: int, last_seen: datetime | None) -> Result:
    state = f"Its agent was last seen at {last_seen:%Y-%m-%d %H:%M} UTC." if last_seen else "It has no agent or worker."
    detail = (
        f"{device} did not come online within {wait_seconds} s. {state} "
        f"Start `muster agent --name {device}` there, or plug in the device that it drives."
    )
    return Result.failure(ErrorCode.DEVICE_OFFLINE, detail)


class LocalSource:
    """The server as its own workers and compilers see it: `HttpSource` without HTTP or a token.

    Create it on the event loop, and call it from the agent's thread.
    """

    def __init__(self, device: str, agents: Agents, assignments: Assignments, waiting_room: WaitingRoom) -> None:
        self._device = device
        self._agents = agents
        self._assignments = assignments
        self._waiting_room = waiting_room
        self._actor = TokenInfo(name=device, role=Role.AGENT, devices=device, created_at=now())
        self._loop = asyncio.get_running_loop()

    async def show_life(self) -> None:
        self._agents.note_call(self._actor, self._device)

    def register(self, registration: AgentRegistration) -> AgentWelcome:
        return self._agents.register(self._actor, self._device, registration)

    def next_assignment(self, wait_seconds: float) -> Assignment | None:
        """Raises Cancelled once the server is stopping."""
        if self._waiting_room.is_closed:
            raise Cancelled("The server is stopping.")
        waiting = self._waiting_room.wait(self._device, wait_seconds)
        if not asyncio.run_coroutine_threadsafe(waiting, self._loop).result() or self._waiting_room.is_closed:
            return None
        assignment = self._assignments.next_for(self._device, None)
        if assignment is None:
            self._loop.call_soon_threadsafe(self._waiting_room.found_none, self._device)
        return assignment

    def report_offline(self) -> None:
        """Does nothing, since the server's own devices cannot be unplugged."""

    def download(self, assignment: Assignment, digest: str, start: int) -> Iterator[bytes]:
        file = self._assignments.file(self._device, assignment.id, digest, start)
        return without_first(start - file.start, file.pieces)

    def kept_inputs(self, assignment: Assignment) -> Mapping[str, Array]:
        return self._assignments.kept_inputs(self._device, assignment.id)

    def still_wanted(self, assignment: Assignment, progress: Progress | None) -> bool:
        if self._waiting_room.is_closed:
            return False
        try:
            self._assignments.note_progress(self._device, assignment.id, progress.share if progress else None)
        except MusterError as error:
            return not isinstance(error, NotFound)
        return True

    def report(self, assignment: Assignment, result: Result) -> None:
        self._assignments.report(self._device, assignment.id, result)
