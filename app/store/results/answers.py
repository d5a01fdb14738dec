"""The newest answers of each kind, among which `app.results.standing` chooses."""

from typing import Any

import sqlalchemy as sa

from app.capability.document import Source
from app.results.standing import Answer, Answered
from app.schemas.measurements import MeasurementKind, Result, Scenario
from app.store.database import Connection
from app.store.tables import IS_CURRENT_REVISION, devices, measurements, revisions

_IS_COMPILED = measurements.c.source == Source.ESTIMATED
_IS_OF_PRESENT_DRIVER = measurements.c.driver_version.is_not_distinct_from(revisions.c.driver_version)
_HAS_ENERGY = measurements.c.energy_uj.is_not(None)
_COUNTS = measurements.c.kind.not_in([MeasurementKind.CHECK, MeasurementKind.TUNING])
_WITH_DEVICE = measurements.join(devices, devices.c.name == measurements.c.device).outerjoin(
    revisions, IS_CURRENT_REVISION
)


def of_file(connection: Connection, graph_digest: str) -> list[Answered]:
    compiled = sa.case((sa.and_(_IS_COMPILED, _IS_OF_PRESENT_DRIVER), measurements.c.result))
    return list(map(_answered, connection.execute(_newest(measurements.c.graph_digest == graph_digest, compiled))))


def of_fleet(connection: Connection, limit: int) -> list[Answered]:
    """With the devices' defaults and under their present drivers, newest first, and without compilers' results."""
    narrowing = sa.and_(_IS_OF_PRESENT_DRIVER, measurements.c.variant_key == "")
    query = _newest(narrowing, sa.null()).order_by(measurements.c.id.desc()).limit(limit)
    return list(map(_answered, connection.execute(query)))


def _newest(narrowing: sa.ColumnElement[bool], compiled: sa.ColumnElement[Any]) -> sa.Select[*tuple[Any, ...]]:
    newest_ids = (
        sa.select(sa.func.max(measurements.c.id))
        .select_from(_WITH_DEVICE)
        .where(narrowing, measurements.c.answer.is_not(None), _COUNTS)
        .group_by(
            *measurements.c["device", "kind", "conditions", "variant_key", "scenario", "driver_version"], _HAS_ENERGY
        )
        .correlate(None)
    )
    estimated_us = sa.case((measurements.c.estimated_revision == devices.c.revision, measurements.c.estimated_us))
    query = sa.select(
        *measurements.c["id", "device", "kind", "conditions", "variant_key", "status", "answer", "source", "error"],
        *measurements.c["median_us", "p10_us", "p90_us", "reference_us", "scenario", "sustained_us", "energy_uj"],
        estimated_us.label("estimated_us"),
        compiled.label("compiled"),
        _IS_OF_PRESENT_DRIVER.label("is_of_present_driver"),
    )
    return query.select_from(_WITH_DEVICE).where(measurements.c.id.in_(newest_ids))


def _answered(row: sa.Row[*tuple[Any, ...]]) -> Answered:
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
        compiled=Result(status=row.status, **row.compiled) if row.compiled else None,
        reference_us=row.reference_us,
        estimated_us=row.estimated_us,
    )
