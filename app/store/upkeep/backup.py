"""A backup is a zip file: a manifest, each table as JSON lines, and the files that the tables refer to."""

import base64
import contextlib
import itertools
import json
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from app.base.transfers import PIECE_BYTES
from app.errors import Conflict, FileDamaged, Invalid
from app.store.alerts import webhooks
from app.store.database import Connection, Database, schema_of
from app.store.files import Files, FileState
from app.store.upkeep.damage import Damage, damage_among, file_states
from app.store.upkeep.expiry import referenced_files

_FORMAT = 1
_BATCH_ROWS = 200
_LOSSES_NAMED = 20
_SKIPPED_TABLES = ("alembic_version", "replicas", "uploaded_files")
# What reading raises depends on where a zip file is damaged: a changed flag, say, asks for a password.
_READING_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError),
    *(KeyError, ValueError, TypeError, OverflowError),
)


class Transferred(NamedTuple):
    rows_by_table: dict[str, int]
    # Files that the tables refer to, and that were missing or damaged before the backup was made.
    left_out: list[Damage]
    # Restored webhooks that this store's key does not open.
    locked: Sequence[str] = ()


def _tables(connection: Connection) -> list[sa.Table]:
    """Reflected from the database, because a backup's schema may be older than this release's."""
    metadata = sa.MetaData()
    metadata.reflect(connection)
    return [table for table in metadata.sorted_tables if table.name not in _SKIPPED_TABLES]


def _encode_value(value: datetime | bytes) -> str:
    if isinstance(value, datetime):
        return (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)).isoformat()
    return base64.b64encode(value).decode()


def _decode_row(table: sa.Table, line: bytes) -> dict[str, Any]:
    row = json.loads(line)
    for column in table.columns:
        if row[column.name] is not None and isinstance(column.type, sa.DateTime | sa.LargeBinary):
            convert = datetime.fromisoformat if isinstance(column.type, sa.DateTime) else base64.b64decode
            row[column.name] = convert(row[column.name])
    return row


def back_up(database: Database, files: Files, path: Path, may_be_partial: bool = False) -> Transferred:
    """Writes a consistent snapshot, even while the server runs. One that lacks a file never replaces another."""
    draft = path.with_name(path.name + ".partial")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    try:
        with draft.open("wb") as file:
            with database.snapshot() as connection, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                counts, states = _write_archive(connection, files, archive)
            file.flush()
            os.fsync(file.fileno())
        left_out = database.fetch(damage_among, states)
        if left_out and (path.exists() or not may_be_partial):
            raise FileDamaged(
                f"No backup was written, as it would not be whole. {' '.join(map(str, left_out[:_LOSSES_NAMED]))} "
                "`muster doctor` lists all damage. To rescue the rest, give --partial and a new file's name."
            )
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return Transferred(counts, left_out)


def _write_archive(
    connection: Connection, files: Files, archive: zipfile.ZipFile
) -> tuple[dict[str, int], dict[str, FileState]]:
    """The rows of each table, and how each file was found. Restoring passes over those that were not intact."""
    schema = schema_of(connection)
    if schema is None:
        raise Invalid("There is no Muster store here. Check --data-dir and MUSTER_DATABASE_URL.")
    counts = {table.name: _back_up_table(connection, table, archive) for table in _tables(connection)}
    states = {}
    for digest in sorted(referenced_files(connection)):
        with archive.open(zipfile.ZipInfo(f"files/{digest}"), "w", force_zip64=True) as member:
            states[digest] = files.state(digest, member.write)
    manifest = {"format": _FORMAT, "schema": schema, "rows": counts, "files": list(states)}
    archive.writestr("manifest.json", json.dumps(manifest))
    return counts, states


def _back_up_table(connection: Connection, table: sa.Table, archive: zipfile.ZipFile) -> int:
    query = table.select().order_by(*table.primary_key).execution_options(yield_per=_BATCH_ROWS)
    count = 0
    with archive.open(f"tables/{table.name}.jsonl", "w", force_zip64=True) as member:
        for row in connection.execute(query).mappings():
            member.write(json.dumps(dict(row), default=_encode_value).encode() + b"\n")
            count += 1
    return count


def restore(database: Database, files: Files, path: Path) -> Transferred:
    """Fills an empty SQLite or PostgreSQL store in one transaction, once the whole archive is known to be sound."""
    with path.open("rb") as file, _naming_damage(path), zipfile.ZipFile(file) as archive:
        manifest = _checked_manifest(archive)
        with database.bulk_write() as connection:
            if sa.inspect(connection).get_table_names():
                raise Conflict("The store is not empty. Restore into a new data folder or database, before serving.")
            database.upgrade(connection, manifest["schema"])
            for table in _tables(connection):
                _restore_table(connection, table, archive)
            _restore_files(files, archive)
            database.upgrade(connection, "head")
            locked = [
                x for x in webhooks.by_name(connection) if not webhooks.receiver_of(connection, x, database.vault)
            ]
            return Transferred(dict(manifest["rows"]), damage_among(connection, file_states(connection, files)), locked)


@contextlib.contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_READING_ERRORS, sa.exc.IntegrityError) as error:
        cause = (str(error) or type(error).__name__).splitlines()[0]
        raise Invalid(
            f"{path} is damaged, or is not a whole Muster backup ({cause}). "
            "Nothing was restored. Copy it again, or use another backup."
        ) from None


def _checked_manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads(archive.read("manifest.json"))
    if manifest["format"] != _FORMAT:
        raise Invalid("The backup was made by a newer Muster; upgrade this one.")
    expected = [f"tables/{table}.jsonl" for table in manifest["rows"]]
    # The first release did not list its files.
    expected += [f"files/{digest}" for digest in manifest.get("files", ())]
    if absent := sorted(set(expected) - set(archive.namelist())):
        raise ValueError(f"it lacks {absent[0]}")
    if corrupt := archive.testzip():
        raise ValueError(f"{corrupt} does not match its checksum")
    return manifest


def _restore_files(files: Files, archive: zipfile.ZipFile) -> None:
    for name in archive.namelist():
        if name.startswith("files/"):
            with archive.open(name) as member, files.stage() as staged:
                while piece := member.read(PIECE_BYTES):
                    staged.write(piece)
                if name == f"files/{staged.digest}":
                    files.keep(staged)


def _restore_table(connection: Connection, table: sa.Table, archive: zipfile.ZipFile) -> None:
    for column in table.columns:
        if isinstance(column.type, sa.JSON):
            column.type.none_as_null = True
    connection.execute(table.delete())  # Migrations put a first row into some tables.
    with archive.open(f"tables/{table.name}.jsonl") as member:
        rows: Iterator[dict[str, Any]] = (_decode_row(table, line) for line in member)
        while batch := list(itertools.islice(rows, _BATCH_ROWS)):
            connection.execute(table.insert(), batch)
    if connection.dialect.name == "postgresql" and (serial := table.autoincrement_column) is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
        connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
