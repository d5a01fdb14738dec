"""Names and versions of stored models. Their bytes are files."""

from typing import Any

import sqlalchemy as sa

from app.schemas.models import ModelInfo, ModelSummary
from app.store.database import Connection, now
from app.store.tables import models

GRAPH_DIGEST = sa.func.coalesce(models.c.copy_digest, models.c.digest)
_MAX_SQL_INTEGER = 2**31 - 1


def _info(row: sa.Row[*tuple[Any, ...]]) -> ModelInfo:
    columns = dict(row._mapping)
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


def with_digest(connection: Connection, digest: str, name: str | None = None) -> ModelInfo | None:
    """The model that was last stored with this graph, under this name if one is given."""
    query = sa.select(models).where(GRAPH_DIGEST.in_([digest]))
    if name:
        query = query.where(models.c.name == name)
    row = connection.execute(query.order_by(models.c.uploaded_at.desc()).limit(1)).first()
    return _info(row) if row else None


def latest(connection: Connection, limit: int, after: str = "") -> list[ModelInfo]:
    other = models.alias()
    newest = sa.select(sa.func.max(other.c.version)).where(other.c.name == models.c.name).scalar_subquery()
    query = sa.select(models).where(models.c.version == newest, models.c.name > after)
    return list(map(_info, connection.execute(query.order_by(models.c.name).limit(limit))))


def remove(connection: Connection, name: str) -> None:
    connection.execute(models.delete().where(models.c.name == name))
