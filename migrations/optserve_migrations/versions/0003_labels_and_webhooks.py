"""Tags on jobs, which hold their labels, and webhooks."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_jobs = sa.table("jobs", sa.column("id"), sa.column("spec", sa.JSON), sa.column("result", sa.JSON))


def upgrade() -> None:
    tags = op.create_table(
        "tags",
        sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("tag", sa.Text, primary_key=True),
    )
    _tag_jobs(tags)
    op.create_index("ix_tags_tag_job_id", "tags", ["tag", "job_id"])
    op.create_table(
        "webhooks",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("url", sa.Text),
        sa.Column("secret", sa.Text),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("due_at", sa.Double),
    )
    op.create_index("ix_webhooks_subject_id", "webhooks", ["subject", "id"])
    op.create_index("ix_webhooks_due_at", "webhooks", ["due_at"])


def _tag_jobs(tags: sa.Table) -> None:
    # Not in SQL: PostgreSQL's operators refuse a JSON document that holds a NUL anywhere.
    db, last = op.get_bind(), ""
    while jobs := db.execute(sa.select(_jobs).where(_jobs.c.id > last).order_by("id").limit(1000)).all():
        found = []
        for id, spec, result in jobs:
            facts = {("pool", spec["pool"]), ("method", spec["solver"]["method"])}
            facts |= {(name, spec["problem"].get(name)) for name in ("kind", "loss")}
            facts |= {(name, result[name]) for name in ("outcome", "method") if result}
            found += [{"job_id": id, "tag": f"{name}={value}"} for name, value in facts if value]
        db.execute(sa.insert(tags), found)
        last = jobs[-1].id
