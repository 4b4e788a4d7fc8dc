"""For tests of storage that work on a store with no server."""

import asyncio
from collections.abc import AsyncIterator

from sqlalchemy import Table, delete, func, insert, select, update

from optserve_store import datasets, projects, rows, scoping, tables
from optserve_store.database import Now
from optserve_store.storage import folders, sweeper, usage
from optserve_store.storage.tables import uploads
from optserve_store.storage.uploads import Upload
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


def litter(store: Store) -> set[str]:
    """Leave what kills would, among files that are in use. Gives those that must stay."""
    kept, lost = set(), set()
    for root, table in folders.OWNERS.items():
        lost.add(f"{root}/{(deleted := work(store, table))}/1/file")
        with store.database.write() as db:
            db.execute(delete(table).filter_by(id=deleted))
        for state in tables.UNFINISHED:
            kept.add(f"{root}/{work(store, table, state, attempt=2)}/2/file")
        kept |= {f"{root}/{rows.new_id('stray')}/1/file", f"{root}/notes/file"}
    for table in tables.predictions, tables.batches:
        id = work(store, table, attempt=2, output="to be named")
        with store.database.write() as db:
            db.execute(table.update().filter_by(id=id).values(output=f"{table.name}/{id}/2/file"))
        kept.add(f"{table.name}/{id}/2/file")
        lost |= {f"{table.name}/{id}/1/file", f"{table.name}/{work(store, table, State.FAILED)}/1/file"}
    job, failed = work(store, tables.jobs, attempt=2), work(store, tables.datasets, State.FAILED)
    kept |= {f"indexes/{job}/2/file", f"datasets/{failed}/source/file"}
    lost |= {f"indexes/{job}/1/file", f"checkpoints/{job}/2/file", f"datasets/{failed}/arrays-1/file"}

    Upload(store, killed := rows.new_id("ds"), 10)
    change(store, uploads, expires_at=0)
    Upload(store, under_way := rows.new_id("ds"), 10)
    lost.add(f"datasets/{killed}/source/file")
    kept.add(f"datasets/{under_way}/source/file")
    for key in kept | lost:
        store.blobs.put(key, b"x")
    return kept
