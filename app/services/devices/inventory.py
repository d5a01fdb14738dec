"""Registers, lists and removes devices."""

import bisect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from app.errors import Conflict, Fault, FaultCode, Invalid, pointer
from app.fleet.device import Device, DeviceStatus
from app.schemas.common import Page
from app.schemas.devices import DeviceBatch, DeviceInfo, DeviceUpdate
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, require
from app.services.fleet_cache import FleetCache
from app.services.paging import page
from app.store import audit, devices, observations
from app.store.database import Database, lock_and_bump_version


def columns_of(update: DeviceUpdate) -> dict[str, Any]:
    values = {name: getattr(update, name) for name in DeviceUpdate.model_fields if name in update.model_fields_set}
    cleared = {"labels": {}, "status": DeviceStatus.UNKNOWN}
    return {name: cleared.get(name) if value is None else value for name, value in values.items()}


class Devices:
    def __init__(self, database: Database, fleet_cache: FleetCache, loads: Callable[[], Mapping[str, int]]) -> None:
        self._database = database
        self._fleet_cache = fleet_cache
        self._loads = loads

    def describe(self, found: Sequence[Device]) -> Sequence[DeviceInfo]:
        loads = self._loads()
        return [
            DeviceInfo(
                **{key: getattr(x, key) for key in ("name", "type", "vendor", "product", "host", "quarantine")},
                labels=dict(x.labels or {}),
                status=DeviceStatus.BUSY if x.status is DeviceStatus.AVAILABLE and loads.get(x.name) else x.status,
                revision=x.revision,
                baseline=x.baseline,
                driver_version=x.capabilities and x.capabilities.driver_version,
                uploaded_at=x.uploaded_at,
            )
            for x in found
        ]

    def get(self, name: str) -> DeviceInfo:
        return self.describe([self._fleet_cache.fleet().get(name)])[0]

    def list(self, selector: str | None, limit: int, cursor: str | None) -> Page[DeviceInfo]:
        fleet = self._fleet_cache.fleet()
        slots = fleet.by_name(selector)
        start = bisect.bisect_right(slots, cursor or "", key=lambda slot: fleet[slot].name)
        return page(self.describe([fleet[slot] for slot in slots[start : start + limit + 1]]), limit, lambda x: x.name)

    def put(self, actor: TokenInfo, name: str, update: DeviceUpdate) -> tuple[DeviceInfo, bool]:
        """The device, and whether it is new."""
        require(actor, Right.UPLOAD, name)
        with self._database.write() as connection:
            created = devices.register(connection, {name: columns_of(update)}, lock_and_bump_version(connection))
            audit.add(
                connection,
                actor.name,
                "register device" if created else "update device",
                name,
                detail=update.model_dump_json(exclude_unset=True),
            )
        return self.get(name), bool(created)

    def put_many(self, actor: TokenInfo, batch: DeviceBatch) -> Page[DeviceInfo]:
        require(actor, Right.UPLOAD)
        counts = Counter(entry.name for entry in batch.devices)
        faults = [
            Fault(
                pointer("devices", at, "name"), FaultCode.DUPLICATE, f"'{entry.name}' is in the batch more than once."
            )
            for at, entry in enumerate(batch.devices)
            if counts[entry.name] > 1
        ]
        if faults:
            raise Invalid.of(faults)
        for name in counts:
            require(actor, Right.UPLOAD, name)
        documents = {entry.name: entry.capabilities for entry in batch.devices if entry.capabilities}
        with self._database.write() as connection:
            version = lock_and_bump_version(connection)
            devices.register(connection, {entry.name: columns_of(entry) for entry in batch.devices}, version)
            devices.add_revisions(connection, documents, version, {"uploaded_by": actor.name})
            audit.add(connection, actor.name, "register in a batch", *counts)
        fleet = self._fleet_cache.fleet()
        return Page(items=[*self.describe([device for name in counts if (device := fleet.find(name))])], next=None)

    def remove(self, actor: TokenInfo, name: str) -> None:
        require(actor, Right.UPLOAD, name)
        self._fleet_cache.fleet().get(name)
        if name in self._loads():
            raise Conflict(f"'{name}' has a live worker. Stop the worker first, or quarantine the device.")
        with self._database.write() as connection:
            devices.update(connection, [name], lock_and_bump_version(connection), removed=True, revision=None)
            observations.forget(connection, name)
            audit.add(connection, actor.name, "remove device", name)

    def quarantine(self, actor: TokenInfo, name: str, reason: str | None) -> DeviceInfo:
        """None releases it."""
        require(actor, Right.JUDGE, name)
        self._fleet_cache.fleet().get(name)
        with self._database.write() as connection:
            devices.update(connection, [name], lock_and_bump_version(connection), quarantine=reason)
            audit.add(connection, actor.name, "quarantine device" if reason else "release device", name, detail=reason)
        return self.get(name)
