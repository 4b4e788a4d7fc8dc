"""Datasets: an uploaded file, and the arrays that a worker parses it into."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import Connection, Select, delete, exists, select

from optserve_store import leases, rows, tables
from optserve_store.changes import announce
from optserve_store.errors import Conflict, NotFound
from optserve_store.rows import Idempotency, Page, Work
from optserve_store.store import Store
from optserve_store.tables import UNFINISHED, State, datasets

SOURCE_FILE = "file"

# In a query of jobs: the job's dataset has not ended, so the job has to wait.
BEING_PARSED = exists().where(datasets.c.id == tables.jobs.c.dataset_id, datasets.c.state.in_(UNFINISHED))


@dataclass(frozen=True)
class Dataset(Work):
    name: str
    size: int
    sha256: str
    options: dict[str, Any]
    description: dict[str, Any] | None
    arrays: str | None
    format_version: int | None


def prefix(id: str) -> str:
    """Where a dataset's blobs are. Nothing that a user wrote is part of a key."""
    return f"datasets/{id}"


def source_prefix(id: str) -> str:
    return f"{prefix(id)}/source"


def arrays_prefix(id: str, attempt: int) -> str:
    # Each attempt has its own, so one that was given up cannot overwrite its successor's files.
    return f"{prefix(id)}/arrays-{attempt}"


async def upload(
    store: Store,
    chunks: AsyncIterator[bytes],
    name: str,
    options: dict[str, Any],
    idempotency_key: str | None,
) -> Dataset:
    """Store a file and queue its parsing. The row comes last, so it never points at nothing."""
    id, digest, size = rows.new_id("ds"), hashlib.sha256(), 0

    async def measured() -> AsyncIterator[bytes]:
        nonlocal size
        async for chunk in chunks:
            digest.update(chunk)
            size += len(chunk)
            yield chunk

    try:
        await store.blobs.receive(f"{source_prefix(id)}/{SOURCE_FILE}", measured())
    except Exception:
        await asyncio.to_thread(store.blobs.delete, prefix(id))
        raise
    content = {"name": name, "size": size, "sha256": digest.hexdigest(), "options": options}
    return await asyncio.to_thread(_register, store, id, content, Idempotency.of(idempotency_key, content))


def _register(store: Store, id: str, content: dict[str, Any], once: Idempotency | None) -> Dataset:
    # After any other error the commit may have gone through, so the file has to stay.
    try:
        dataset = Dataset(**rows.create(store.database, datasets, once, id=id, **content))
    except rows.KeyReused:
        store.blobs.delete(prefix(id))
        raise
    if dataset.id == id:
        store.broker.wake(dataset.pool)
    else:
        store.blobs.delete(prefix(id))
    return dataset


def get(store: Store, id: str) -> Dataset:
    with store.database.read() as db:
        return find(db, id)


def find(db: Connection, id: str) -> Dataset:
    return Dataset(**rows.find(db, datasets, id))


def page(store: Store, limit: int, after: str | None) -> Page[Dataset]:
    with store.database.read() as db:
        found = [Dataset(**row) for row in rows.newest_first(db, datasets, limit, after)]
    return Page.cut(found, limit, lambda dataset: dataset.id)


def remove(store: Store, id: str) -> None:
    """Delete a dataset that no unfinished job needs. Jobs that have ended keep their results."""
    job = tables.jobs.c
    with store.database.write() as db:
        find(db, id)
        if user := db.scalar(select(job.id).where(job.dataset_id == id, job.state.in_(UNFINISHED)).limit(1)):
            raise Conflict(f"job {user} still needs this dataset; wait for it, or cancel it")
        db.execute(delete(datasets).where(datasets.c.id == id))
        announce(db, id)
    store.blobs.delete(prefix(id))


def drop_unused_arrays(store: Store, id: str, last_attempt: int) -> None:
    """Delete what attempts up to this one, all of which are over, wrote in vain."""
    # The row decides, since a commit that seemed to fail may have gone through.
    try:
        dataset = get(store, id)
    except NotFound:
        store.blobs.delete(prefix(id))
        return
    for attempt in range(1, last_attempt + 1):
        pending = dataset.state == State.RUNNING and dataset.attempt == attempt
        if not pending and (arrays := arrays_prefix(id, attempt)) != dataset.arrays:
            store.blobs.delete(arrays)


@cache
def next_in_line(pool: str) -> Select[str]:
    return leases.next_in_line(datasets, pool)
