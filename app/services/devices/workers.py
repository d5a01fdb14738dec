"""Registers workers as devices, and keeps those devices' status true."""

import asyncio

from app import __version__
from app.capability.document import Capabilities
from app.cluster.launch import DASK_VERSION
from app.cluster.members import Cluster, Member
from app.cluster.tls import Authority
from app.errors import Conflict, Invalid, VersionMismatch
from app.fleet.device import DeviceStatus
from app.fleet.snapshot import Fleet
from app.schemas.common import Page
from app.schemas.devices import JoinRequest, Ticket, WorkerInfo
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.fleet_cache import FleetCache
from app.services.paging import page
from app.store import audit, devices
from app.store.database import Database, lock_and_bump_version
from app.worker.messages import Identity


class Workers:
    def __init__(
        self,
        database: Database,
        fleet_cache: FleetCache,
        cluster: Cluster,
        authority: Authority,
        scheduler: tuple[str | None, int],
    ) -> None:
        self._authority, self._scheduler = authority, scheduler
        self._database = database
        self._fleet_cache = fleet_cache
        self._cluster = cluster

    def list(self, limit: int, cursor: str | None = None) -> Page[WorkerInfo]:
        loads = self._cluster.loads()
        found = [
            WorkerInfo(
                **{key: getattr(member.identity, key) for key in ("name", "host", "pid", "backend")},
                device=member.identity.name,
                address=member.address,
                status=DeviceStatus.BUSY if loads.get(member.identity.name) else DeviceStatus.AVAILABLE,
                load=loads.get(member.identity.name, 0),
            )
            for member in sorted(self._cluster.members.values(), key=lambda member: member.identity.name)
            if member.identity.name > (cursor or "")
        ]
        return page(found, limit, lambda worker: worker.name)

    def join(self, actor: TokenInfo, request: JoinRequest) -> Ticket:
        require(actor, Right.JOIN, request.name)
        if (request.version, request.dask_version) != (__version__, DASK_VERSION):
            raise VersionMismatch(
                f"The worker has Muster {request.version} with Dask {request.dask_version}, and the server has "
                f"{__version__} with {DASK_VERSION}. Install the server's versions on the worker."
            )
        if request.name in self._cluster.heard:
            raise Conflict(f"A worker named '{request.name}' is live. Stop it, or choose another --name.")
        try:
            certificate = self._authority.sign(request.name, request.public_key)
        except ValueError:
            raise Invalid.at("/publicKey", "'publicKey' must be an elliptic-curve public key in PEM.") from None
        with self._database.write() as connection:
            devices.register(connection, {request.name: {"type": request.type}}, lock_and_bump_version(connection))
            audit.add(connection, actor.name, "join cluster", request.name)
        (host, port), authority = self._scheduler, self._authority.certificate
        return Ticket(scheduler_host=host, scheduler_port=port, authority=authority, certificate=certificate)

    async def tend(self) -> None:
        await self._cluster.refresh(self._admit)
        if self._cluster.is_informed:
            fleet = await asyncio.to_thread(self._fleet_cache.fleet)
            self._cluster.withhold(lambda name: bool((found := fleet.find(name)) and found.quarantine))
            await asyncio.to_thread(self._follow_heartbeats, fleet)

    async def _admit(self, member: Member) -> None:
        """A worker measures itself once per driver version, so a restart makes no new revision."""
        known = (await asyncio.to_thread(self._fleet_cache.fleet)).find(member.identity.name)
        measured = (
            known and known.capabilities and known.capabilities.driver_version == member.identity.driver_version[:255]
        )
        same = measured and known and known.product == member.identity.product[:255]
        document = None if same else Capabilities.model_validate(await self._cluster.call(member, "measure"))
        await asyncio.to_thread(self._register, member.identity, document)

    def _register(self, identity: Identity, document: Capabilities | None) -> None:
        columns = {"type": identity.type, "product": identity.product[:255], "host": identity.host[:255]}
        with self._database.write() as connection:
            version = lock_and_bump_version(connection)
            entry = {**columns, "has_worker": True, "status": DeviceStatus.AVAILABLE}
            devices.register(connection, {identity.name: entry}, version)
            if document:
                devices.add_revisions(connection, {identity.name: document}, version, {"uploaded_by": identity.name})

    def _follow_heartbeats(self, fleet: Fleet) -> None:
        with self._database.read() as connection:
            silent = devices.online_with_workers(connection) - self._cluster.heard
        # Another replica may have lost sight of a worker for a moment.
        back = [x for x in self._cluster.loads() if (found := fleet.find(x)) and found.status is DeviceStatus.OFFLINE]
        for names, status in ((silent, DeviceStatus.OFFLINE), (back, DeviceStatus.AVAILABLE)):
            if names:
                with self._database.write() as connection:
                    devices.update(connection, names, lock_and_bump_version(connection), status=status)
