"""Registers workers as devices, and keeps those devices' status true."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from app.capability.document import Capabilities
from app.capability.merge import remeasured
from app.errors import Conflict
from app.fleet.device import Device, DeviceStatus
from app.fleet.snapshot import Fleet
from app.schemas.common import Page
from app.schemas.devices import JoinRequest, Ticket, WorkerInfo
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.alerts import announce
from app.services.devices.uploads import Uploads
from app.services.fleet_cache import FleetCache
from app.services.measurements.benchmarks import measure_again
from app.services.paging import page
from app.serving.messages import Identity
from app.serving.pool import LiveWorker, WorkerPool
from app.store.access import audit, tokens
from app.store.database import Connection, Database, lock_and_bump_version, now
from app.store.fleet import agents, devices, silences


@dataclass(eq=False)
class Workers:
    _database: Database
    _fleet_cache: FleetCache
    _uploads: Uploads
    _pool: WorkerPool

    def list(self, limit: int, cursor: str | None = None) -> Page[WorkerInfo]:
        loads = self._pool.loads()
        found = [_info(worker, loads.get(worker.identity.name, 0)) for worker in self._pool.workers.values()]
        after_cursor = sorted((x for x in found if x.name > (cursor or "")), key=lambda worker: worker.name)
        return page(after_cursor, limit, lambda worker: worker.name)

    def join(self, actor: TokenInfo, request: JoinRequest) -> Ticket:
        require(actor, Right.JOIN, request.name)
        ticket = self._pool.transport.issue_ticket(request)
        if request.name in (self._pool.heard or ()):
            raise Conflict(f"A worker named '{request.name}' is live. Stop it, or choose another --name.")
        with self._database.write() as connection:
            columns = {"type": request.type, "worker_token": tokens.active_digest(connection, actor)}
            devices.register(connection, {request.name: columns}, lock_and_bump_version(connection))
            audit.add(connection, actor.name, "join cluster", request.name)
        return ticket

    async def follow_heartbeats(self) -> None:
        """Admits the workers that have come, and marks the devices of those that have gone."""
        await self._pool.refresh(self._admit)
        if (heard := self._pool.heard) is None:
            return
        fleet = await asyncio.to_thread(self._fleet_cache.fleet)
        self._pool.mark_quarantined(lambda name: bool((device := fleet.find(name)) and device.quarantine))
        await asyncio.to_thread(self._update_statuses, fleet, heard)

    async def _admit(self, worker: LiveWorker) -> None:
        """A worker measures itself once per driver version, so a plain restart makes no new revision."""
        identity = worker.identity
        known = (await asyncio.to_thread(self._fleet_cache.fleet)).find(identity.name)
        edits = {}
        if known is None or (known.driver_version, known.product) != (identity.driver_version, identity.product):
            fresh = Capabilities.model_validate(await self._pool.call(worker, "measure_quickly"))
            edits[identity.name] = partial(remeasured, fresh=fresh)
        register = partial(_register, identity, known)
        await asyncio.to_thread(self._uploads.store, identity.name, edits, register=register)

    def _update_statuses(self, fleet: Fleet, heard: frozenset[str]) -> None:
        """A device goes OFFLINE once, as its worker goes. From then on its status is the user's to set."""
        recorded = self._database.fetch(devices.with_workers)
        gone = recorded - heard
        # Another replica may have lost sight of a worker for a moment.
        back = [
            device.name
            for device in filter(None, map(fleet.find, self._pool.loads()))
            if device.name not in recorded or device.status is DeviceStatus.OFFLINE
        ]
        if gone or back:
            with self._database.write() as connection:
                version = lock_and_bump_version(connection)
                devices.update(connection, gone, version, has_worker=False, status=DeviceStatus.OFFLINE)
                devices.update(connection, back, version, has_worker=True, status=DeviceStatus.AVAILABLE)
                silences.begin(connection, gone, now())  # `WorkerWatch` announces those that last.
                announce.live_devices(connection, back)


def _register(identity: Identity, known: Device | None, connection: Connection, version: int) -> None:
    columns = {
        "type": identity.type,
        "product": identity.product,
        "has_worker": True,
        "status": DeviceStatus.AVAILABLE,
        "variants": identity.variants or None,
    }
    # The machine's own name never replaces a host that the user set.
    if identity.host_was_given or known is None or known.host is None:
        columns["host"] = identity.host[:255]
    devices.register(connection, {identity.name: columns}, version)
    agents.remove(connection, identity.name)
    announce.live_devices(connection, [identity.name])
    measure_again(connection, identity.name, identity.driver_version)


def _info(worker: LiveWorker, load: int) -> WorkerInfo:
    identity = worker.identity
    return WorkerInfo(
        name=identity.name,
        device=identity.name,
        host=identity.host,
        pid=identity.pid,
        backend=identity.backend,
        address=worker.address,
        status=DeviceStatus.BUSY if load else DeviceStatus.AVAILABLE,
        load=load,
    )


class WorkerWatch:
    """Announces the workers that stay away. Every worker is gone for a moment when the server restarts."""

    def __init__(self, database: Database, grace_seconds: float) -> None:
        self._database = database
        self._grace = timedelta(seconds=grace_seconds)
        self._started_at = now()

    def announce_overdue(self) -> None:
        begun_by = now() - self._grace
        # No worker could come back while the server was down, so that time does not count.
        if self._started_at > begun_by:
            return
        if not self._database.fetch(silences.unannounced, begun_by):
            return
        with self._database.versioned_write() as connection:
            announce.silent_devices(connection, silences.unannounced(connection, begun_by))
