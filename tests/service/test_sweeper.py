"""Retention, and the sweeping of what a kill leaves behind."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sqlalchemy import delete, insert

from optserve import InputError
from optserve_migrations import upgrade
from optserve_store import (
    batches,
    datasets,
    grades,
    jobs,
    predictions,
    projects,
    purging,
    rows,
    tables,
    trace,
)
from optserve_store.comparisons import lifecycle
from optserve_store.comparisons.spec import ComparisonSpec
from optserve_store.comparisons.tables import comparisons, runs
from optserve_store.errors import Conflict
from optserve_store.predictions import PredictionSpec
from optserve_store.settings import MIB, Settings
from optserve_store.spec import JobSpec
from optserve_store.storage import folders, sqlite_file, usage
from optserve_store.storage.tables import ledger, tombstones, uploads
from optserve_store.storage.uploads import Upload
from optserve_store.store import Store
from optserve_store.tables import State
from tests.service.backing import eventually
from tests.service.examples import FIT_B
from tests.service.holdings import (
    change,
    chunks,
    count,
    files,
    held,
    ids,
    litter,
    project,
    sweep,
    upload,
    work,
)
from tests.service.rows import enqueue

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


def _requests(store: Store) -> tuple[str, dict[str, Callable[[], object]]]:
    """A dataset, and each way of asking for work on it."""
    id, other = upload(store, 5).id, upload(store, 5).id
    on, job = {"dataset": id, "problem": FIT_B}, enqueue(store, dataset=other)
    return id, {
        "job": lambda: jobs.submit(store, JobSpec(**on)),
        "validation": lambda: jobs.submit(
            store, JobSpec(dataset=other, validation=id, problem=FIT_B, path={})
        ),
        "grade": lambda: grades.submit(store, grades.GradeSpec(**on, solution=[1.0])),
        "batch": lambda: batches.submit(store, batches.BatchSpec(**on, group_by="g"), None),
        "prediction": lambda: predictions.submit(store, PredictionSpec(job=job, dataset=id), None),
        "comparison": lambda: lifecycle.submit(store, ComparisonSpec(**on, solvers=["gd"])),
        "like": lambda: asyncio.run(datasets.upload(store, chunks(5), "", {"like": id}, None)),
    }


def test_work_whose_dataset_is_deleted_after_the_checks_is_refused(store: Store, monkeypatch) -> None:
    def overtaken(*arguments, **values):
        datasets.remove(store, id)
        return create(*arguments, **values)

    create = rows.create
    for name in _requests(store)[1]:
        id, requests = _requests(store)
        monkeypatch.setattr(rows, "create", overtaken)
        with pytest.raises(InputError, match="deleted just now"):
            requests[name]()
        monkeypatch.undo()
        with store.database.read() as db:
            assert datasets.waiting_for(db, id) is None, name


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
@pytest.mark.parametrize("way", ["by hand", "dataset expires", "job expires"])
def test_a_deletion_waits_for_work_that_is_being_added_and_gives_way(store: Store, way: str) -> None:
    def is_waiting() -> bool:
        with store.database.read() as db:
            return "Lock" in db.exec_driver_sql(waits).scalars().all()

    waits = "SELECT wait_event_type FROM pg_stat_activity WHERE datname = current_database()"
    team, table = project(store, retention_days=1), tables.jobs if way == "job expires" else tables.datasets
    id = work(team, table, days_ago=2)
    with ThreadPoolExecutor(1) as pool:
        with team.database.write() as db:
            rows.hold(db, table, id, "")
            values = {"id": "new", "created_at": 0, "job_id": id, "dataset_id": id, "spec": {}}
            db.execute(insert(tables.predictions).values(values))
            deleting = (
                pool.submit(datasets.remove, team, id)
                if way == "by hand"
                else pool.submit(purging.expire, store)
            )
            eventually(is_waiting)
        assert isinstance(deleting.exception(), Conflict if way == "by hand" else type(None))
    assert ids(store, table) == {id}


@sqlite_only
def test_a_refused_deletion_wakes_the_workers_that_its_lock_turned_away(store: Store, monkeypatch) -> None:
    enqueue(store, dataset=(id := upload(store, 5).id))
    woken = []
    monkeypatch.setattr(store.broker, "wake", woken.append)
    with pytest.raises(Conflict):
        datasets.remove(store, id)
    assert woken == ["cpu"]


@sqlite_only
def test_a_target_stays_until_it_has_been_copied(store: Store) -> None:
    team = project(store, retention_days=1)
    target = work(team, tables.datasets, days_ago=2)
    matrix = work(team, tables.datasets, State.QUEUED, options={"y": target})
    purging.expire(store)
    with pytest.raises(Conflict, match=matrix):
        datasets.remove(team, target)


def test_the_migrations_leave_every_trigger_in_place(store: Store) -> None:
    """SQLite drops a table's triggers when a migration rebuilds it."""
    for table in *usage.WORK, uploads:
        if table is uploads:
            Upload(store, id := rows.new_id("ds"), 7)
        else:
            id = work(store, table, stored_bytes=7)
        assert held(store) == 7, table.name
        change(store, table, stored_bytes=3)
        assert held(store) == 3, table.name
        with store.database.write() as db:
            db.execute(delete(table))
        assert held(store) == 0, table.name
        assert (id in ids(store, tombstones)) == (table in folders.OWNERS.values()), table.name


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
