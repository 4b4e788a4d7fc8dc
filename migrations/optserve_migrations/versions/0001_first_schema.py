"""Datasets, jobs with their traces, the cluster pool, and keys."""

import sqlalchemy as sa
from alembic import op

from optserve_migrations.parts import create_work_table

revision = "0001"
down_revision = None


def _job_id() -> sa.Column[str]:
    return sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)


def _create_cluster_tables() -> None:
    op.create_table(
        "hosts",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("network", sa.Text, nullable=False),
        sa.Column("nodes", sa.Integer, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.create_table(
        "ranks",
        _job_id(),
        sa.Column("attempt", sa.Integer, primary_key=True),
        sa.Column("rank", sa.Integer, primary_key=True),
        sa.Column("host_id", sa.Text, nullable=False),
        sa.Column("ports", sa.JSON),
        sa.Column("stuck", sa.Boolean, nullable=False),
    )
    op.create_table(
        "checkpoints",
        sa.Column("job_id", sa.Text, primary_key=True),
        sa.Column("attempt", sa.Integer, primary_key=True),
        sa.Column("iteration", sa.BigInteger, primary_key=True),
        sa.Column("rank", sa.Integer, primary_key=True),
        sa.Column("blob", sa.Text, nullable=False),
    )


def upgrade() -> None:
    create_work_table(
        "datasets",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("options", sa.JSON, nullable=False),
        sa.Column("description", sa.JSON),
        sa.Column("arrays", sa.Text),
        sa.Column("format_version", sa.Integer),
    )
    create_work_table(
        "jobs",
        sa.Column("dataset_id", sa.Text, nullable=False),
        sa.Column("nodes", sa.Integer, nullable=False),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("spec_version", sa.Integer, nullable=False),
        sa.Column("progress", sa.JSON),
        sa.Column("result", sa.JSON),
    )
    op.create_index("ix_jobs_dataset_id_id", "jobs", ["dataset_id", "id"])
    op.create_table(
        "metrics",
        _job_id(),
        sa.Column("iteration", sa.BigInteger, primary_key=True),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("objective", sa.Double),
        sa.Column("scale", sa.Double),
        sa.Column("counters", sa.JSON, nullable=False),
    )
    op.create_table(
        "iterates",
        _job_id(),
        sa.Column("iteration", sa.BigInteger, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Floats hardly compress, and trying takes most of the time of storing a wide model.
        op.execute("ALTER TABLE iterates ALTER COLUMN data SET STORAGE EXTERNAL")
    op.create_table("labels", _job_id(), sa.Column("data", sa.LargeBinary, nullable=False))
    op.create_table("starts", _job_id(), sa.Column("data", sa.LargeBinary, nullable=False))
    _create_cluster_tables()
    op.create_table(
        "keys",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("sha256", sa.Text, nullable=False, unique=True),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("revoked_at", sa.Double),
    )
