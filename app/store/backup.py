"""A backup is a zip file: a manifest, each table as JSON lines, and the files that the tables refer to."""

import base64
import itertools
import json
import zipfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic.migration import MigrationContext

from app.errors import Conflict, Invalid
from app.store.database import Connection, Database
from app.store.expiry import referenced_files
from app.store.files import Files

_FORMAT = 1
_BATCH_ROWS = 200
_PIECE_BYTES = 2**20
_SKIPPED_TABLES = ("alembic_version", "replicas")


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


def back_up(database: Database, files: Files, path: Path) -> dict[str, int]:
    """Writes a consistent snapshot, even while the server runs. Returns the rows per table."""
    counts = {}
    partial = path.with_name(path.name + ".partial")
    partial.unlink(missing_ok=True)
    partial.touch(0o600)
    with database.snapshot() as connection, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        schema = MigrationContext.configure(connection).get_current_revision()
        if schema is None:
            raise Invalid("There is no Muster store here. Check --data-dir and MUSTER_DATABASE_URL.")
        for table in _tables(connection):
            counts[table.name] = _back_up_table(connection, table, archive)
        for digest in sorted(referenced_files(connection)):
            with archive.open(zipfile.ZipInfo(f"files/{digest}"), "w", force_zip64=True) as member:
                member.write(files.get(digest))
        archive.writestr("manifest.json", json.dumps({"format": _FORMAT, "schema": schema, "rows": counts}))
    partial.replace(path)
    return counts


def _back_up_table(connection: Connection, table: sa.Table, archive: zipfile.ZipFile) -> int:
    query = table.select().order_by(*table.primary_key).execution_options(yield_per=_BATCH_ROWS)
    count = 0
    with archive.open(f"tables/{table.name}.jsonl", "w", force_zip64=True) as member:
        for row in connection.execute(query).mappings():
            member.write(json.dumps(dict(row), default=_encode_value).encode() + b"\n")
            count += 1
    return count


def restore(database: Database, files: Files, path: Path) -> dict[str, int]:
    """Fills an empty SQLite or PostgreSQL store in one transaction. Returns the rows per table."""
    try:
        with zipfile.ZipFile(path) as archive, database.write() as connection:
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["format"] != _FORMAT:
                raise Invalid("The backup was made by a newer Muster; upgrade this one.")
            if sa.inspect(connection).get_table_names():
                raise Conflict("The store is not empty. Restore into a new data folder or database, before serving.")
            database.upgrade(connection, manifest["schema"])
            for table in _tables(connection):
                _restore_table(connection, table, archive)
            _restore_files(files, archive)
            database.upgrade(connection, "head")
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise Invalid(f"{path} is not a whole Muster backup: {error}") from None
    return dict(manifest["rows"])


def _restore_files(files: Files, archive: zipfile.ZipFile) -> None:
    for name in archive.namelist():
        if name.startswith("files/"):
            with archive.open(name) as member, files.stage() as staged:
                while piece := member.read(_PIECE_BYTES):
                    staged.write(piece)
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
