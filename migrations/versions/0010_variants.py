"""Devices offer variants, tunings search them, and each model has a choice among them."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

_JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    op.add_column("devices", sa.Column("variants", _JSON))
    op.add_column("measurements", sa.Column("variant", _JSON))
    op.add_column("measurements", sa.Column("variant_key", sa.Text, nullable=False, server_default=""))
    op.add_column("measurements", sa.Column("default_case_key", sa.String(64)))
    op.create_table(
        "searches",
        sa.Column("benchmark_id", sa.String(32), nullable=False),
        sa.Column("device", sa.String(128), nullable=False),
        sa.Column("model", sa.String(128), nullable=False),
        sa.Column("terms", _JSON, nullable=False),
        sa.Column("conclusion", _JSON),
        sa.ForeignKeyConstraint(["benchmark_id"], ["benchmarks.id"], name="fk_searches_benchmark_id"),
        sa.PrimaryKeyConstraint("benchmark_id", "device", "model", name="pk_searches"),
    )
    op.create_table(
        "variant_choices",
        sa.Column("model", sa.String(128), nullable=False),
        sa.Column("device", sa.String(128), nullable=False),
        sa.Column("variant", _JSON, nullable=False),
        sa.Column("chosen_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("chosen_by", sa.String(128), nullable=False),
        sa.Column("tuning", sa.String(32)),
        sa.Column("metric", sa.String(128)),
        sa.Column("speed_up", sa.Double),
        sa.Column("driver_version", sa.String(255)),
        sa.PrimaryKeyConstraint("model", "device", name="pk_variant_choices"),
    )
