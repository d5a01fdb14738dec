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
_PIECE_BYTES = 2**20
_NOT_DATA = ("alembic_version", "replicas")


def _tables(connection: Connection) -> list[sa.Table]:
    """As the store has them and not as this release declares them, since a backup may be of an older schema."""
    metadata = sa.MetaData()
    metadata.reflect(connection)
    return [table for table in metadata.sorted_tables if table.name not in _NOT_DATA]


def _written(value: datetime | bytes) -> str:
    if isinstance(value, datetime):
        return (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)).isoformat()
    return base64.b64encode(value).decode()


def _read(table: sa.Table, line: bytes) -> dict[str, Any]:
    row = json.loads(line)
    for column in table.columns:
        if row[column.name] is not None and isinstance(column.type, sa.DateTime | sa.LargeBinary):
            convert = datetime.fromisoformat if isinstance(column.type, sa.DateTime) else base64.b64decode
            row[column.name] = convert(row[column.name])
    return row


def back_up(database: Database, files: Files, path: Path) -> dict[str, int]:
    """One consistent snapshot, while the service goes on. Returns the rows per table."""
    counts, partial = {}, path.with_name(path.name + ".partial")
    partial.unlink(missing_ok=True)
    partial.touch(0o600)
    with database.snapshot() as connection, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        schema = MigrationContext.configure(connection).get_current_revision()
        if schema is None:
            raise Invalid("There is no Muster store here. Check --data-dir and MUSTER_DATABASE_URL.")
        for table in _tables(connection):
            with archive.open(f"tables/{table.name}.jsonl", "w", force_zip64=True) as member:
                rows = connection.execute(table.select().order_by(*table.primary_key).execution_options(yield_per=200))
                lines = (json.dumps(dict(row), default=_written).encode() + b"\n" for row in rows.mappings())
                counts[table.name] = sum(1 for _ in map(member.write, lines))
        for digest in sorted(referenced_files(connection)):
            with archive.open(zipfile.ZipInfo(f"files/{digest}"), "w", force_zip64=True) as member:
                member.write(files.get(digest))
        archive.writestr("manifest.json", json.dumps({"format": _FORMAT, "schema": schema, "rows": counts}))
    partial.replace(path)
    return counts


def restore(database: Database, files: Files, path: Path) -> dict[str, int]:
    """Into an empty store of either kind: all of it, or nothing."""
    try:
        with zipfile.ZipFile(path) as archive, database.write() as connection:
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["format"] != _FORMAT:
                raise Invalid("The backup was made by a newer Muster; upgrade this one.")
            if sa.inspect(connection).get_table_names():
                raise Conflict("The store is not empty. Restore into a new data folder or database, before serving.")
            database.upgrade(connection, manifest["schema"])
            for table in _tables(connection):
                _fill(connection, table, archive)
            for name in (name for name in archive.namelist() if name.startswith("files/")):
                with archive.open(name) as member, files.incoming() as incoming:
                    while piece := member.read(_PIECE_BYTES):
                        incoming.write(piece)
                    files.keep(incoming)
            database.upgrade(connection, "head")
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise Invalid(f"{path} is not a whole Muster backup: {error}") from None
    return dict(manifest["rows"])


def _fill(connection: Connection, table: sa.Table, archive: zipfile.ZipFile) -> None:
    for column in table.columns:
        if isinstance(column.type, sa.JSON):
            column.type.none_as_null = True
    connection.execute(table.delete())  # Migrations put a first row into some tables.
    with archive.open(f"tables/{table.name}.jsonl") as member:
        rows: Iterator[dict[str, Any]] = (_read(table, line) for line in member)
        while batch := list(itertools.islice(rows, 200)):
            connection.execute(table.insert(), batch)
    if connection.dialect.name == "postgresql" and (serial := table.autoincrement_column) is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
        connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
