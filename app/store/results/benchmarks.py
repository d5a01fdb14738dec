"""Benchmarks. Each is a list of measurements, and its status follows from theirs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from app.schemas.measurements import BenchmarkInfo, BenchmarkStatus, MeasurementStatus
from app.store.database import Connection, new_id, newest_first, now
from app.store.results import measurements as measurement_rows
from app.store.results.measurements import Wanted
from app.store.tables import IS_UNFINISHED, benchmarks, checks, measurements


class Ending(NamedTuple):
    """How one of a benchmark's measurements ended."""

    model: str | None
    device: str
    status: str
    outcome: str | None


def _count(*conditions: sa.ColumnElement[bool]) -> sa.ScalarSelect[int]:
    return (
        sa.select(sa.func.count()).where(measurements.c.benchmark_id == benchmarks.c.id, *conditions).scalar_subquery()
    )


def _unless_ended(live: sa.ScalarSelect[Any], ended: object) -> sa.ColumnElement[Any]:
    return sa.case((benchmarks.c.ended_total.is_(None), live), else_=ended)


_UNDER_WAY = sa.select(sa.func.sum(measurements.c.progress)).where(
    measurements.c.benchmark_id == benchmarks.c.id, measurements.c.status == MeasurementStatus.RUNNING
)
_WITH_COUNTS = sa.select(
    benchmarks,
    _unless_ended(_count(), benchmarks.c.ended_total).label("total"),
    _unless_ended(_count(~IS_UNFINISHED), benchmarks.c.ended_total).label("finished"),
    _unless_ended(_count(measurements.c.status == MeasurementStatus.QUEUED), 0).label("queued"),
    _unless_ended(_UNDER_WAY.scalar_subquery(), 0).label("under_way"),
)


def add(
    connection: Connection, created_by: str, wait_seconds: int, wanted: Sequence[Wanted], threshold: float | None = None
) -> tuple[str, list[str]]:
    """Returns its id, and those of its measurements."""
    benchmark_id = new_id()
    row = {"id": benchmark_id, "created_at": now(), "created_by": created_by, "wait_seconds": wait_seconds}
    connection.execute(benchmarks.insert().values(**row, threshold=threshold, cancelled=False))
    return benchmark_id, measurement_rows.add_wanted(connection, benchmark_id, wanted)


def mark_cancelled(connection: Connection, benchmark_id: str) -> None:
    connection.execute(benchmarks.update().where(benchmarks.c.id == benchmark_id).values(cancelled=True))


def _info(row: sa.Row[*tuple[Any, ...]]) -> BenchmarkInfo:
    if row.cancelled:
        status = BenchmarkStatus.CANCELLED
    elif row.finished == row.total:
        status = BenchmarkStatus.FINISHED
    else:
        status = BenchmarkStatus.QUEUED if row.queued == row.total else BenchmarkStatus.RUNNING
    return BenchmarkInfo(
        id=row.id,
        status=status,
        created_at=row.created_at,
        created_by=row.created_by,
        wait_seconds=row.wait_seconds,
        total=row.total,
        finished=row.finished,
        under_way=row.under_way or 0,
    )


def find(connection: Connection, benchmark_id: str) -> BenchmarkInfo | None:
    row = connection.execute(_WITH_COUNTS.where(benchmarks.c.id == benchmark_id)).first()
    return _info(row) if row else None


def recent(connection: Connection, limit: int, before: str | None) -> list[BenchmarkInfo]:
    query = newest_first(_WITH_COUNTS, benchmarks.c.id, limit, before)
    return [_info(row) for row in connection.execute(query)]


def mark_ended(connection: Connection) -> list[str]:
    """Returns the ids of those that have nothing left to measure, each only once. Checks are left out."""
    is_at_work = sa.exists().where(measurements.c.benchmark_id == benchmarks.c.id, IS_UNFINISHED)
    ended = benchmarks.update().where(benchmarks.c.ended_at.is_(None), ~is_at_work)
    ids = set(connection.scalars(ended.values(ended_at=now(), ended_total=_count()).returning(benchmarks.c.id)))
    # A check's measurements may all succeed while the check fails, so an alert would mislead.
    of_checks = connection.scalars(sa.select(checks.c.benchmark_id).where(checks.c.benchmark_id.in_(ids)))
    return sorted(ids.difference(of_checks))


def endings(connection: Connection, benchmark_id: str) -> list[Ending]:
    query = sa.select(*(measurements.c[name] for name in Ending._fields)).where(
        measurements.c.benchmark_id == benchmark_id
    )
    return [Ending(*row) for row in connection.execute(query)]
