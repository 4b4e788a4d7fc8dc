"""Priorities, turns, and what work needs and workers have."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    for table in ("jobs", "batches"):
        op.add_column(table, sa.Column("niceness", sa.Integer, nullable=False, server_default="0"))
        op.add_column(table, sa.Column("memory", sa.BigInteger))
        _index_queued(table, "queued_by_memory", "pool", "memory")
    _index_queued("jobs", "line", "pool", "project", "timed", "niceness", "id")
    _index_queued("batches", "line", "pool", "project", "niceness", "id")
    for table in ("datasets", "grades", "predictions"):
        _index_queued(table, "line", "pool", "project", "id")
    for table in ("workers", "hosts"):
        op.add_column(table, sa.Column("offer", sa.JSON))
    op.create_table(
        "turns",
        sa.Column("project", sa.Text, sa.ForeignKey("projects.name", ondelete="CASCADE"), primary_key=True),
        sa.Column("pool", sa.Text, primary_key=True),
        sa.Column("taken_at", sa.Double, nullable=False),
    )


def _index_queued(table: str, name: str, *columns: str) -> None:
    queued = sa.text("state = 'queued'")
    op.create_index(f"ix_{table}_{name}", table, columns, postgresql_where=queued, sqlite_where=queued)
