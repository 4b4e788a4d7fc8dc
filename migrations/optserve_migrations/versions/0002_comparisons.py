"""Comparisons and grades."""

import sqlalchemy as sa
from alembic import op

from optserve_migrations.parts import create_work_table

revision = "0002"
down_revision = "0001"


def _owner(name: str, table: str) -> sa.Column[str]:
    return sa.Column(name, sa.Text, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), primary_key=True)


def upgrade() -> None:
    op.add_column("jobs", sa.Column("comparison_id", sa.Text))
    op.add_column("jobs", sa.Column("timed", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index("ix_jobs_comparison_id_state", "jobs", ["comparison_id", "state"])
    op.create_index("ix_jobs_timed_state_id", "jobs", ["timed", "state", "id"])
    op.add_column("metrics", sa.Column("lower_bound", sa.Double))
    op.create_table(
        "comparisons",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("cancel_requested", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.Column("idempotency_key", sa.Text, unique=True),
        sa.Column("request_hash", sa.Text),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("cases", sa.JSON),
    )
    op.create_index("ix_comparisons_state", "comparisons", ["state"])
    op.create_table(
        "comparison_runs",
        _owner("comparison_id", "comparisons"),
        sa.Column("place", sa.Integer, primary_key=True),
        sa.Column("run", sa.JSON, nullable=False),
        sa.Column("basis", sa.JSON),
        sa.Column("curve", sa.JSON, nullable=False),
    )
    create_work_table(
        "grades",
        sa.Column("dataset_id", sa.Text, nullable=False),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("result", sa.JSON),
    )
    op.create_table(
        "graded_points", _owner("grade_id", "grades"), sa.Column("data", sa.LargeBinary, nullable=False)
    )
