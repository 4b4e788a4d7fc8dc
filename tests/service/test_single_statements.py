"""A short job is added in one statement and ended in one, and its notice may carry it to those who wait."""

import asyncio
import json
import threading
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from sqlalchemy import delete, func, select

from optserve import InputError
from optserve_api.waiting import Patience, Waiters
from optserve_store import bulk, jobs, rows, scoping, states, tables, tags, trace
from optserve_store.changes import announce
from optserve_store.errors import NotFound
from optserve_store.leases import LeaseLost
from optserve_store.spec import JobSpec
from optserve_store.store import Store
from optserve_worker import rescuer
from optserve_worker.attempt import Attempt
from optserve_worker.protocol import Batch, Done
from optserve_worker.tasks import SolveJob
from tests.service.test_resuming import LOGISTIC, claimed, sqlite_only, submit

postgres_only = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
TRACE = tables.metrics, tables.iterates, tables.labels, tables.states, tags.tags


def finish(task: SolveJob, message: str = "") -> None:
    batch = Batch()
    batch.labels, batch.iterates, batch.state = (b"names", None), {0: b"\0'", 1: b""}, b"state"
    batch.metrics = [(0, 0.0, 5e-324, 1e300, {"passes": 1.5}), (1, 0.1, None, None, {})]
    result = {"outcome": "optimal", "method": "gd", "best_iteration": 1, "timings": {}, "message": message}
    Attempt(task, Mock(), threading.Event())._settle(Done(result, batch))


def counts(store: Store, *held: object) -> list[int]:
    with store.database.read() as db:
        return [db.scalar(select(func.count()).select_from(table)) for table in held]


def notice_of_ending(task: SolveJob, message: str = "") -> str:
    def greet() -> None:
        with task.store.database.write() as db:
            announce(db, "hello")

    async def hear() -> str:
        heard: list[str] = []
        listening = asyncio.create_task(task.store.database.changes.listen(heard.append))
        async with asyncio.timeout(60):
            while not heard:  # There is no telling when the listener has connected.
                await asyncio.to_thread(greet)
            finish(task, message)
            while heard[-1] == "hello":
                await asyncio.sleep(0.01)
        listening.cancel()
        return heard[-1]

    return asyncio.run(hear())


def test_an_ending_stores_its_whole_trace_and_only_once(store: Store) -> None:
    task = claimed(store, SolveJob, id := submit(store, "logistic"))
    assert task.finishes_at_once()

    finish(task)
    with pytest.raises(LeaseLost):  # As after a commit that seemed to fail.
        finish(task)

    with store.database.read() as db:
        assert [tuple(row)[1:6] for row in trace.metrics_page(db, id, 9, -1).items] == [
            (0, 0.0, 5e-324, 1e300, {"passes": 1.5}),
            (1, 0.1, None, None, {}),
        ]
        assert sorted(db.execute(select(tables.iterates))) == [(id, 0, b"\0'"), (id, 1, b"")]
        assert db.execute(select(tables.labels)).all() == [(id, b"names", None)]
        assert db.execute(select(tables.states)).all() == [(id, True, b"state")]


def test_a_late_ending_adds_nothing(store: Store) -> None:
    task = claimed(store, SolveJob, id := submit(store, "logistic"))
    rescuer.rescue(store.database)
    claimed(store, SolveJob, id, 60)
    before = jobs.get(store, id), counts(store, *TRACE)

    with pytest.raises(LeaseLost):
        finish(task)

    assert (jobs.get(store, id), counts(store, *TRACE)) == before


def test_an_error_while_gathering_leaves_the_connection_as_it_was(store: Store) -> None:
    id = submit(store, "logistic")
    with store.database.write() as db:
        with pytest.raises(ZeroDivisionError), bulk.gathered(db):
            states.keep(db, id, bytes(1 // 0))
        states.keep(db, id, b"state")
    assert counts(store, tables.states) == [1]


def test_a_dataset_that_was_read_lately_serves_no_other_project_and_no_job_once_deleted(store, monkeypatch):
    monkeypatch.setattr("optserve_store.projects.STALE_SECONDS", 1e9)
    dataset = jobs.get(store, submit(store, "logistic")).dataset_id
    spec = JobSpec.model_validate({"dataset": dataset, "problem": LOGISTIC})
    with store.database.write() as db:
        db.execute(tables.projects.insert(), {"name": "other", "created_at": 0})
    before = counts(store, tables.jobs, tags.tags)

    with pytest.raises(InputError, match="no dataset"):
        jobs.submit(scoping.within(store, "other"), spec)
    with store.database.write() as db:  # As another process would.
        db.execute(delete(tables.datasets))
    with pytest.raises(InputError, match="deleted just now"):
        jobs.submit(store, spec)

    assert counts(store, tables.jobs, tags.tags) == before


@postgres_only
def test_a_notice_carries_the_job_as_it_is_stored_if_there_is_room(store: Store) -> None:
    waiters, (short, long) = Waiters(), (submit(store, "logistic") for _ in range(2))

    waiters.notify(notice_of_ending(claimed(store, SolveJob, short), "é \0 \\"))
    waiters.notify(notice_of_ending(claimed(store, SolveJob, long), "x" * 8000))

    assert waiters.finished(short) == jobs.get(store, short)
    assert (waiters.finished(long), waiters.has_news_of(long)) == (None, True)


@sqlite_only
def test_a_wait_takes_no_job_from_an_earlier_notice_or_from_another_project(store: Store) -> None:
    job, waiters = jobs.get(store, submit(store, "logistic")), Waiters()
    with store.database.read() as db:
        ended = {**rows.find(db, tables.jobs, job.id), "state": "finished", "result": {}, "later_column": 1}

    async def connected() -> bool:
        return False

    request = SimpleNamespace(app=Mock(**{"state.waiters": waiters}), is_disconnected=connected)
    patience = Patience(request, store, 0.01)

    async def told_while_waiting(patience: Patience) -> jobs.Job:
        waiting = asyncio.create_task(replace(patience, seconds=60).read(jobs.get, job.id))
        await asyncio.sleep(0)
        waiters.notify(f"{job.id} {json.dumps(ended)}")
        return await waiting

    assert asyncio.run(told_while_waiting(patience)).state == "finished"
    assert asyncio.run(patience.read(jobs.get, job.id)).state == "queued"
    with pytest.raises(NotFound):
        asyncio.run(told_while_waiting(replace(patience, store=scoping.within(store, "other"))))
