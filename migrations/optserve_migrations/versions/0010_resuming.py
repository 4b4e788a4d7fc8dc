"""Continuing jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("parent_id", sa.Text))
    op.create_table(
        "states",
        sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("is_final", sa.Boolean, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
