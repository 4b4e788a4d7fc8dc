"""What each project stores, uploads under way, and the tombstones of what was deleted."""

import sqlalchemy as sa
from alembic import op

from optserve_migrations.triggers import create_ledger_triggers

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "ledger",
        sa.Column("project", sa.Text, nullable=False, index=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("bytes", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "tombstones",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("expires_at", sa.Double),
    )
    op.create_table(
        "uploads",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("stored_bytes", sa.BigInteger, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("idempotency_key", sa.Text),
    )
    create_ledger_triggers("uploads", tombstones=False)
    due = sa.text("stored_bytes IS NULL AND ended_at IS NOT NULL")
    for table in ("datasets", "jobs", "grades", "predictions", "batches"):
        op.add_column(table, sa.Column("stored_bytes", sa.BigInteger))
        op.create_index(f"ix_{table}_unmeasured", table, ["project"], postgresql_where=due, sqlite_where=due)
        create_ledger_triggers(table, tombstones=table != "grades")
    for table in ("grades", "predictions", "batches"):
        op.create_index(f"ix_{table}_dataset_id", table, ["dataset_id"])
    some = sa.text("validation_id IS NOT NULL")
    op.create_index(
        "ix_jobs_validation_id", "jobs", ["validation_id"], postgresql_where=some, sqlite_where=some
    )
