"""The newest answers of each kind, among which `app.results.standing` chooses."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from app.capability.document import Source
from app.results.standing import Answer, Answered
from app.schemas.measurements import MeasurementKind, Result, Scenario
from app.store.database import Connection
from app.store.models import GRAPH_DIGEST
from app.store.results import repeats
from app.store.tables import IS_CURRENT_REVISION, IS_NEWEST, devices, measurements, models, revisions

_IS_COMPILED = measurements.c.source == Source.ESTIMATED
_IS_OF_PRESENT_DRIVER = measurements.c.driver_version.is_not_distinct_from(revisions.c.driver_version)
_HAS_ANSWERED = sa.and_(
    measurements.c.answer.is_not(None), measurements.c.kind.not_in([MeasurementKind.CHECK, MeasurementKind.TUNING])
)
# Within a group, only the newest answer can decide anything.
_GROUP = (
    *measurements.c["device", "case_key", "model_version", "conditions", "kind", "driver_version"],
    sa.case((measurements.c.energy_uj.is_(None), 0), else_=1),
)
_WITH_DEVICE = measurements.join(devices, devices.c.name == measurements.c.device).outerjoin(
    revisions, IS_CURRENT_REVISION
)
_IS_ESTIMATE_CURRENT = measurements.c.estimated_revision == devices.c.revision
_NEWEST = (
    sa.select(
        *measurements.c["id", "device", "kind", "conditions", "variant_key", "status", "answer", "source", "error"],
        *measurements.c["median_us", "p10_us", "p90_us", "reference_us", "scenario", "sustained_us", "energy_uj"],
        sa.case((_IS_ESTIMATE_CURRENT, measurements.c.estimated_us)).label("estimated_us"),
        _IS_OF_PRESENT_DRIVER.label("is_of_present_driver"),
    )
    .select_from(_WITH_DEVICE)
    .where(IS_NEWEST)
)
_IS_COMPILED_NOW = sa.and_(_IS_COMPILED, _IS_OF_PRESENT_DRIVER)
_OF_FILE = _NEWEST.where(measurements.c.graph_digest == sa.bindparam("digest")).add_columns(
    sa.case((_IS_COMPILED_NOW, measurements.c.result)).label("own"),
    sa.case((_IS_COMPILED_NOW, repeats.OF_RESULT)).label("repeated"),
)


def _recent_files() -> sa.CompoundSelect[*tuple[Any, ...]]:
    later = models.alias()
    later_versions = sa.select(sa.func.count()).where(later.c.name == models.c.name, later.c.version > models.c.version)
    recent = sa.select(GRAPH_DIGEST).where(later_versions.scalar_subquery() < 2)
    of_no_model = sa.select(measurements.c.graph_digest).where(IS_NEWEST, measurements.c.model.is_(None))
    return sa.union(recent, of_no_model.correlate(None))


_OF_FLEET = _NEWEST.where(
    _IS_OF_PRESENT_DRIVER, measurements.c.variant_key == "", measurements.c.graph_digest.in_(_recent_files())
)


def mark_newest(connection: Connection, measurement_id: str) -> None:
    """Call it once a measurement has its answer and its final kind."""
    found = connection.execute(sa.select(*_GROUP).where(measurements.c.id == measurement_id, _HAS_ANSWERED)).first()
    if found is None:
        return
    marked = connection.scalar(sa.select(measurements.c.id).where(IS_NEWEST, *_is_in(found)))
    if marked is None or marked < measurement_id:
        both = measurements.update().where(measurements.c.id.in_([marked or "", measurement_id]))
        connection.execute(both.values(is_newest=measurements.c.id == measurement_id))


def next_newest(connection: Connection, measurement_id: str) -> str | None:
    """The one that takes its place if it is removed."""
    found = connection.execute(sa.select(*_GROUP).where(measurements.c.id == measurement_id, IS_NEWEST)).first()
    if found is None:
        return None
    others = sa.select(measurements.c.id).where(*_is_in(found), _HAS_ANSWERED, measurements.c.id != measurement_id)
    return connection.scalar(others.order_by(measurements.c.id.desc()).limit(1))


def _is_in(group: sa.Row[*tuple[Any, ...]]) -> list[sa.ColumnElement[bool]]:
    return [column == value for column, value in zip(_GROUP, group, strict=True)]


def of_file(connection: Connection, graph_digest: str) -> list[Answered]:
    rows = _newest_first(connection.execute(_OF_FILE, {"digest": graph_digest}))
    return [_answered(row, is_compiled=row.own is not None) for row in rows]


def of_fleet(connection: Connection, limit: int) -> list[Answered]:
    """With the devices' defaults and under their present drivers, newest first, and without compilers' results.

    Of each model, only the last two versions count.
    """
    return [_answered(row, is_compiled=False) for row in _newest_first(connection.execute(_OF_FLEET))[:limit]]


def _newest_first(rows: Iterable[sa.Row[*tuple[Any, ...]]]) -> list[sa.Row[*tuple[Any, ...]]]:
    """ORDER BY would tempt the database to walk every measurement by its id."""
    return sorted(rows, key=lambda row: row.id, reverse=True)


def _answered(row: sa.Row[*tuple[Any, ...]], is_compiled: bool) -> Answered:
    was_timed = row.median_us is not None and row.source != Source.ESTIMATED
    return Answered(
        id=row.id,
        device=row.device,
        kind=MeasurementKind(row.kind),
        conditions=row.conditions,
        variant_key=row.variant_key,
        is_of_present_driver=bool(row.is_of_present_driver),
        answer=Answer(row.answer),
        times_us=(row.median_us, row.p10_us, row.p90_us) if was_timed else None,
        scenario=Scenario(row.scenario),
        sustained_us=row.sustained_us,
        energy_uj=row.energy_uj,
        error=row.error,
        compiled=Result(status=row.status, **repeats.joined(row.own, row.repeated)) if is_compiled else None,
        reference_us=row.reference_us,
        estimated_us=row.estimated_us,
    )
