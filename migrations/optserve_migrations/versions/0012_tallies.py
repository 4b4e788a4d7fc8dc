"""The totals behind /metrics."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "tallies",
        sa.Column("sample", sa.Text, primary_key=True),
        sa.Column("value", sa.Double, nullable=False),
    )
