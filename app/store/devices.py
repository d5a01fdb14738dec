"""Devices and their revisions."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from app.capability.document import FLT_MAX, Capabilities, as_float32
from app.capability.index import CapabilityIndex
from app.fleet.device import Device, DeviceStatus, DeviceType
from app.graph.types import OperandType
from app.schemas.devices import Revision, RevisionInfo
from app.store.database import Connection, now
from app.store.tables import devices, operand_performance, revisions, timings

_FRESH: dict[str, Any] = {
    **dict.fromkeys(("vendor", "product", "host", "quarantine", "revision", "baseline")),
    "labels": {},
    "status": DeviceStatus.UNKNOWN,
    "has_worker": False,
    "removed": False,
}
_NO_VERDICT = {"regression": False, "changes": [], "affected_models": []}
_CURRENT = sa.and_(revisions.c.device_id == devices.c.id, revisions.c.number == devices.c.revision)
_HISTORY = revisions.join(devices, revisions.c.device_id == devices.c.id)
_ABOUT = [
    devices.c.name.label("device"),
    revisions.c.number.label("revision"),
    *(revisions.c[name] for name in RevisionInfo.model_fields if name not in ("device", "revision")),
]


def changed_since(connection: Connection, version: int) -> Iterator[tuple[str, Device | None]]:
    """In the order of registration. A removed device is None."""
    query = sa.select(devices, revisions.c.document, revisions.c.uploaded_at).outerjoin(revisions, _CURRENT)
    query = query.where(devices.c.changed > version).order_by(devices.c.id)
    for row in connection.execute(query.execution_options(yield_per=200)):
        profile = None if row.document is None else CapabilityIndex.of(Capabilities.model_validate(row.document))
        facts = row.host, row.vendor, row.product, row.labels, DeviceStatus(row.status), row.quarantine
        device = Device(row.name, DeviceType(row.type), profile, *facts, row.revision, row.baseline, row.uploaded_at)
        yield row.name, None if row.removed else device


def register(connection: Connection, entries: Mapping[str, Mapping[str, Any]], version: int) -> set[str]:
    """Sets the given columns of each device. Returns the names that are new."""
    known = sa.select(devices.c.name, devices.c.removed).where(devices.c.name.in_(entries))
    removed = dict(connection.execute(known).all())
    fresh = [
        {**_FRESH, **values, "name": name, "changed": version}
        for name, values in entries.items()
        if name not in removed
    ]
    if fresh:
        connection.execute(devices.insert(), fresh)
    for name, was_removed in removed.items():
        update(connection, [name], version, **{**(_FRESH if was_removed else {}), **entries[name]})
    return {name for name in entries if removed.get(name, True)}


def update(connection: Connection, names: Collection[str], version: int, **values: Any) -> None:
    connection.execute(devices.update().where(devices.c.name.in_(names)).values(**values, changed=version))


def exists(connection: Connection, name: str) -> bool:
    return connection.scalar(sa.select(devices.c.id).where(devices.c.name == name, ~devices.c.removed)) is not None


def online_with_workers(connection: Connection) -> set[str]:
    online = devices.c.has_worker, ~devices.c.removed, devices.c.status != DeviceStatus.OFFLINE
    return set(connection.scalars(sa.select(devices.c.name).where(*online)))


def add_revisions(
    connection: Connection,
    documents: Mapping[str, Capabilities],
    version: int,
    about: Mapping[str, Any],
    dry_run: bool = False,
) -> dict[str, tuple[int, bool]]:
    """Each device's revision number, and whether it is new. `about` has the columns that say who uploaded and why."""
    history = revisions.alias()
    last = sa.select(sa.func.max(history.c.number)).where(history.c.device_id == devices.c.id).scalar_subquery()
    query = sa.select(devices.c.id, devices.c.name, devices.c.revision, revisions.c.digest, last.label("last"))
    outcome, added = {}, []
    for row in connection.execute(query.outerjoin(revisions, _CURRENT).where(devices.c.name.in_(documents))).all():
        content = documents[row.name].to_json()
        digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
        outcome[row.name] = (row.revision, False) if digest == row.digest else ((row.last or 0) + 1, True)
        if digest != row.digest:
            columns = {"device_id": row.id, "number": outcome[row.name][0], "digest": digest, "document": content}
            added.append(({**columns, **_NO_VERDICT, **about, "uploaded_at": now()}, documents[row.name]))
    if added and not dry_run:
        _insert(connection, added, version)
    return outcome


