"""For tests of storage that work on a store with no server."""

import asyncio
from collections.abc import AsyncIterator

from sqlalchemy import Table, func, insert, select, update

from optserve_store import datasets, projects, rows, scoping, tables
from optserve_store.database import Now
from optserve_store.storage import folders, sweeper, usage
from optserve_store.store import Store
from optserve_store.tables import State

_REQUIRED = {
    "datasets": {"name": "", "options": {}},
    "jobs": {"dataset_id": "none", "spec": {"problem": {"kind": "neighbors"}}, "spec_version": 1},
    "grades": {"dataset_id": "none", "spec": {}},
    "predictions": {"dataset_id": "none", "job_id": "none", "spec": {}},
    "batches": {"dataset_id": "none", "spec": {}},
}


def project(store: Store, name: str = "team", **limits: object) -> Store:
    projects.create(store.database, projects.ProjectSpec(name=name, **limits))
    return scoping.within(store, name)


async def chunks(*sizes: int) -> AsyncIterator[bytes]:
    for size in sizes:
        await asyncio.sleep(0)
        yield bytes(size)


def upload(store: Store, size: int, key: str | None = None) -> datasets.Dataset:
    return asyncio.run(datasets.upload(store, chunks(size), "", {}, key, size))


def held(store: Store) -> int:
    return sum(usage.of(store, projects.own(store).name).values())


def work(store: Store, table: Table, state: State = State.FINISHED, days_ago: float = 0, **values) -> str:
    """A row as a worker would have left it."""
    then, id = Now() - days_ago * 86_400, rows.new_id("work")
    times = {"created_at": then, "ended_at": None if state in tables.UNFINISHED else then}
    with store.database.write() as db:
        db.execute(insert(table).values(id=id, state=state, **times, **_REQUIRED[table.name] | values))
    return id


def change(store: Store, table: Table, **values: object) -> None:
    with store.database.write() as db:
        db.execute(update(table).values(values))


def count(store: Store, table: Table) -> int:
    with store.database.read() as db:
        return db.scalar(select(func.count()).select_from(table))


def ids(store: Store, table: Table) -> set[str]:
    with store.database.read() as db:
        return set(db.scalars(select(table.c.id)))


def files(store: Store) -> set[str]:
    return {key for root in folders.OWNERS for key in store.blobs._keys(root)}


def sweep(store: Store) -> list[str]:
    for step in sweeper.STEPS:
        step(store)
    return folders.walk(store)
