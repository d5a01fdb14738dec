"""Capability revisions. No document ever changes, and only a prune removes any."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa
from pydantic import ValidationError

from app.capability.document import FLT_MAX, Capabilities, as_float32
from app.capability.index import CapabilityIndex
from app.graph.types import OperandType
from app.results.figure_levels import FigureLevels
from app.results.series import Entry
from app.schemas.devices import GateResult, Revision, RevisionInfo
from app.store.database import Connection, now, read_version
from app.store.fleet import packed_documents
from app.store.tables import IS_CURRENT_REVISION, devices, operand_performance, revisions

log = logging.getLogger(__name__)

_OF_DEVICE = revisions.c.device_id == devices.c.id
_INFO = sa.select(
    devices.c.name.label("device"),
    revisions.c.number.label("revision"),
    *(revisions.c[name] for name in RevisionInfo.model_fields if name not in ("device", "revision")),
).join_from(revisions, devices, _OF_DEVICE)
_WITH_DOCUMENT = _INFO.add_columns(revisions.c.packed_document)


@dataclass(frozen=True)
class Head:
    """Where a device's history stands."""

    device_id: int
    current: int | None = None
    current_digest: str | None = None
    # The pinned revision, or else the last that was good or accepted.
    baseline: int | None = None
    is_pinned: bool = False
    # It counts the revisions from before a removal too.
    highest: int | None = None

    @property
    def next_number(self) -> int:
        return (self.highest or 0) + 1


@dataclass(frozen=True)
class NewRevision:
    head: Head
    document: Capabilities
    # `document` as JSON.
    content: dict[str, Any]
    gate: GateResult
    uploaded_by: str
    commit: str | None = None
    job_url: str | None = None
    levels: FigureLevels | None = None


@dataclass(frozen=True)
class StoredDocument:
    info: RevisionInfo
    document: Capabilities


def parse_stored(name: str, content: Mapping[str, Any]) -> Capabilities | None:
    """None for a document that cannot be read."""
    try:
        return Capabilities.model_validate(content)
    except ValidationError as error:
        log.error(packed_documents.UNREADABLE, name, error)
        return None


