"""The schema. A change here needs a migration; a test compares the two."""

from enum import StrEnum
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    text,
)
from sqlalchemy.engine.default import DefaultExecutionContext


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"


UNFINISHED = (State.QUEUED, State.RUNNING)

# Named constraints, because SQLite migrations can only alter what has a name.
metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

Document = JSON(none_as_null=True)

DEFAULT_PROJECT = "default"

projects = Table(
    "projects",
    metadata,
    Column("name", Text, primary_key=True),
    Column("created_at", Double, nullable=False),
    # Set while what it holds is being deleted.
    Column("closed_at", Double),
    # Null means the server's setting.
    Column("max_storage_bytes", BigInteger),
    Column("max_running_jobs", Integer),
    Column("requests_per_minute", Integer),
    Column("retention_days", Double),
    Column("s3_read_prefixes", Document),
    Column("s3_write_prefixes", Document),
    # When the requests that it has been granted are paid off, at its rate.
    Column("paid_off_at", Double),
    Column("idempotency_key", Text, unique=True),
    Column("request_hash", Text),
)


def _own_project(context: DefaultExecutionContext) -> str:
    return str(context.execution_options.get("project", DEFAULT_PROJECT))


def in_a_project() -> tuple[Column[str], Index]:
    """For a table whose rows each belong to a project: by default, that of the connection that adds them."""
    # No foreign key, which SQLite cannot add to a table that exists.
    column = Column("project", Text, nullable=False, default=_own_project, server_default=DEFAULT_PROJECT)
    return column, Index(None, "project", "id")


def _work_table(name: str, *own: Column[Any] | Index) -> Table:
    """A table whose rows are carried out by workers, under the rules of `leases`.

    Times are seconds since the epoch, on the database's clock.
    """
    unmeasured = text("stored_bytes IS NULL AND ended_at IS NOT NULL")
    return Table(
        name,
        metadata,
        Column("id", Text, primary_key=True),
        Column("state", Text, nullable=False, default=State.QUEUED),
        Column("pool", Text, nullable=False, default="cpu"),
        Column("attempt", Integer, nullable=False, default=1),
        Column("crashes", Integer, nullable=False, default=0),
        Column("expiries", Integer, nullable=False, default=0),
        Column("cancel_requested", Boolean, nullable=False, default=False),
        Column("lease_expires_at", Double),
        Column("created_at", Double, nullable=False),
        Column("started_at", Double),
        Column("ended_at", Double),
        # A JSON string: it may quote a file, and PostgreSQL's text cannot hold a NUL.
        Column("error", Document),
        Column("idempotency_key", Text, unique=True),
        Column("request_hash", Text),
        *in_a_project(),
        # What it counts for against the project's quota. Null until it has been measured.
        Column("stored_bytes", BigInteger),
        Index(f"ix_{name}_unmeasured", "project", postgresql_where=unmeasured, sqlite_where=unmeasured),
        *own,
        Index(None, "state", "id"),
    )


def _of_queued(name: str, *columns: str) -> Index:
    """An index that holds only the rows that wait, so that history costs the queue nothing."""
    queued = text("state = 'queued'")
    return Index(f"ix_{name}", "pool", *columns, postgresql_where=queued, sqlite_where=queued)


def _scheduled(table: str, *kinds: str) -> list[Column[Any] | Index]:
    """For work that lasts, and so is taken by priority and by free memory."""
    return [
        # The priority with its sign changed, so that the line is in the rising order of one index.
        Column("niceness", Integer, nullable=False, server_default="0"),
        # The bytes that it is estimated to need. Null until its dataset has been parsed.
        Column("memory", BigInteger),
        _of_queued(f"{table}_line", "project", *kinds, "niceness", "id"),
        _of_queued(f"{table}_queued_by_memory", "memory"),
    ]


def _job_id() -> Column[str]:
    return Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)


datasets = _work_table(
    "datasets",
    Column("name", Text, nullable=False),
    # Null until a file on S3 has been fetched.
    Column("size", BigInteger),
    Column("sha256", Text),
    Column("options", Document, nullable=False),
    Column("description", Document),
    Column("arrays", Text),
    Column("format_version", Integer),
    Column("url", Text),
    # The dataset that it is read like.
    Column("like_id", Text),
    # The description without its columns, for listings.
    Column("overview", Document),
    Index(None, "sha256", "id"),
    _of_queued("datasets_line", "project", "id"),
)

_validated = text("validation_id IS NOT NULL")

