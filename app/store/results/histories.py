"""Reads past results, for histories and reports. Checks, tunings' trials and drafts are no part of them."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from app.capability.document import Source
from app.results.variants import KeyedVariant
from app.schemas.histories import Case, PastResult, SeriesHistory
from app.schemas.measurements import MeasurementKind, Outcome, Verdict
from app.store.database import Connection, id_floor, now
from app.store.results.series import of_model
from app.store.tables import IS_NEWEST, measurements

_CASE = sa.func.coalesce(measurements.c.default_case_key, measurements.c.case_key)
_CASE_FIELDS = tuple(Case.model_fields)
_COUNTS = sa.and_(
    measurements.c.kind.in_([MeasurementKind.BENCHMARK, MeasurementKind.OBSERVATION]),
    measurements.c.outcome.is_not(None),
)
_RESULTS = sa.select(
    *measurements.c["id", "created_at", "model_version", "driver_version", "variant_key", "metrics", "source", "meter"],
    *measurements.c["commit", "branch", "commit_url", "error", "verdict", "accepted_by"],
    *measurements.c["model", "device", "shapes", "scenario", "rate"],
    _CASE.label("case"),
)


class Stored(Case):
    """A result, with what it measured and how it was judged."""

    result: PastResult
    verdict: Verdict

    def series_of(self, results: list[PastResult], has_older: bool) -> SeriesHistory:
        case = {key: getattr(self, key) for key in _CASE_FIELDS}
        return SeriesHistory(**case, results=results, has_older=has_older)


class SeriesKey(NamedTuple):
    model: str
    device: str
    case: str


def _stored(row: sa.Row[*tuple[Any, ...]]) -> Stored:
    verdict = Verdict.model_validate(row.verdict)
    result = PastResult(
        id=row.id,
        created_at=row.created_at,
        model_version=row.model_version,
        driver_version=row.driver_version,
        variant=dict(KeyedVariant({}, row.variant_key).changes),
        commit=row.commit,
        branch=row.branch,
        commit_url=row.commit_url,
        metrics=row.metrics,
        is_compiled=row.source == Source.ESTIMATED,
        meter=row.meter,
        error=row.error,
        outcome=Outcome.PASSED if row.accepted_by else verdict.outcome,
        quoted=verdict.metrics,
    )
    return Stored(**{key: getattr(row, key) for key in _CASE_FIELDS}, result=result, verdict=verdict)


def _since(moment: datetime | None) -> sa.ColumnElement[bool]:
    return measurements.c.id >= id_floor(min(moment, now())) if moment else sa.true()


def key_of(connection: Connection, measurement_id: str) -> SeriesKey | None:
    """None if that measurement is no part of a history."""
    query = sa.select(measurements.c.model, measurements.c.device, _CASE).filter_by(id=measurement_id)
    is_of_history = measurements.c.kind.not_in([MeasurementKind.CHECK, MeasurementKind.TUNING])
    row = connection.execute(query.where(is_of_history, measurements.c.model.is_not(None))).first()
    return SeriesKey(*row) if row else None


def latest_of_series(connection: Connection, key: SeriesKey, limit: int) -> list[Stored]:
    """Oldest first, of every variant."""
    of_variants = (
        sa.select(measurements.c.case_key).where(IS_NEWEST, _CASE.in_([key.case])).filter_by(device=key.device)
    )
    is_of_case = measurements.c.case_key.in_(connection.scalars(of_variants.distinct()).all())
    query = _RESULTS.where(_COUNTS, of_model(key.model), measurements.c.device == key.device, is_of_case)
    return list(map(_stored, connection.execute(query.order_by(measurements.c.id.desc()).limit(limit))))[::-1]


def newest_of_each_series(connection: Connection, model: str, device: str) -> list[Stored]:
    """Newest first."""
    query = _RESULTS.where(IS_NEWEST, _COUNTS, of_model(model), measurements.c.device == device)
    by_case = {row.case: row for row in sorted(connection.execute(query), key=lambda row: row.id)}
    return [_stored(row) for row in sorted(by_case.values(), key=lambda row: row.id, reverse=True)]


def latest_of_each_series(connection: Connection, model: str, devices: Collection[str], limit: int) -> list[Stored]:
    """Oldest first, and at most `limit` of each."""
    age = sa.func.row_number().over(partition_by=[measurements.c.device, _CASE], order_by=measurements.c.id.desc())
    of_these = _COUNTS, of_model(model), measurements.c.device.in_(devices)
    aged = sa.select(measurements.c.id, age.label("age")).where(*of_these).subquery()
    query = _RESULTS.where(measurements.c.id.in_(sa.select(aged.c.id).where(aged.c.age <= limit)))
    return list(map(_stored, connection.execute(query.order_by(measurements.c.id))))


def find(connection: Connection, measurement_id: str) -> Stored | None:
    row = connection.execute(_RESULTS.where(measurements.c.id == measurement_id)).first()
    return _stored(row) if row else None


def count_series(connection: Connection, models: Collection[str], devices: Collection[str]) -> int:
    keys = sa.select(measurements.c.device, _CASE).distinct()
    keys = keys.where(IS_NEWEST, _COUNTS, measurements.c.model.in_(models), measurements.c.device.in_(devices))
    return connection.execute(sa.select(sa.func.count()).select_from(keys.subquery())).scalar_one()


def next_results(connection: Connection, model: str, since: datetime | None, after: str, limit: int) -> list[Stored]:
    """On every device, from the one that follows the id `after`."""
    query = _RESULTS.where(_COUNTS, of_model(model), _since(since), measurements.c.id > after)
    return list(map(_stored, connection.execute(query.order_by(measurements.c.id).limit(limit))))
