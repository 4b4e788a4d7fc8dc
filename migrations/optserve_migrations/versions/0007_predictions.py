"""Predictions, and the encoders that they need."""

import sqlalchemy as sa
from alembic import op

from optserve_migrations.parts import create_work_table

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("labels", sa.Column("encoder", sa.LargeBinary))
    create_work_table(
        "predictions",
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("dataset_id", sa.Text, nullable=False),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("counts", sa.JSON),
        sa.Column("output", sa.Text),
        sa.Column("output_bytes", sa.BigInteger),
    )
