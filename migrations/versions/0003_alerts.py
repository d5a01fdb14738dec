"""Webhooks, their deliveries, and what has been announced."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_NAME = sa.String(128)
_MOMENT = sa.DateTime(timezone=True)
_JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    op.add_column("benchmarks", sa.Column("ended_at", _MOMENT))
    op.create_index("ix_benchmarks_ended_at", "benchmarks", ["ended_at"])
    op.create_table(
        "silences",
        sa.Column("device", _NAME, nullable=False),
        sa.Column("since", _MOMENT, nullable=False),
        sa.Column("announced", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("device", name=op.f("pk_silences")),
    )
    op.create_table(
        "webhooks",
        sa.Column("name", _NAME, nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("secret", sa.String(255), nullable=False),
        sa.Column("events", _JSON),
        sa.Column("text_only", sa.Boolean(), nullable=False),
        sa.Column("created_at", _MOMENT, nullable=False),
        sa.Column("created_by", _NAME, nullable=False),
        sa.Column("held_until", _MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_webhooks")),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("webhook", _NAME, nullable=False),
        sa.Column("event", _JSON, nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("last_attempt_at", _MOMENT),
        sa.Column("next_attempt_at", _MOMENT),
        sa.Column("error", sa.Text()),
        sa.CheckConstraint("status IN ('PENDING', 'DELIVERED', 'FAILED')", name=op.f("ck_deliveries_status")),
        sa.ForeignKeyConstraint(["webhook"], ["webhooks.name"], name=op.f("fk_deliveries_webhook")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_deliveries")),
    )
    op.create_index("ix_deliveries_webhook_next_attempt_at", "deliveries", ["webhook", "next_attempt_at"])
    op.create_index("ix_deliveries_status_id", "deliveries", ["status", "id"])
