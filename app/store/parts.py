"""Which files are parts of which manifest, and which were uploaded for a model that is still to come."""

from collections.abc import Collection

import sqlalchemy as sa

from app.store.database import Connection, now
from app.store.tables import drafts, models, parts, uploaded_files


def add(connection: Connection, manifest_digest: str, digests: Collection[str]) -> None:
    connection.execute(parts.delete().where(parts.c.manifest_digest == manifest_digest))
    connection.execute(parts.insert(), [{"manifest_digest": manifest_digest, "digest": x} for x in set(digests)])


def is_part(connection: Connection, digest: str, manifest_digests: Collection[str]) -> bool:
    found = sa.exists().where(parts.c.manifest_digest.in_(manifest_digests), parts.c.digest == digest)
    return bool(connection.scalar(sa.select(found)))


def of_models(connection: Connection, digests: Collection[str]) -> set[str]:
    """Those that are files of a model or a draft."""
    columns = parts.c.digest, models.c.digest, drafts.c.digest
    return {x for column in columns for x in connection.scalars(sa.select(column).where(column.in_(digests)))}


def uploaded(connection: Connection, digests: Collection[str]) -> dict[str, bool]:
    """Those that wait for their model, each with whether it replaced a damaged file."""
    rows = connection.execute(sa.select(uploaded_files).where(uploaded_files.c.digest.in_(digests)))
    return {row.digest: row.is_repair for row in rows}


def note_upload(connection: Connection, digest: str, is_repair: bool) -> None:
    forget_uploads(connection, [digest])
    connection.execute(uploaded_files.insert().values(digest=digest, is_repair=is_repair, uploaded_at=now()))


def forget_uploads(connection: Connection, digests: Collection[str]) -> None:
    connection.execute(uploaded_files.delete().where(uploaded_files.c.digest.in_(digests)))
