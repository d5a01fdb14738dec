"""Removes old runs and placements, and says which files are still needed."""

from datetime import datetime

import sqlalchemy as sa

from app.store.database import Connection, id_floor, now
from app.store.tables import models, observations, placements, runs, sessions

_ROWS_PER_PASS = 5000


def expire(connection: Connection, before: datetime) -> int:
    """Deletes a limited batch, so that other writers never wait long. Returns the number of rows deleted."""
    floor = id_floor(before)
    ended = sa.select(runs.c.id).where(runs.c.id < floor, runs.c.owner.is_(None)).limit(_ROWS_PER_PASS)
    has_runs = sa.exists().where(runs.c.placement_id == placements.c.id)
    unused = sa.select(placements.c.id).where(placements.c.id < floor, ~has_runs).limit(_ROWS_PER_PASS)
    of_removed_model = sa.and_(
        observations.c.graph_digest.not_in(sa.select(models.c.digest)), observations.c.graph_digest != ""
    )
    deletions = (
        runs.delete().where(runs.c.id.in_(ended)),
        placements.delete().where(placements.c.id.in_(unused.correlate(None))),
        observations.delete().where(observations.c.seen_at < before, of_removed_model),
        sessions.delete().where(sessions.c.expires_at < now()),
    )
    return sum(connection.execute(deletion).rowcount for deletion in deletions)


def referenced_files(connection: Connection) -> set[str]:
    columns = (models.c.digest, placements.c.graph_digest, runs.c.tensors_digest)
    return {digest for column in columns for digest in connection.scalars(sa.select(column).distinct()) if digest}
