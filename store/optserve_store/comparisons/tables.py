from sqlalchemy import Boolean, Column, Double, ForeignKey, Index, Integer, Table, Text

from optserve_store.tables import Document, State, in_a_project, metadata

comparisons = Table(
    "comparisons",
    metadata,
    Column("id", Text, primary_key=True),
    Column("state", Text, nullable=False, default=State.QUEUED),
    # Raised by every write of findings, so that older ones never overwrite newer.
    Column("revision", Integer, nullable=False, default=0),
    Column("cancel_requested", Boolean, nullable=False, default=False),
    Column("created_at", Double, nullable=False),
    Column("ended_at", Double),
    Column("idempotency_key", Text, unique=True),
    Column("request_hash", Text),
    Column("spec", Document, nullable=False),
    # What is proven of each dataset, once the comparison has ended.
    Column("cases", Document),
    *in_a_project(),
    Index(None, "state"),
)

runs = Table(
    "comparison_runs",
    metadata,
    Column("comparison_id", Text, ForeignKey("comparisons.id", ondelete="CASCADE"), primary_key=True),
    Column("place", Integer, primary_key=True),
    Column("run", Document, nullable=False),
    # The bound that the run was measured against. Null until its job has ended.
    Column("basis", Document),
    Column("curve", Document, nullable=False),
)