def _insert(connection: Connection, added: Sequence[tuple[dict[str, Any], Capabilities]], version: int) -> None:
    rows: dict[sa.Table, list[dict[str, Any]]] = {revisions: [], operand_performance: [], timings: []}
    for columns, document in added:
        key = {"device_id": columns["device_id"], "revision": columns["number"]}
        relaxed = {
            f"relaxed_{kind}_{figure}": getattr(info, figure, None)
            for kind, info in (("scalar", document.relaxed_scalar), ("tensor", document.relaxed_tensor))
            for figure in ("exec_time", "power_usage")
        }
        rows[revisions].append({**columns, **relaxed, "driver_version": document.driver_version})
        rows[operand_performance] += [
            {**key, "type": int(row.type), "exec_time": row.info.exec_time, "power_usage": row.info.power_usage}
            for row in document.operand_performance
        ]
        rows[timings] += [
            {**key, **dict(row), "position": at, "type": int(row.type)} for at, row in enumerate(document.timings or ())
        ]
    for table, values in rows.items():
        if values:
            connection.execute(table.insert(), values)
    point = devices.update().where(devices.c.id == sa.bindparam("device")).values(changed=version)
    connection.execute(point, [{"device": columns["device_id"], "revision": columns["number"]} for columns, _ in added])


def revision(connection: Connection, name: str, number: int | None = None) -> Revision | None:
    """The current one, if no number is given."""
    wanted = revisions.c.number == (devices.c.revision if number is None else number)
    query = sa.select(*_ABOUT, revisions.c.document.label("capabilities")).select_from(_HISTORY)
    row = connection.execute(query.where(devices.c.name == name, wanted)).mappings().first()
    return Revision(**row) if row else None


def history(connection: Connection, name: str, limit: int, before: int | None = None) -> list[RevisionInfo]:
    query = sa.select(*_ABOUT).select_from(_HISTORY).where(devices.c.name == name)
    query = query if before is None else query.where(revisions.c.number < before)
    rows = connection.execute(query.order_by(revisions.c.number.desc()).limit(limit)).mappings()
    return [RevisionInfo(**row) for row in rows]


def regressions(connection: Connection, limit: int) -> list[RevisionInfo]:
    open_ones = revisions.c.regression == sa.true(), revisions.c.accepted_by.is_(None), ~devices.c.removed
    query = sa.select(*_ABOUT).select_from(_HISTORY).where(*open_ones).order_by(revisions.c.uploaded_at.desc())
    return [RevisionInfo(**row) for row in connection.execute(query.limit(limit)).mappings()]


def accept(connection: Connection, name: str, number: int, actor: str) -> None:
    device = sa.select(devices.c.id).where(devices.c.name == name).scalar_subquery()
    one = revisions.c.device_id == device, revisions.c.number == number
    connection.execute(revisions.update().where(*one).values(accepted_by=actor))


def ratios(connection: Connection, name: str, since: int) -> dict[OperandType, dict[int, float]]:
    """Each tensor type's execTime by revision."""
    rows = sa.select(operand_performance).join(devices, devices.c.id == operand_performance.c.device_id)
    rows = rows.where(devices.c.name == name, operand_performance.c.revision > since).order_by(
        operand_performance.c.type
    )
    found: dict[OperandType, dict[int, float]] = {}
    for row in connection.execute(rows):
        if not OperandType(row.type).is_scalar and as_float32(row.exec_time) < FLT_MAX:
            found.setdefault(OperandType(row.type), {})[row.revision] = row.exec_time
    return found
