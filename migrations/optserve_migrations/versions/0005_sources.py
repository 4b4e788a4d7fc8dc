"""Where datasets come from, what they are read like, and what listings show of them."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    with op.batch_alter_table("datasets") as batch:
        batch.add_column(sa.Column("url", sa.Text))
        batch.add_column(sa.Column("like_id", sa.Text))
        batch.add_column(sa.Column("overview", sa.JSON))
        batch.alter_column("size", existing_type=sa.BigInteger, nullable=True)
        batch.alter_column("sha256", existing_type=sa.Text, nullable=True)
    op.create_index("ix_datasets_sha256_id", "datasets", ["sha256", "id"])

    documents = (sa.column(name, sa.JSON) for name in ("description", "overview"))
    db, datasets = op.get_bind(), sa.table("datasets", sa.column("id"), *documents)
    for id in db.scalars(sa.select(datasets.c.id).where(datasets.c.description.is_not(None))).all():
        description = db.scalar(sa.select(datasets.c.description).where(datasets.c.id == id))
        db.execute(
            sa.update(datasets).where(datasets.c.id == id).values(overview=description | {"table": []})
        )
