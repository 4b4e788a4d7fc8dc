"""Work whose result is one file. Its table has the columns `output`, a blob's key, and `output_bytes`."""

from collections.abc import Iterator

from sqlalchemy import Table, delete, select

from optserve_store import rows
from optserve_store.changes import announce
from optserve_store.settings import MIB
from optserve_store.store import Store
from optserve_store.tables import State

CHUNK_BYTES = 4 * MIB


def prefix(table: Table, id: str, attempt: int) -> str:
    """The folder to write in. Each attempt has its own, so one that was given up harms no later one."""
    return f"{table.name}/{id}/{attempt}"


def chunks(store: Store, key: str, size: int) -> Iterator[memoryview]:
    for start in range(0, size, CHUNK_BYTES):
        yield store.blobs.read(key, start, min(start + CHUNK_BYTES, size))


def remove(store: Store, table: Table, id: str) -> None:
    """Delete the work and its file. If it is running, its worker loses the lease and stops."""
    with store.database.write() as db:
        rows.find(db, table, id)
        db.execute(delete(table).where(table.c.id == id))
        announce(db, id)
    store.blobs.delete(f"{table.name}/{id}")


def drop_unused(store: Store, table: Table, id: str, last_attempt: int) -> None:
    """Delete what attempts up to this one, all of which are over, wrote in vain."""
    # The row decides, since a commit that seemed to fail may have gone through.
    with store.database.read() as db:
        row = db.execute(select(table).where(table.c.id == id)).first()
    if row is None:
        store.blobs.delete(f"{table.name}/{id}")
        return
    for attempt in range(1, last_attempt + 1):
        folder, pending = prefix(table, id, attempt), (row.state, row.attempt) == (State.RUNNING, attempt)
        if not pending and not (row.output or "").startswith(f"{folder}/"):
            store.blobs.delete(folder)
