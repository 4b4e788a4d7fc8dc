"""Uploads under way. Each has a row before it has a file, which holds its share of the quota.

The row is a lease. If it runs out, its process was killed, and the sweeper deletes the file.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sqlalchemy import ColumnElement, Connection, delete, insert, select, union_all, update
from sqlalchemy.exc import SQLAlchemyError

from optserve_store import projects, rows
from optserve_store.database import Now
from optserve_store.errors import Conflict
from optserve_store.settings import MIB
from optserve_store.storage import quota, usage
from optserve_store.storage.tables import tombstones, uploads
from optserve_store.store import Store
from optserve_store.tables import datasets

LEASE_SECONDS = 60.0
# A file of unknown size asks for room this far ahead, at most.
STEP_BYTES = 64 * MIB

_BEGINNING = insert(uploads).values(expires_at=Now() + LEASE_SECONDS)


class Twin(Exception):
    """Another request with this idempotency key has the room."""


class Upload:
    """Making one takes the room for `size` bytes, or raises `OverQuota` or `Twin`."""

    def __init__(self, store: Store, id: str, size: int, key: str | None = None) -> None:
        key = key and rows.stored_key(store.database, key)
        self._store, self._id, self._held = store, id, size
        self._project, self._quota = projects.own(store).name, quota.of(store)
        if self._quota is not None:
            usage.measure(store, self._project)
        with store.database.write(single=self._quota is None) as db:
            if self._quota is not None:
                usage.lock(db, self._project)
                twins = (select(table.c.id).filter_by(idempotency_key=key) for table in (uploads, datasets))
                if key and db.scalar(union_all(*twins)):
                    raise Twin
                quota.room(db, self._project, self._quota, size, "the upload")
            values = {"id": id, "project": self._project, "stored_bytes": size, "idempotency_key": key}
            db.execute(_BEGINNING, values)

    async def reach(self, size: int) -> None:
        """Call this before storing more, with the size that the file will then have."""
        if self._quota is not None and size > self._held:
            await asyncio.to_thread(self._grow, size, self._quota)

    def _grow(self, size: int, allowed: int) -> None:
        with self._store.database.write() as db:
            room = quota.room(db, self._project, allowed, size, "the upload", own=self._held)
            self._held = min(room, size + min(size, STEP_BYTES))
            db.execute(update(uploads).filter_by(id=self._id).values(stored_bytes=self._held))

    @asynccontextmanager
    async def renewed(self) -> AsyncIterator[None]:
        async def renew_forever() -> None:
            while True:
                await asyncio.sleep(LEASE_SECONDS / 6)
                await asyncio.to_thread(self._renew)

        task = asyncio.create_task(renew_forever())
        try:
            yield
        finally:
            task.cancel()

    def _renew(self) -> None:
        with suppress(SQLAlchemyError), self._store.database.write() as db:
            db.execute(update(uploads).filter_by(id=self._id).values(expires_at=Now() + LEASE_SECONDS))

    def complete(self, db: Connection) -> None:
        """Call this in the transaction that adds the dataset, which the sweeper then cannot meet halfway."""
        if not db.execute(delete(uploads).filter_by(id=self._id)).rowcount:
            raise Conflict("the upload was given up while the database was away; send it again")

    def abandon(self) -> bool:
        """Whether its file may now be deleted. If the database is away, the sweeper will decide."""
        try:
            with self._store.database.write() as db:
                return bool(give_up(db, uploads.c.id == self._id))
        except SQLAlchemyError:
            return False


def give_up(db: Connection, *conditions: ColumnElement[bool]) -> list[str]:
    """End these uploads, leaving tombstones."""
    ids = list(db.scalars(delete(uploads).where(*conditions).returning(uploads.c.id)))
    if ids:
        db.execute(insert(tombstones), [{"id": id} for id in ids])
    return ids
