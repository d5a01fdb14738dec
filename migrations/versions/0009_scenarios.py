"""A measurement has a scenario, and may have an energy and a sustained time that placement goes by."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("measurements", sa.Column("scenario", sa.String(16), nullable=False, server_default="burst"))
    op.add_column("measurements", sa.Column("rate", sa.Double))
    op.add_column("measurements", sa.Column("meter", sa.Text))
    op.add_column("measurements", sa.Column("energy_uj", sa.Double))
    op.add_column("measurements", sa.Column("sustained_us", sa.Double))
