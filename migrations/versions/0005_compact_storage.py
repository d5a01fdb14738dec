"""Documents are compressed, their second copy in `timings` goes, and outputs and posted graphs get sizes."""

import json
import zlib

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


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
        packed = zlib.compress(json.dumps(document, separators=(",", ":")).encode())
        connection.execute(revisions.update().where(*this).values(packed_document=packed))
    op.drop_column("revisions", "document")
