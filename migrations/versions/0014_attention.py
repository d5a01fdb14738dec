"""Failures and missed budgets are found by an index, and an acceptance can be taken back."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

_INDEXES = {
    "failed": ("is_newest = TRUE AND outcome = 'FAILED'", "id"),
    "over_budget": ("over_budget = TRUE", "case_key", "device", "over_budget"),
}


def upgrade() -> None:
    op.add_column("measurements", sa.Column("over_budget", sa.Boolean))
    for table in ("measurements", "revisions"):
        op.add_column(table, sa.Column("pins_before_accepting", sa.JSON(none_as_null=True)))
    for name, (condition, *columns) in _INDEXES.items():
        where = sa.text(condition)
        op.create_index(
            op.f(f"ix_measurements_{name}"), "measurements", columns, sqlite_where=where, postgresql_where=where
        )
