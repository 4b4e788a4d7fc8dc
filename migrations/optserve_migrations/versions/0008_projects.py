"""Projects, and the scopes of keys."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    projects = op.create_table(
        "projects",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("closed_at", sa.Double),
        sa.Column("max_storage_bytes", sa.BigInteger),
        sa.Column("max_running_jobs", sa.Integer),
        sa.Column("requests_per_minute", sa.Integer),
        sa.Column("retention_days", sa.Double),
        sa.Column("s3_read_prefixes", sa.JSON),
        sa.Column("s3_write_prefixes", sa.JSON),
        sa.Column("paid_off_at", sa.Double),
        sa.Column("idempotency_key", sa.Text, unique=True),
        sa.Column("request_hash", sa.Text),
    )
    op.bulk_insert(projects, [{"name": "default", "created_at": time.time()}])
    for table in ("datasets", "jobs", "grades", "predictions", "batches", "comparisons", "webhooks", "keys"):
        op.add_column(table, sa.Column("project", sa.Text, nullable=False, server_default="default"))
        op.create_index(f"ix_{table}_project_id", table, ["project", "id"])
    op.add_column("keys", sa.Column("scope", sa.Text, nullable=False, server_default="submit"))
    op.add_column("keys", sa.Column("idempotency_key", sa.Text))
    op.add_column("keys", sa.Column("request_hash", sa.Text))
    op.create_index("ix_keys_idempotency_key", "keys", ["idempotency_key"], unique=True)
