"""Retention, and the sweeping of what a kill leaves behind."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sqlalchemy import insert

from optserve_migrations import upgrade
from optserve_store import datasets, jobs, projects, purging, rows, tables, trace
from optserve_store.comparisons.tables import comparisons, runs
from optserve_store.errors import Conflict
from optserve_store.settings import MIB, Settings
from optserve_store.storage import folders, sqlite_file
from optserve_store.storage.tables import ledger, tombstones, uploads
from optserve_store.storage.uploads import Upload
from optserve_store.store import Store
from optserve_store.tables import State
from tests.service.holdings import change, count, files, held, ids, litter, project, sweep, upload, work

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def test_sweepers_side_by_side_delete_what_was_left_and_nothing_else(store: Store) -> None:
    kept = litter(store)
    with store.database.write() as db:
        for name, expires_at in ("old", 0), ("live", 1e12):
            db.execute(insert(tables.sessions).values(sha256=name, is_ticket=False, expires_at=expires_at))

    with ThreadPoolExecutor(3) as pool:
        strays = list(pool.map(sweep, [store] * 3))

    assert files(store) == kept
    assert [len(each) for each in strays] == [len(folders.OWNERS)] * 3
    assert (count(store, uploads), count(store, tables.sessions)) == (1, 1)
    change(store, tombstones, expires_at=0)
    sweep(store)
    assert count(store, tombstones) == 0


@sqlite_only
def test_an_empty_or_older_database_deletes_nothing(store: Store, tmp_path: Path) -> None:
    def opened(name: str) -> Store:
        url = f"sqlite:///{tmp_path}/{name}"
        other = Store(Settings(database_url=url, broker_url="memory://", storage_url=store.storage_url))
        upgrade(other.database)
        return other

    upload(store, 5)
    Upload(store, arriving := rows.new_id("ds"), 5)
    with store.database.read() as db:
        db.exec_driver_sql(f"VACUUM INTO '{tmp_path}/older.db'")
    for part in "source", "arrays-1":
        store.blobs.put(f"datasets/{arriving}/{part}/file", b"x")
    upload(store, 5)
    before, older = files(store), opened("older.db")
    change(older, uploads, expires_at=0)

    assert (len(sweep(opened("empty.db"))), len(sweep(older))) == (3, 2)
    assert files(store) == before


def test_an_upload_that_was_swept_cannot_become_a_dataset(store: Store) -> None:
    async def stalled():
        yield b"1 1:1\n"
        change(store, uploads, expires_at=0)
        with store.database.write() as db:
            folders.give_up(db)

    with pytest.raises(Conflict, match="send it again"):
        asyncio.run(datasets.upload(store, stalled(), "", {}, None))
    sweep(store)
    assert (count(store, tables.datasets), files(store), held(store)) == (0, set(), 0)


def test_retention_is_off_until_it_is_set_and_spares_what_is_in_use(store: Store) -> None:
    team = project(store, retention_days=7)
    elsewhere = work(store, tables.jobs, days_ago=900)
    unused, used, needed = (work(team, tables.datasets, days_ago=30) for _ in range(3))
    old, awaited = (work(team, tables.jobs, days_ago=8, dataset_id=unused) for _ in range(2))
    recent = work(team, tables.jobs, days_ago=6, dataset_id=used)
    queued = work(team, tables.jobs, State.QUEUED, days_ago=30, validation_id=needed)
    waiting = work(team, tables.predictions, State.QUEUED, job_id=awaited)
    compared = work(team, tables.jobs, days_ago=8)
    with store.database.write() as db:
        db.execute(insert(comparisons).values(id=(id := rows.new_id("cmp")), created_at=0, spec={}))
        for place, job in enumerate([compared, None]):
            db.execute(insert(runs).values(comparison_id=id, place=place, run={"job": job}, curve={}))
    for table in tables.grades, tables.batches, tables.predictions:
        work(team, table, days_ago=8)
    for key in f"datasets/{unused}/source/file", f"indexes/{old}/1/file":
        store.blobs.put(key, b"x")

    purging.expire(store)

    assert ids(store, tables.jobs) == {elsewhere, awaited, compared, recent, queued}
    assert ids(store, tables.datasets) == {unused, used, needed}
    assert (count(store, tables.grades), count(store, tables.batches)) == (0, 0)
    assert ids(store, tables.predictions) == {waiting}
    for table in tables.predictions, comparisons:
        change(store, table, state=State.FINISHED, ended_at=0)
    store.settings = store.settings.model_copy(update={"retention_days": 1})
    purging.expire(store)
    assert (ids(store, tables.jobs), ids(store, tables.datasets)) == ({recent, queued}, {used, needed})
    assert files(store) == set()


def test_a_project_whose_deletion_was_cut_short_is_finished(store: Store) -> None:
    team = project(store)
    upload(team, 10)
    work(team, tables.jobs, State.RUNNING)
    projects.close(store.database, "team", purge=True)
    change(store, tables.projects, closed_at=tables.projects.c.closed_at - purging.CLOSING_SECONDS)
    sweep(store)
    assert [count(store, table) for table in (tables.projects, tables.jobs, ledger)] == [1, 0, 0]
    assert files(store) == set()


@sqlite_only
def test_sqlite_gives_the_space_back(store: Store, tmp_path: Path) -> None:
    def size() -> int:
        return sum(file.stat().st_size for file in tmp_path.glob("test.db*"))

    with store.database.read() as db:  # As an earlier release left it.
        db.exec_driver_sql("PRAGMA auto_vacuum=NONE")
        db.exec_driver_sql("VACUUM")
    sqlite_file.prepare(store.database)
    job = work(store, tables.jobs)
    with store.database.write() as db:
        trace.add_iterates(db, job, {k: os.urandom(MIB) for k in range(8)})
    assert size() > 8 * MIB
    jobs.remove(store, job)
    sweep(store)
    assert size() < 2 * MIB


def test_stored_metrics_are_bounded_and_keep_what_is_needed(store: Store, monkeypatch) -> None:
    monkeypatch.setattr(trace, "EVERY_METRIC_UP_TO", 2**6)
    monkeypatch.setattr(trace, "BITS", 4)
    job, last = work(store, tables.jobs), 37 * 100 - 1
    with store.database.write() as db:
        db.execute(
            insert(tables.checkpoints).values(job_id=job, attempt=1, iteration=36 * 37 - 1, rank=0, blob="")
        )
        trace.add_iterates(db, job, {1001: b""})
        for start in range(0, last, 37):
            trace.add_metrics(db, job, [(k, k, 1.0, 1.0, {}) for k in range(start, start + 37)], (), [1001])
        stored = [row.iteration for row in trace.metrics_page(db, job, 10_000, -1).items]
        thinned = [row.iteration for row in trace.thinned_metrics(db, job, 10, -1).items]

    grid = [k for bits in range(6, 12) for k in range(2**bits, 2 ** (bits + 1), 2 ** (bits - 3)) if k < last]
    assert stored == sorted({*range(64), *grid, 1001, 36 * 37 - 1, last})
    assert (len(thinned), thinned[0], thinned[-1]) == (10, 0, last)
