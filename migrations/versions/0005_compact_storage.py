"""Documents are compressed, their second copy in `timings` goes, and outputs and posted graphs get sizes."""

import json
import zlib
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_GRID_KEYS = ("op", "type", "bytes", "flops", "variant")
_UNSUPPORTED_US = 2**31 - 1


def upgrade() -> None:
    _pack_documents()
    op.drop_table("timings")
    op.add_column("runs", sa.Column("tensors_bytes", sa.BigInteger()))
    op.create_index(op.f("ix_runs_id_tensors_bytes_owner"), "runs", ["id", "tensors_bytes", "owner"])
    op.add_column("placements", sa.Column("graph_bytes", sa.BigInteger()))
    op.create_index(op.f("ix_placements_graph_bytes"), "placements", ["graph_bytes"])


def _pack_documents() -> None:
    """One at a time, as together they may not fit in memory."""
    op.add_column("revisions", sa.Column("packed_document", sa.LargeBinary()))
    connection = op.get_bind()
    revisions = sa.Table("revisions", sa.MetaData(), autoload_with=connection)
    for device_id, number in connection.execute(sa.select(revisions.c.device_id, revisions.c.number)).all():
        this = revisions.c.device_id == device_id, revisions.c.number == number
        document = connection.scalar(sa.select(revisions.c.document).where(*this))
        connection.execute(revisions.update().where(*this).values(packed_document=_packed(document)))
    op.drop_column("revisions", "document")


def _packed(document: dict[str, Any]) -> bytes:
    """The five lines of `app.store.packed_documents`. A migration keeps its own copy, which never changes."""
    grid, times_us, other_keys = [], [], []
    for row in document.get("timings") or ():
        us = row.pop("us")
        timed = {key: row.pop(key) for key in _GRID_KEYS if key in row}
        grid.append(timed | {"us": _UNSUPPORTED_US if us == _UNSUPPORTED_US else 0})
        times_us.append(us)
        other_keys.append(row)
    moved = {key: None for key in ("operations", "timings") if document.get(key)}
    parts = document | moved, document.get("operations"), grid, times_us, other_keys
    return zlib.compress("\n".join(json.dumps(part, separators=(",", ":")) for part in parts).encode())
