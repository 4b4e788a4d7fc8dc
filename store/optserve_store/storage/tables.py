from sqlalchemy import BigInteger, Column, Double, Table, Text

from optserve_store.tables import metadata

# A project holds the sum of its rows. Triggers add one for each change of a `stored_bytes`, so no way of
# deleting can miss it, and no two transactions wait for a total that they share.
ledger = Table(
    "ledger",
    metadata,
    Column("project", Text, nullable=False, index=True),
    Column("kind", Text, nullable=False),
    Column("bytes", BigInteger, nullable=False),
)

# What has been deleted, also by a trigger. Only this lets the sweeper delete a folder that has no row.
tombstones = Table(
    "tombstones",
    metadata,
    Column("id", Text, primary_key=True),
    # Null until the sweeper has seen it.
    Column("expires_at", Double),
)

# Files on their way in, each under the id that its dataset will have.
uploads = Table(
    "uploads",
    metadata,
    Column("id", Text, primary_key=True),
    Column("project", Text, nullable=False),
    Column("stored_bytes", BigInteger, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("idempotency_key", Text),
)
