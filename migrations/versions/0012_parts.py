"""A model may consist of parts, which are uploaded before it."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "parts",
        sa.Column("manifest_digest", sa.String(64), primary_key=True),
        sa.Column("digest", sa.String(64), primary_key=True),
    )
    op.create_table(
        "uploaded_files",
        sa.Column("digest", sa.String(64), primary_key=True),
        sa.Column("is_repair", sa.Boolean, nullable=False),
        sa.Column("uploaded_at", sa.DateTime(timezone=True), nullable=False),
    )
