"""A measurement knows the commit that it was taken at."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("measurements", sa.Column("commit", sa.String(255)))
    op.add_column("measurements", sa.Column("branch", sa.String(255)))
    op.add_column("measurements", sa.Column("commit_url", sa.Text))
