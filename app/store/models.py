"""Names and versions of stored models, and the inputs that are kept with them. Their bytes are files."""

from typing import Any

import sqlalchemy as sa

from app.schemas.models import ModelInfo, ModelSummary
from app.store.database import Connection, new_id, now
from app.store.tables import model_inputs, model_removals, models

GRAPH_DIGEST = sa.func.coalesce(models.c.copy_digest, models.c.digest)
_MAX_SQL_INTEGER = 2**31 - 1


def _info(row: sa.Row[*tuple[Any, ...]]) -> ModelInfo:
    columns = row._asdict()
    summary = columns.pop("summary")
    return ModelInfo(**columns, **summary)


def add(
    connection: Connection, name: str, version: int, digest: str, copy_digest: str | None, summary: ModelSummary
) -> ModelInfo:
    values = {"name": name, "version": version, "digest": digest, "copy_digest": copy_digest, "uploaded_at": now()}
    connection.execute(models.insert().values(**values, summary=summary.model_dump(mode="json")))
    return ModelInfo(**values, **dict(summary))


def versions(connection: Connection, name: str, limit: int, before: int | None = None) -> list[ModelInfo]:
    query = sa.select(models).where(models.c.name == name).order_by(models.c.version.desc()).limit(limit)
    if before is not None:
        query = query.where(models.c.version < before)
    return list(map(_info, connection.execute(query)))


def find(connection: Connection, name: str, version: int | None = None) -> ModelInfo | None:
    """The latest, if no version is given."""
    before = None if version is None else min(version + 1, _MAX_SQL_INTEGER)
    found = versions(connection, name, limit=1, before=before)
    return found[0] if found and version in (None, found[0].version) else None


def uploaded_as(connection: Connection, name: str, digest: str) -> list[ModelInfo]:
    """The versions that were made from this file, oldest first."""
    query = sa.select(models).where(models.c.name == name, models.c.digest == digest)
    return list(map(_info, connection.execute(query.order_by(models.c.version))))


def with_digest(connection: Connection, digest: str, name: str | None = None) -> ModelInfo | None:
    """The model that was last stored with this graph, under this name if one is given."""
    query = sa.select(models).where(GRAPH_DIGEST.in_([digest]))
    if name:
        query = query.where(models.c.name == name)
    row = connection.execute(query.order_by(models.c.uploaded_at.desc()).limit(1)).first()
    return _info(row) if row else None


def latest(connection: Connection, limit: int | None, after: str = "") -> list[ModelInfo]:
    other = models.alias()
    newest = sa.select(sa.func.max(other.c.version)).where(other.c.name == models.c.name).scalar_subquery()
    query = sa.select(models).where(models.c.version == newest, models.c.name > after)
    return list(map(_info, connection.execute(query.order_by(models.c.name).limit(limit))))


def names(connection: Connection) -> list[str]:
    return list(connection.scalars(sa.select(models.c.name).distinct()))


def next_version(connection: Connection, name: str) -> int:
    """A number is never used twice, so that NAME@VERSION always means one file."""
    stored = connection.scalar(sa.select(sa.func.max(models.c.version)).where(models.c.name == name))
    removed = connection.scalar(sa.select(model_removals.c.highest_version).where(model_removals.c.name == name))
    return max(stored or 0, removed or 0) + 1


def remove(connection: Connection, name: str, version: int | None) -> None:
    """Without a version, all of them."""
    remembered: dict[str, Any] = {"highest_version": next_version(connection, name) - 1}
    chosen = models.delete().where(models.c.name == name)
    connection.execute(chosen if version is None else chosen.where(models.c.version == version))
    if find(connection, name) is None:
        remembered["ended_id"] = new_id()
    if not connection.execute(model_removals.update().where(model_removals.c.name == name).values(remembered)).rowcount:
        connection.execute(model_removals.insert().values(name=name, **remembered))


def was_removed(connection: Connection, name: str) -> bool:
    """Whether a model of this name ever lost all its versions."""
    return connection.scalar(sa.select(model_removals.c.ended_id).filter_by(name=name)) is not None


def first_own_id(name: str) -> sa.ColumnElement[str]:
    """Placements and runs with a lower id belong to a removed model whose name this one has taken."""
    is_stored = sa.exists().where(models.c.name == name)
    ended_id = sa.select(model_removals.c.ended_id).where(model_removals.c.name == name, is_stored)
    return sa.func.coalesce(ended_id.scalar_subquery(), "")


def version_numbers(connection: Connection, name: str) -> list[int]:
    return list(connection.scalars(sa.select(models.c.version).where(models.c.name == name)))


def files_of(name: str) -> sa.Select[str]:
    return sa.select(GRAPH_DIGEST).where(models.c.name == name)


def keep_inputs(connection: Connection, name: str, digest: str | None) -> None:
    """None removes them."""
    connection.execute(model_inputs.delete().where(model_inputs.c.model == name))
    if digest:
        connection.execute(model_inputs.insert().values(model=name, digest=digest))


def kept_inputs_digest(connection: Connection, name: str) -> str | None:
    return connection.scalar(sa.select(model_inputs.c.digest).where(model_inputs.c.model == name))
