"""What night after night has in common is stored once: a task, and the part of a result that holds no timing."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from app.store.database import Connection, now
from app.store.packed_json import compact
from app.store.tables import measurements, repeats

_REPEATED_KEYS = ("operations", "accuracy", "details", "recipe", "notes", "meter")
_RENEWED_AFTER = timedelta(minutes=20)
# In a query of measurements, the repeated part of each one's result.
OF_RESULT = sa.select(repeats.c.content).where(repeats.c.id == measurements.c.repeated_id).scalar_subquery()


def id_of(content: Any) -> int:
    """From its hash, so that two replicas agree without asking. It fits a BIGINT."""
    return int.from_bytes(hashlib.sha256(compact(content)).digest()[:8], signed=True)


def keep(connection: Connection, content: Any) -> int:
    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    repeat_id = id_of(content)
    kept_at = connection.scalar(sa.select(repeats.c.kept_at).filter_by(id=repeat_id))
    if kept_at is None or now() - kept_at > _RENEWED_AFTER:
        row = insert(repeats).values(id=repeat_id, content=content, kept_at=now())
        connection.execute(row.on_conflict_do_update(index_elements=["id"], set_={"kept_at": now()}))
    return repeat_id


def find(connection: Connection, repeat_id: int) -> Any:
    return connection.execute(sa.select(repeats.c.content).filter_by(id=repeat_id)).scalar_one()


def unused(connection: Connection) -> list[int]:
    """It reads every measurement, so ask outside a write."""
    used = connection.execute(sa.select(measurements.c.task_id, measurements.c.repeated_id).distinct())
    used_ids = {repeat_id for pair in used for repeat_id in pair}
    return [repeat_id for repeat_id in connection.scalars(sa.select(repeats.c.id)) if repeat_id not in used_ids]


def remove(connection: Connection, ids: Sequence[int]) -> None:
    """Spares those that a measurement may have taken up since they were found unused."""
    is_stale = repeats.c.kept_at < now() - 3 * _RENEWED_AFTER
    if ids:
        connection.execute(
            repeats.delete().where(repeats.c.id == sa.bindparam("which"), is_stale), [{"which": x} for x in ids]
        )


def split(result: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Into its own part, and the part that is likely to come again."""
    own = {key: value for key, value in result.items() if key not in _REPEATED_KEYS}
    repeated = {key: result[key] for key in _REPEATED_KEYS if key in result}
    times_us = [operation.get("us") for operation in repeated.get("operations", ())]
    if any(us is not None for us in times_us):
        own["operationUs"] = times_us
        repeated["operations"] = [operation | {"us": None} for operation in repeated["operations"]]
    return own, repeated


def joined(own: Mapping[str, Any], repeated: Mapping[str, Any]) -> dict[str, Any]:
    result = {**own, **repeated}
    if times_us := result.pop("operationUs", None):
        result["operations"] = [x | {"us": us} for x, us in zip(result["operations"], times_us, strict=True)]
    return result
