"""A token's limit by model, and what is remembered of removed models."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("tokens", sa.Column("models", sa.String(128)))
    op.create_table(
        "model_removals",
        sa.Column("name", sa.String(128), nullable=False),
        sa.Column("highest_version", sa.Integer(), nullable=False),
        sa.Column("ended_id", sa.String(32)),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_model_removals")),
    )