jobs = _work_table(
    "jobs",
    # No foreign key: a result outlives the data it was fitted to.
    Column("dataset_id", Text, nullable=False),
    Column("nodes", Integer, nullable=False, default=1),
    Column("spec", Document, nullable=False),
    Column("spec_version", Integer, nullable=False),
    Column("progress", Document),
    Column("result", Document),
    # The comparison that made it, and whether it is one of its runs, which share no cores.
    Column("comparison_id", Text),
    Column("timed", Boolean, nullable=False, server_default=false()),
    Column("validation_id", Text),
    # The job that it continues, which may since have been deleted.
    Column("parent_id", Text),
    Index(None, "dataset_id", "id"),
    Index(None, "validation_id", postgresql_where=_validated, sqlite_where=_validated),
    Index(None, "comparison_id", "state"),
    Index(None, "timed", "state", "id"),
    *_scheduled("jobs", "timed"),
)

grades = _work_table(
    "grades",
    Column("dataset_id", Text, nullable=False),
    Column("spec", Document, nullable=False),
    Column("result", Document),
    Index(None, "dataset_id"),
    _of_queued("grades_line", "project", "id"),
)

# Apart from the grade's row, which listings read.
graded_points = Table(
    "graded_points",
    metadata,
    Column("grade_id", Text, ForeignKey("grades.id", ondelete="CASCADE"), primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

predictions = _work_table(
    "predictions",
    Column("job_id", Text, nullable=False),
    Column("dataset_id", Text, nullable=False),
    Column("spec", Document, nullable=False),
    Column("counts", Document),
    Column("output", Text),
    Column("output_bytes", BigInteger),
    Index(None, "dataset_id"),
    _of_queued("predictions_line", "project", "id"),
)

batches = _work_table(
    "batches",
    Column("dataset_id", Text, nullable=False),
    Column("spec", Document, nullable=False),
    Column("progress", Document),
    Column("result", Document),
    Column("output", Text),
    Column("output_bytes", BigInteger),
    Index(None, "dataset_id"),
    *_scheduled("batches"),
)

# When each project last started work in each pool while another project waited.
turns = Table(
    "turns",
    metadata,
    Column("project", Text, ForeignKey("projects.name", ondelete="CASCADE"), primary_key=True),
    Column("pool", Text, primary_key=True),
    Column("taken_at", Double, nullable=False),
)

# The points of a job's path, with its overview at position -1.
path_points = Table(
    "path_points",
    metadata,
    _job_id(),
    Column("position", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

metrics = Table(
    "metrics",
    metadata,
    _job_id(),
    Column("iteration", BigInteger, primary_key=True),
    Column("seconds", Double, nullable=False),
    # Null where the method overflowed.
    Column("objective", Double),
    Column("scale", Double),
    Column("counters", Document, nullable=False),
    # The job's own, as it stood then.
    Column("lower_bound", Double),
)

iterates = Table(
    "iterates",
    metadata,
    _job_id(),
    Column("iteration", BigInteger, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# What all iterates of a job have in common: the names of the features, and how they are made from columns.
labels = Table(
    "labels",
    metadata,
    _job_id(),
    Column("data", LargeBinary, nullable=False),
    Column("encoder", LargeBinary),
)

# A job's own copy of its starting point. It is apart from the job's row, which listings read.
starts = Table("starts", metadata, _job_id(), Column("data", LargeBinary, nullable=False))

# A method's whole state: the one that a job stopped in, or else the one that it takes over from its parent.
states = Table(
    "states",
    metadata,
    _job_id(),
    Column("is_final", Boolean, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# The workers of the cluster pool.
hosts = Table(
    "hosts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("network", Text, nullable=False),
    Column("nodes", Integer, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("offer", Document),
)

ranks = Table(
    "ranks",
    metadata,
    _job_id(),
    Column("attempt", Integer, primary_key=True),
    Column("rank", Integer, primary_key=True),
    # No foreign key: a rank whose host is gone is how the loss is noticed.
    Column("host_id", Text, nullable=False),
    Column("ports", Document),
    Column("stuck", Boolean, nullable=False, default=False),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    # No foreign key: the rows of a deleted job say which blobs are still to be deleted.
    Column("job_id", Text, primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("iteration", BigInteger, primary_key=True),
    Column("rank", Integer, primary_key=True),
    Column("blob", Text, nullable=False),
)

keys = Table(
    "keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("sha256", Text, nullable=False, unique=True),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
    Column("scope", Text, nullable=False, server_default="submit"),
    Column("idempotency_key", Text),
    Column("request_hash", Text),
    *in_a_project(),
    Index(None, "idempotency_key", unique=True),
)

# Browsers that are signed in, and the tickets of sign-in links. `key_id` is null for OPTSERVE_API_KEY.
sessions = Table(
    "sessions",
    metadata,
    Column("sha256", Text, primary_key=True),
    Column("key_id", Text),
    Column("is_ticket", Boolean, nullable=False),
    Column("expires_at", Double, nullable=False),
)

# The workers of the other pools than the cluster.
workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("pool", Text, nullable=False),
    Column("slots", Integer, nullable=False),
    Column("expires_at", Double, nullable=False),
    # Its cores, memory and devices.
    Column("offer", Document),
)