def digest_of(content: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _is_good(table: sa.FromClause) -> sa.ColumnElement[bool]:
    return sa.or_(table.c.regression == sa.false(), table.c.accepted_by.is_not(None))


_IS_OPEN = sa.and_(~_is_good(revisions), devices.c.baseline.is_distinct_from(revisions.c.number))


@cache
def _heads_query() -> sa.Select[*tuple[Any, ...]]:
    """Building it takes longer than running it."""
    history = revisions.alias()
    highest = sa.select(sa.func.max(history.c.number)).where(history.c.device_id == devices.c.id)
    last_good = highest.where(_is_good(history), history.c.number <= devices.c.revision).scalar_subquery()
    query = sa.select(
        devices.c.name,
        devices.c.id,
        devices.c.revision,
        revisions.c.digest,
        sa.func.coalesce(devices.c.baseline, last_good),
        devices.c.baseline.is_not(None),
        highest.scalar_subquery(),
    )
    is_named = devices.c.name.in_(sa.bindparam("names", expanding=True))
    return query.outerjoin(revisions, IS_CURRENT_REVISION).where(is_named, ~devices.c.removed)


def heads(connection: Connection, names: Collection[str]) -> dict[str, Head]:
    """Returns the head of each of these devices that exists."""
    return {row.name: Head(*row[1:]) for row in connection.execute(_heads_query(), {"names": list(names)})}


def add(connection: Connection, added: Sequence[NewRevision], version: int) -> None:
    """Each becomes its device's current revision."""
    rows = {
        revisions: [_revision_row(new) for new in added],
        operand_performance: [row for new in added for row in _performance_rows(new)],
    }
    for table, values in rows.items():
        if values:
            connection.execute(table.insert(), values)
    if added:
        make_current = devices.update().where(devices.c.id == sa.bindparam("device")).values(changed=version)
        connection.execute(make_current, [{"device": x.head.device_id, "revision": x.head.next_number} for x in added])


def _revision_row(new: NewRevision) -> dict[str, Any]:
    relaxed = {
        f"relaxed_{kind}_{figure}": getattr(info, figure, None)
        for kind, info in (("scalar", new.document.relaxed_scalar), ("tensor", new.document.relaxed_tensor))
        for figure in ("exec_time", "power_usage")
    }
    return {
        "device_id": new.head.device_id,
        "number": new.head.next_number,
        "digest": digest_of(new.content),
        "packed_document": packed_documents.pack(new.content),
        "driver_version": new.document.driver_version,
        **relaxed,
        "uploaded_at": now(),
        "uploaded_by": new.uploaded_by,
        "commit": new.commit,
        "job_url": new.job_url,
        "levels": new.levels and new.levels.model_dump(),
        **new.gate.model_dump(mode="json", by_alias=False),
    }


def _performance_rows(new: NewRevision) -> list[dict[str, Any]]:
    key = {"device_id": new.head.device_id, "revision": new.head.next_number}
    return [
        {**key, "type": int(row.type), "exec_time": row.info.exec_time, "power_usage": row.info.power_usage}
        for row in new.document.operand_performance
    ]


def find(connection: Connection, name: str, number: int | None = None) -> Revision | None:
    """The current one, if no number is given."""
    wanted = revisions.c.number == (devices.c.revision if number is None else number)
    row = connection.execute(_WITH_DOCUMENT.where(devices.c.name == name, wanted)).mappings().first()
    return Revision(**row, capabilities=packed_documents.unpack(row["packed_document"])) if row else None


def document(connection: Connection, name: str, number: int) -> StoredDocument | None:
    revision = find(connection, name, number)
    parsed = parse_stored(name, revision.capabilities) if revision else None
    return StoredDocument(revision, parsed) if revision and parsed else None


def history(connection: Connection, name: str, limit: int, before: int | None = None) -> list[RevisionInfo]:
    query = _INFO.where(devices.c.name == name)
    if before is not None:
        query = query.where(revisions.c.number < before)
    rows = connection.execute(query.order_by(revisions.c.number.desc()).limit(limit)).mappings()
    return [RevisionInfo(**row) for row in rows]


def open_regressions(connection: Connection, limit: int, after: str = "") -> list[RevisionInfo]:
    """By device. Only a current revision's counts: a later one has either repaired it or repeats it."""
    query = _INFO.where(IS_CURRENT_REVISION, _IS_OPEN, devices.c.name > after)
    return [RevisionInfo(**row) for row in connection.execute(query.order_by(devices.c.name).limit(limit)).mappings()]


def devices_with_open_regressions(connection: Connection) -> list[str]:
    query = sa.select(devices.c.name).join(revisions, IS_CURRENT_REVISION).where(_IS_OPEN)
    return list(connection.scalars(query))


def ends_of_each_driver(connection: Connection, names: Collection[str]) -> list[tuple[str | None, str, int]]:
    """(driver, device, revision): the first and the last under each driver that each of these devices has had."""
    keys = revisions.c.driver_version, devices.c.name
    query = sa.select(*keys, sa.func.min(revisions.c.number), sa.func.max(revisions.c.number))
    query = query.join_from(revisions, devices, _OF_DEVICE).where(devices.c.name.in_(names)).group_by(*keys)
    return [(driver, name, number) for driver, name, *ends in connection.execute(query) for number in set(ends)]


def index_of(connection: Connection, name: str, number: int) -> CapabilityIndex | None:
    query = sa.select(revisions.c.packed_document).join_from(revisions, devices, _OF_DEVICE)
    packed = connection.scalar(query.where(devices.c.name == name, revisions.c.number == number))
    return packed_documents.index_of(name, packed) if packed else None


def levels_of(connection: Connection, head: Head, number: int) -> FigureLevels | None:
    stored = connection.scalar(sa.select(revisions.c.levels).filter_by(device_id=head.device_id, number=number))
    return FigureLevels.model_validate(stored) if stored else None


def set_verdict(connection: Connection, head: Head, gate: GateResult) -> None:
    """Replaces the current revision's verdict."""
    current = revisions.update().filter_by(device_id=head.device_id, number=head.current)
    connection.execute(current.values(gate.model_dump(mode="json", by_alias=False)))


@dataclass(frozen=True)
class RevisionSeries:
    """A device's revisions, for accepting and pinning."""

    device: str

    @staticmethod
    def id_of(number: int) -> str:
        """Ids sort as text."""
        return f"{number:010}"

    def entries(self, connection: Connection) -> list[Entry]:
        query = sa.select(revisions.c.number, devices.c.baseline).join_from(revisions, devices, _OF_DEVICE)
        rows = connection.execute(query.where(devices.c.name == self.device))
        return [Entry(self.id_of(row.number), is_pinned=row.number == row.baseline) for row in rows]

    def set_pins(self, connection: Connection, pinned: Collection[str]) -> None:
        columns = {"baseline": max(map(int, pinned), default=None), "changed": read_version(connection)}
        connection.execute(devices.update().filter_by(name=self.device).values(columns))

    def set_accepted(
        self, connection: Connection, entry_id: str, by: str | None, pins_before: list[str] | None
    ) -> None:
        this = revisions.update().where(self._is(entry_id))
        connection.execute(this.values(accepted_by=by, pins_before_accepting=pins_before))

    def pins_before_accepting(self, connection: Connection, entry_id: str) -> list[str] | None:
        return connection.scalar(sa.select(revisions.c.pins_before_accepting).where(self._is(entry_id)))

    def _is(self, entry_id: str) -> sa.ColumnElement[bool]:
        device_id = sa.select(devices.c.id).filter_by(name=self.device).scalar_subquery()
        return sa.and_(revisions.c.device_id == device_id, revisions.c.number == int(entry_id))


def exec_times(connection: Connection, name: str, numbers: Collection[int]) -> dict[OperandType, dict[int, float]]:
    """Each tensor type's execTime by revision."""
    query = sa.select(operand_performance).join(devices, devices.c.id == operand_performance.c.device_id)
    query = query.where(devices.c.name == name, operand_performance.c.revision.in_(numbers))
    found: dict[OperandType, dict[int, float]] = {}
    for row in connection.execute(query.order_by(operand_performance.c.type)):
        if not OperandType(row.type).is_scalar and as_float32(row.exec_time) < FLT_MAX:
            found.setdefault(OperandType(row.type), {})[row.revision] = row.exec_time
    return found


class Prunable(NamedTuple):
    device_id: int
    number: int
    packed_bytes: int


def prunable(connection: Connection, before: datetime) -> dict[str, list[Prunable]]:
    """Finds old revisions by device. The newest, baselines, accepted ones and the first of each driver always stay."""
    other = revisions.alias()
    newest = sa.select(sa.func.max(other.c.number)).where(other.c.device_id == revisions.c.device_id)
    last_good = newest.where(_is_good(other))
    first_of_driver = sa.select(sa.func.min(other.c.number)).where(
        other.c.device_id == revisions.c.device_id,
        other.c.driver_version.is_not_distinct_from(revisions.c.driver_version),
    )
    kept = (
        *(query.scalar_subquery() for query in (newest, last_good, first_of_driver)),
        devices.c.revision,
        devices.c.baseline,
    )
    packed_bytes = sa.func.length(revisions.c.packed_document)
    query = sa.select(devices.c.name, revisions.c.device_id, revisions.c.number, packed_bytes).join_from(
        revisions, devices
    )
    query = query.where(revisions.c.uploaded_at < before, revisions.c.accepted_by.is_(None))
    query = query.where(*(revisions.c.number.is_distinct_from(number) for number in kept))
    with_levels = sa.select(*revisions.c["device_id", "levels"]).where(
        revisions.c.number == last_good.scalar_subquery()
    )
    levels = {x.device_id: FigureLevels(**x.levels).revisions for x in connection.execute(with_levels) if x.levels}
    found = defaultdict(list)
    for name, device_id, number, nbytes in connection.execute(query.order_by(devices.c.name, revisions.c.number)):
        if number not in levels.get(device_id, ()):
            found[name].append(Prunable(device_id, number, nbytes))
    return found


def prune(connection: Connection, chosen: list[Prunable]) -> None:
    keys = [{"device": each.device_id, "which": each.number} for each in chosen]
    for table, number in ((operand_performance, operand_performance.c.revision), (revisions, revisions.c.number)):
        this = table.c.device_id == sa.bindparam("device"), number == sa.bindparam("which")
        connection.execute(table.delete().where(*this), keys)
