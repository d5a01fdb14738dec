"""Stored placements."""

from dataclasses import dataclass

import sqlalchemy as sa

from app.schemas.placements import Placement, PlacementInfo
from app.store.database import Connection
from app.store.tables import placements

_INSERT = placements.insert()


@dataclass(frozen=True)
class StoredPlacement:
    placement: Placement
    graph_digest: str
    request_digest: str | None = None


class KeyTaken(Exception):
    """Another request with the same idempotency key was stored first."""


def add(connection: Connection, stored: StoredPlacement, created_by: str, key: str | None = None) -> None:
    placement = stored.placement
    values = {name: getattr(placement, name) for name in PlacementInfo.model_fields}
    values |= {"created_by": created_by, "graph_digest": stored.graph_digest, "answer": placement.model_dump_json()}
    try:
        connection.execute(_INSERT, values | {"idempotency_key": key, "request_digest": stored.request_digest})
    except sa.exc.IntegrityError:
        raise KeyTaken from None


def find(connection: Connection, **equal: str) -> StoredPlacement | None:
    """By id or by idempotency_key."""
    row = connection.execute(sa.select(placements).filter_by(**equal)).first()
    return (
        StoredPlacement(Placement.model_validate_json(row.answer), row.graph_digest, row.request_digest)
        if row
        else None
    )


def recent(connection: Connection, limit: int, before: str | None, model: str | None = None) -> list[PlacementInfo]:
    query = sa.select(*(placements.c[name] for name in PlacementInfo.model_fields))
    query = query if before is None else query.where(placements.c.id < before)
    query = query if model is None else query.where(placements.c.model == model)
    rows = connection.execute(query.order_by(placements.c.id.desc()).limit(limit)).mappings()
    return [PlacementInfo(**row) for row in rows]
