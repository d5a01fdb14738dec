"""Registers, lists and removes devices: singly, in batches, or from a lab's spreadsheet."""

import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from app.base.documents import MAX_FAULTS
from app.base.names import as_name
from app.errors import Conflict, Fault, FaultCode, Invalid, NotFound, pointer
from app.fleet.device import Device, DeviceStatus, DeviceType
from app.fleet.labels import MAX_LABELS
from app.fleet.snapshot import Fleet
from app.importers.inventory import FIELDS, Inventory, InventoryRow, read_inventory
from app.schemas.common import Page
from app.schemas.devices import (
    BatchResult,
    DeviceBatch,
    DeviceEntry,
    DeviceInfo,
    DeviceUpdate,
    InventoryImport,
    LabelChanges,
    UploadOptions,
)
from app.schemas.measurements import ErrorCode, Result
from app.schemas.tokens import TokenInfo
from app.services.access.rights import Right, may, require
from app.services.alerts import announce
from app.services.devices.uploads import Uploads, replace_with
from app.services.fleet_cache import FleetCache
from app.services.paging import page
from app.serving.pool import WorkerPool
from app.store.access import audit
from app.store.database import Connection, Database, lock_and_bump_version
from app.store.fleet import agents, devices, silences
from app.store.fleet.devices import Columns
from app.store.results import measurements, series, variants, wrong_results

_CLEARED = {"labels": {}, "status": DeviceStatus.UNKNOWN}
_ACCELERATORS = ("npu", "tpu", "dsp", "fpga")
_TYPES = "CPU, GPU, NPU, ACCELERATOR or OTHER"
_NO_HEADING = "It has no heading. Add one, or put quotation marks around a cell that holds the separator."


