"""PostgreSQL no longer tries to compress iterates, which took far longer than storing them."""

from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE iterates ALTER COLUMN data SET STORAGE EXTERNAL")
