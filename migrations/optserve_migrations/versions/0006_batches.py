"""Batches, paths and validation sets."""

import sqlalchemy as sa
from alembic import op

from optserve_migrations.parts import create_work_table

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("validation_id", sa.Text))
    op.create_table(
        "path_points",
        sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    create_work_table(
        "batches",
        sa.Column("dataset_id", sa.Text, nullable=False),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("progress", sa.JSON),
        sa.Column("result", sa.JSON),
        sa.Column("output", sa.Text),
        sa.Column("output_bytes", sa.BigInteger),
    )