@dataclass(eq=False)
class Devices:
    _database: Database
    _fleet_cache: FleetCache
    _uploads: Uploads
    _pool: WorkerPool

    def describe(self, found: Iterable[Device]) -> list[DeviceInfo]:
        loads = self._pool.loads()
        return [_info(device, is_busy=bool(loads.get(device.name))) for device in found]

    def get(self, name: str) -> DeviceInfo:
        return self.describe([self._fleet_cache.fleet().get(name)])[0]

    def list(self, selector: str | None, limit: int, cursor: str | None) -> Page[DeviceInfo]:
        fleet = self._fleet_cache.fleet()
        slots = fleet.by_name(selector)
        start = bisect.bisect_right(slots, cursor or "", key=lambda slot: fleet[slot].name)
        return page(self.describe(fleet[slot] for slot in slots[start : start + limit + 1]), limit, lambda x: x.name)

    def put(self, actor: TokenInfo, name: str, update: DeviceUpdate) -> tuple[DeviceInfo, bool]:
        """The device, and whether it is new."""
        require(actor, Right.UPLOAD, name)
        with self._database.write() as connection:
            version = lock_and_bump_version(connection)
            if update.type is None and not devices.existing(connection, [name]):
                raise Invalid.of([_type_is_missing(name)])
            created = bool(devices.register(connection, {name: _columns_of(update)}, version))
            action = "register device" if created else "update device"
            audit.add(connection, actor.name, action, name, detail=update.model_dump_json(exclude_unset=True))
        return self.get(name), created

    def put_many(self, actor: TokenInfo, batch: DeviceBatch, dry_run: bool = False) -> BatchResult:
        require(actor, Right.UPLOAD)
        _check_distinct(batch.devices)
        names = [entry.name for entry in batch.devices]
        for name in names:
            require(actor, Right.UPLOAD, name)

        def register(connection: Connection, version: int) -> None:
            _check_types(batch.devices, devices.existing(connection, names))
            if dry_run:
                return
            devices.register(connection, {entry.name: _columns_of(entry) for entry in batch.devices}, version)
            audit.add(connection, actor.name, "register in a batch", *names)

        edits = {entry.name: replace_with(entry.capabilities) for entry in batch.devices if entry.capabilities}
        uploads = self._uploads.store(actor.name, edits, UploadOptions(dry_run=dry_run), register).values()
        fleet = self._fleet_cache.fleet()
        found = [_as_updated(fleet.find(x.name), x) for x in batch.devices] if dry_run else map(fleet.find, names)
        return BatchResult(
            items=self.describe(filter(None, found)),
            next=None,
            regressions=[upload.device for upload in uploads if upload.regression],
            warnings=sorted({warning for upload in uploads for warning in upload.warnings}),
        )

    def import_inventory(self, actor: TokenInfo, content: bytes, dry_run: bool) -> InventoryImport:
        """Registers all of a spreadsheet's devices, or none. Empty cells and absent columns change nothing."""
        require(actor, Right.UPLOAD)
        inventory = read_inventory(content)
        fleet = self._fleet_cache.fleet()
        entries = _checked_entries(inventory, fleet, actor)
        changes = {entry.name: _changes(entry, fleet.find(entry.name)) for entry in entries}
        changed = {name: columns for name, columns in changes.items() if columns}
        if changed and not dry_run:
            with self._database.write() as connection:
                devices.register(connection, changed, lock_and_bump_version(connection))
                audit.add(connection, actor.name, "import inventory", *changed)
        return InventoryImport(
            stored=not dry_run,
            created=[name for name in changed if not fleet.find(name)],
            updated=[name for name in changed if fleet.find(name)],
            unchanged=[name for name in changes if name not in changed],
            label_keys=inventory.label_keys,
            warnings=[*inventory.warnings, *_labels_that_stay(inventory, fleet)][:MAX_FAULTS],
        )

    def relabel(self, actor: TokenInfo, name: str, changes: LabelChanges) -> DeviceInfo:
        require(actor, Right.UPLOAD, name)
        self._fleet_cache.fleet().get(name)
        with self._database.write() as connection:
            version = lock_and_bump_version(connection)
            merged = {**devices.labels_of(connection, name), **changes.labels}
            labels = {key: value for key, value in merged.items() if value is not None}
            if len(labels) > MAX_LABELS:
                raise Invalid(f"'{name}' would have more than {MAX_LABELS} labels. Remove some.")
            devices.set_labels(connection, name, labels, version, named=changes.labels)
            audit.add(connection, actor.name, "label device", name, detail=changes.model_dump_json())
        return self.get(name)

    def remove(self, actor: TokenInfo, name: str) -> None:
        """Its revisions and measurements stay, for when the name is registered again."""
        require(actor, Right.OVERRULE, name)
        self._fleet_cache.fleet().get(name)
        if self._pool.has_worker(name):
            raise Conflict(f"'{name}' has a live worker. Stop the worker first, or quarantine the device.")
        with self._database.write() as connection:
            devices.update(connection, [name], lock_and_bump_version(connection), removed=True, revision=None)
            agents.remove(connection, name)
            measurements.finish(connection, Result.failure(ErrorCode.WITHDRAWN, "The device was removed."), device=name)
            series.close_on_device(connection, name)
            variants.clear(connection, device=name)
            wrong_results.forget(connection, name)
            silences.end(connection, [name])
            audit.add(connection, actor.name, "remove device", name)
            announce.finished_benchmarks(connection)

    def delete_measurements(self, actor: TokenInfo, name: str) -> None:
        """Of a removed device too."""
        require(actor, Right.OVERRULE, name)
        with self._database.versioned_write() as connection:
            if not (measurements.remove_of_device(connection, name) or devices.existing(connection, [name])):
                raise NotFound(f"There is no device '{name}', and no measurement of one.")
            audit.add(connection, actor.name, "delete measurements", name)
            announce.finished_benchmarks(connection)

    def quarantine(self, actor: TokenInfo, name: str, reason: str | None) -> DeviceInfo:
        """A reason of None releases the device."""
        require(actor, Right.OVERRULE, name)
        self._fleet_cache.fleet().get(name)
        with self._database.write() as connection:
            devices.update(connection, [name], lock_and_bump_version(connection), quarantine=reason)
            audit.add(connection, actor.name, "quarantine device" if reason else "release device", name, detail=reason)
        return self.get(name)


def _info(device: Device, is_busy: bool) -> DeviceInfo:
    return DeviceInfo(
        name=device.name,
        type=device.type,
        vendor=device.vendor,
        product=device.product,
        host=device.host,
        labels=dict(device.labels or {}),
        status=DeviceStatus.BUSY if is_busy and device.status is DeviceStatus.AVAILABLE else device.status,
        quarantine=device.quarantine,
        revision=device.revision,
        baseline=device.baseline,
        driver_version=device.driver_version,
        formats=sorted(device.formats),
        uploaded_at=device.uploaded_at,
    )


def _columns_of(update: DeviceUpdate) -> Columns:
    given = {name: getattr(update, name) for name in DeviceUpdate.model_fields if name in update.model_fields_set}
    return {name: _CLEARED.get(name) if value is None else value for name, value in given.items()}


def _as_updated(known: Device | None, entry: DeviceEntry) -> Device:
    return replace(known or Device(entry.name, DeviceType.OTHER), **_columns_of(entry))


