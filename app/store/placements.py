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


def add(connection: Connection, stored: StoredPlacement, created_by: str) -> None:
    placement = stored.placement
    values = {name: getattr(placement, name) for name in PlacementInfo.model_fields}
    about = {"created_by": created_by, "graph_digest": stored.graph_digest, "answer": placement.model_dump_json()}
    connection.execute(_INSERT, values | about)


def find(connection: Connection, placement_id: str) -> StoredPlacement | None:
    row = connection.execute(sa.select(placements).where(placements.c.id == placement_id)).first()
    return StoredPlacement(Placement.model_validate_json(row.answer), row.graph_digest) if row else None


def recent(connection: Connection, limit: int, before: str | None, model: str | None = None) -> list[PlacementInfo]:
    query = sa.select(*(placements.c[name] for name in PlacementInfo.model_fields))
    query = query if before is None else query.where(placements.c.id < before)
    query = query if model is None else query.where(placements.c.model == model)
    rows = connection.execute(query.order_by(placements.c.id.desc()).limit(limit)).mappings()
    return [PlacementInfo(**row) for row in rows]
