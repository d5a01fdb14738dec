"""Removes what is past its retention or beyond its budget of bytes, and says which files are still needed."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from app.base.transfers import RESUMABLE_SECONDS
from app.schemas.measurements import MeasurementKind
from app.store.database import Connection, id_floor, now
from app.store.models import GRAPH_DIGEST
from app.store.results.measurements import remove_all
from app.store.serving.runs import StoredTensors
from app.store.tables import (
    benchmarks,
    checks,
    deliveries,
    drafts,
    measurements,
    model_inputs,
    model_removals,
    models,
    parts,
    placements,
    runs,
    searches,
    sessions,
    uploaded_files,
    variant_choices,
    wrong_results,
)

_ROWS_PER_PASS = 5000
_FILE_COLUMNS = (
    models.c.digest,
    models.c.copy_digest,
    model_inputs.c.digest,
    drafts.c.digest,
    checks.c.data_digest,
    measurements.c.inputs_digest,
    measurements.c.data_digest,
    runs.c.tensors_digest,
)


def expire(connection: Connection, before: datetime) -> int:
    """Deletes a limited batch, so that other writers never wait long. Returns the number of rows deleted."""
    floor = id_floor(before)
    ended = sa.select(runs.c.id).where(runs.c.id < floor, runs.c.owner.is_(None)).limit(_ROWS_PER_PASS)
    has_runs = sa.exists().where(runs.c.placement_id == placements.c.id)
    unused = sa.select(placements.c.id).where(placements.c.id < floor, ~has_runs).limit(_ROWS_PER_PASS)
    stored = sa.select(GRAPH_DIGEST)
    in_use = sa.select(variant_choices.c.tuning).where(variant_choices.c.tuning.is_not(None))
    removed = sum(remove_all(connection, chosen) for chosen in _unneeded_measurements(floor, stored, in_use))
    has_trials = sa.exists().where(
        measurements.c.benchmark_id == searches.c.benchmark_id, measurements.c.kind == MeasurementKind.TUNING
    )
    has_measurements = sa.exists().where(measurements.c.benchmark_id == benchmarks.c.id)
    emptied = sa.select(benchmarks.c.id).where(benchmarks.c.id < floor, ~has_measurements)
    wrong_of_removed_model = wrong_results.c.graph_digest.not_in(stored), wrong_results.c.graph_digest != ""
    is_settled = deliveries.c.id < floor, deliveries.c.next_attempt_at.is_(None)
    settled = sa.select(deliveries.c.id).where(*is_settled).limit(_ROWS_PER_PASS)
    is_checked = sa.or_(checks.c.draft_id == drafts.c.id, checks.c.against_draft_id == drafts.c.id)
    holders = models.c.digest, drafts.c.digest, placements.c.graph_digest
    is_unlisted = [parts.c.manifest_digest.not_in(sa.select(x).where(x.is_not(None))) for x in holders]
    deletions = (
        runs.delete().where(runs.c.id.in_(ended)),
        placements.delete().where(placements.c.id.in_(unused.correlate(None))),
        checks.delete().where(checks.c.benchmark_id.in_(emptied)),
        searches.delete().where(searches.c.benchmark_id < floor, searches.c.benchmark_id.not_in(in_use), ~has_trials),
        drafts.delete().where(drafts.c.id < floor, ~sa.exists().where(is_checked)),
        benchmarks.delete().where(benchmarks.c.id < floor, ~has_measurements, benchmarks.c.id.not_in(in_use)),
        wrong_results.delete().where(wrong_results.c.seen_at < before, *wrong_of_removed_model),
        deliveries.delete().where(deliveries.c.id.in_(settled.correlate(None))),
        parts.delete().where(*is_unlisted),
        uploaded_files.delete().where(uploaded_files.c.uploaded_at < now() - timedelta(seconds=RESUMABLE_SECONDS)),
        sessions.delete().where(sessions.c.expires_at < now()),
    )
    return removed + sum(connection.execute(deletion).rowcount for deletion in deletions)


def _unneeded_measurements(
    floor: str, stored: sa.Select[str], tunings_in_use: sa.Select[str]
) -> Iterator[sa.ColumnElement[bool]]:
    """A batch of each kind. Each is found by an index, without reading those that stay."""
    of_benchmark, is_of_no_stored_file = measurements.c.benchmark_id.in_, measurements.c.graph_digest.not_in(stored)
    old_checks = sa.select(checks.c.benchmark_id).where(checks.c.benchmark_id < floor)
    old_tunings = sa.select(searches.c.benchmark_id).where(searches.c.benchmark_id.not_in(tunings_in_use))
    for kind in (
        (of_benchmark(old_checks),),
        (of_benchmark(old_tunings), measurements.c.kind == MeasurementKind.TUNING),
        (measurements.c.model.is_(None), is_of_no_stored_file),
        (measurements.c.model.in_(sa.select(model_removals.c.name)), is_of_no_stored_file),
    ):
        old = sa.select(measurements.c.id).where(measurements.c.id < floor, *kind)
        yield measurements.c.id.in_(old.limit(_ROWS_PER_PASS).correlate(None))


def referenced_files(connection: Connection) -> set[str]:
    # A store is backed up before it is migrated, so it may lack the newer tables and columns.
    by_table = sa.inspect(connection).get_multi_columns()
    present = {(table, column["name"]) for (_, table), columns in by_table.items() for column in columns}
    columns = [column for column in _FILE_COLUMNS if (column.table.name, column.name) in present]
    queries = [sa.select(column).where(column.is_not(None)) for column in columns]
    queries.append(sa.select(placements.c.graph_digest))
    if ("placements", "graph_bytes") in present:
        queries[-1] = queries[-1].where(placements.c.graph_bytes.is_distinct_from(0))
    referenced = {digest for query in queries for digest in connection.scalars(query.distinct()) if digest}
    if ("parts", "digest") in present:
        referenced |= {row.digest for row in connection.execute(parts.select()) if row.manifest_digest in referenced}
    return referenced


def needed_files(connection: Connection) -> set[str]:
    """Also those that were uploaded for a model which is still to come."""
    # They are read first, as storing that model moves them to the others.
    return set(connection.scalars(sa.select(uploaded_files.c.digest))) | referenced_files(connection)


def drop_outputs(connection: Connection, budget_bytes: int, before_id: str) -> list[str]:
    """Drops the oldest outputs of runs before `before_id`, and keeps their rows. Returns the unneeded files."""
    has_outputs = runs.c.owner.is_(None), runs.c.tensors_bytes > 0
    newest_first = sa.select(runs.c.id, runs.c.tensors_bytes).where(*has_outputs).order_by(runs.c.id.desc())
    beyond = _beyond(connection.execute(newest_first), budget_bytes)
    if not beyond:
        return []
    dropped = (*has_outputs, runs.c.id <= beyond[0], runs.c.id < before_id)
    digests = connection.scalars(sa.select(runs.c.tensors_digest).where(*dropped)).all()
    connection.execute(runs.update().where(*dropped).values(StoredTensors().columns()))
    return [digest for digest in digests if digest]


def drop_graphs(connection: Connection, budget_bytes: int) -> list[str]:
    """Drops the oldest posted graphs that no unfinished run needs. Returns their files, which a model may share."""
    is_kept = placements.c.graph_bytes > 0
    sizes = sa.select(placements.c.graph_digest, sa.func.max(placements.c.graph_bytes)).where(is_kept)
    last_used_first = sizes.group_by(placements.c.graph_digest).order_by(sa.func.max(placements.c.id).desc())
    running = sa.select(placements.c.graph_digest).join(runs).where(runs.c.owner.is_not(None))
    in_use = set(connection.scalars(running))
    beyond = _beyond(connection.execute(last_used_first), budget_bytes)
    digests = [digest for digest in beyond if digest not in in_use]
    if digests:
        forget = placements.update().where(is_kept, placements.c.graph_digest == sa.bindparam("digest"))
        connection.execute(forget.values(graph_bytes=0), [{"digest": digest} for digest in digests])
    return digests


def _beyond(sizes: Iterable[Sequence[Any]], budget_bytes: int) -> list[str]:
    """The keys from the first that no longer fits."""
    total = 0
    return [key for key, nbytes in sizes if (total := total + nbytes) > budget_bytes]