def _check_distinct(entries: Sequence[DeviceEntry]) -> None:
    counts = Counter(entry.name for entry in entries)
    faults = [
        Fault(pointer("devices", at, "name"), FaultCode.DUPLICATE, f"'{entry.name}' is in the batch more than once.")
        for at, entry in enumerate(entries)
        if counts[entry.name] > 1
    ]
    if faults:
        raise Invalid.of(faults)


def _check_types(entries: Sequence[DeviceEntry], existing: set[str]) -> None:
    faults = [
        _type_is_missing(entry.name, "devices", at)
        for at, entry in enumerate(entries)
        if entry.type is None and entry.name not in existing
    ]
    if faults:
        raise Invalid.of(faults)


def _type_is_missing(name: str, *path: str | int) -> Fault:
    return Fault(pointer(*path, "type"), FaultCode.MISSING, f"'type' is required, because '{name}' is a new device.")


def _checked_entries(inventory: Inventory, fleet: Fleet, actor: TokenInfo) -> list[DeviceEntry]:
    """Raises Invalid with every fault, by row."""
    found: list[tuple[int, str, str, str]] = [
        (number, letter, FaultCode.UNKNOWN_KEY, _NO_HEADING) for number, letter in inventory.stray_cells
    ]
    entries = []
    first_rows: dict[str, int] = {}
    for row in inventory.rows:
        faults = list(_faults_in_fleet(row, fleet, actor, first_rows))
        try:
            entries.append(DeviceEntry.parse(_as_entry(row)))
        except Invalid as error:
            faults += [_in_sheets_words(fault, row) for fault in error.faults]
        found += [(row.number, inventory.columns.get(x.pointer, x.pointer), x.code, x.detail) for x in faults]
    if found:
        raise Invalid.of([_located(*fault) for fault in sorted(found)])
    return entries


def _labels_that_stay(inventory: Inventory, fleet: Fleet) -> Iterator[str]:
    """Someone who cuts a label from an export may think it removed. It may as well have been added since."""
    for row in inventory.rows if "labels" in inventory.columns else ():
        known = fleet.find(row.cells["name"])
        if known and (absent := [key for key in known.labels or () if key not in row.labels]):
            yield f"Row {row.number}: {known.name} keeps {', '.join(absent)}. Use `muster devices label --remove`."


def _located(number: int, column: str, code: str, detail: str) -> Fault:
    return Fault(pointer(number, column), code, f"Row {number}, column {column}: {detail}")


def _as_entry(row: InventoryRow) -> dict[str, Any]:
    entry: dict[str, Any] = {key: cell for key, cell in row.cells.items() if key in FIELDS}
    if entry.get("type", "").lower() in _ACCELERATORS:
        entry["type"] = DeviceType.ACCELERATOR
    return entry | {"labels": row.labels}


def _faults_in_fleet(row: InventoryRow, fleet: Fleet, actor: TokenInfo, first_rows: dict[str, int]) -> Iterator[Fault]:
    """Each points at a column's key. `first_rows` collects where each name first stood."""
    name = row.cells.get("name")
    if name is None:
        return
    known = fleet.find(name)
    if (first := first_rows.setdefault(name, row.number)) != row.number:
        yield Fault("name", FaultCode.DUPLICATE, f"'{name}' is in row {first} too. Give each device one row.")
    if not may(actor, Right.UPLOAD, name):
        yield Fault("name", FaultCode.INVALID_VALUE, f"This token may change only devices named {actor.devices}.")
    if known is None and "type" not in row.cells:
        yield Fault("type", FaultCode.MISSING, f"A new device needs a type: {_TYPES}.")
    if known and len({*(known.labels or ()), *row.labels}) > MAX_LABELS:
        yield Fault("name", FaultCode.INVALID_VALUE, f"It would have more than {MAX_LABELS} labels. Remove some.")


def _in_sheets_words(fault: Fault, row: InventoryRow) -> Fault:
    key = fault.pointer.rpartition("/")[2].replace("~1", "/")
    cell = row.cells.get(key, "")[:100]
    detail = fault.detail.removeprefix(f"{key}: ")
    if key == "type":
        detail = f"'{cell}' is not a type. Use {_TYPES}; if this column means something else, give it another heading."
    elif key == "name" and as_name(cell):
        detail = f"'{cell}' cannot be a name. {detail} Try '{as_name(cell)}'."
    return Fault(key, fault.code, detail)


def _changes(entry: DeviceEntry, known: Device | None) -> dict[str, Any]:
    columns = {key: getattr(entry, key) for key in entry.model_fields_set - {"name"}}
    if known is None:
        return columns
    columns["labels"] = {**(known.labels or {}), **columns["labels"]}
    return {key: value for key, value in columns.items() if value != getattr(known, key)}
