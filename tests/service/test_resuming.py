"""Checkpoints and continuing, with the worker's tasks and the solver's side run in this process."""

import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_equal
from obstore.exceptions import GenericError
from sqlalchemy import select, update

from optserve import Checkpoint, records
from optserve.driver import Driver
from optserve_store import checkpoints, continuing, jobs, leases, rows, tables, trace
from optserve_store.continuing import Continuation
from optserve_store.errors import Conflict
from optserve_store.jobs import Job
from optserve_store.spec import JobSpec
from optserve_store.store import Store
from optserve_worker import attempt, grace, rescuer
from optserve_worker.child import recording, saving, solving
from optserve_worker.child.pulse import Pulse
from optserve_worker.child.shelf import Shelf
from optserve_worker.protocol import STORAGE_FAILED, Batch, Desk, Errand, Saving, Setup
from optserve_worker.tasks import ParseDataset, SolveJob, Task
from tests.service.backing import PATIENCE_SECONDS
from tests.service.examples import npz
from tests.service.stack import WAIT, Client, Json

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 12)) * np.logspace(0, -1, 12)
Y = np.sign(X @ RNG.normal(size=12) + RNG.logistic(size=150))
LABELLED, POINTS = npz(X=X, y=Y), npz(X=X)
LOGISTIC = {"loss": "logistic", "l2": 1e-4}
KINDS = {
    "logistic": (LABELLED, LOGISTIC, "auto"),
    "lasso": (LABELLED, {"loss": "squared", "l1": 0.01}, "fista"),
    "stochastic": (LABELLED, LOGISTIC, "saga"),
    "hinge": (LABELLED, {"loss": "hinge", "l2": 0.01}, "auto"),
    "mlp": (LABELLED, {"kind": "mlp", "hidden": [3], "l2": 0.1}, "auto"),
    "ball": (POINTS, {"kind": "enclosing_ball"}, "frank-wolfe"),
    "game": (POINTS, {"kind": "game"}, "primal-dual"),
}
PULSE = Pulse()


class Killed(BaseException):
    pass


def claimed(store: Store, kind: type[Task], id: str, seconds: float = -1) -> Task:
    with store.database.write() as db:
        return kind(store, leases.claim(db, kind.table, select(kind.table.c.id).filter_by(id=id), seconds))


def work(
    task: Task, after: Callable[[Batch], object] = lambda batch: None, **orders: Callable[[], bool]
) -> None:
    store = task.store

    def send(batch: Batch) -> None:
        with store.database.write() as db:
            task.record(db, batch)
        task.recorded()
        after(batch)

    setup = Setup(store.storage_url, "", 1, store.settings.max_iterate_bytes, 15, 5, False, "cpu")
    desk, request = Desk(setup, store.blobs, Shelf(store.blobs), send, bool, bool, PULSE), task.request()
    desk = replace(desk, **orders)
    done = request.run(desk) if isinstance(request, Errand) else solving.solve(request, desk)
    with store.database.write() as db:
        task.finish(db, done)
    task.tidy()


def submit(store: Store, name: str, **stop: object) -> str:
    content, problem, method = KINDS[name]
    id = rows.new_id("ds")
    (source := store.blobs.path(f"datasets/{id}/source")).mkdir(parents=True)
    (source / "file").write_bytes(content)
    rows.create(store.database, tables.datasets, None, id=id, name="a.npz", options={})
    work(claimed(store, ParseDataset, id))
    request = {"dataset": id, "problem": problem, "solver": {"method": method, "seed": 1}, "stop": stop}
    return jobs.submit(store, JobSpec.model_validate(request)).id


def solved(store: Store, id: str) -> Job:
    work(claimed(store, SolveJob, id))
    return jobs.get(store, id)


def interrupt(store: Store, id: str, iteration: int) -> None:
    """Lose the worker once it has stored that iteration, and have the job rescued."""

    def die(batch: Batch) -> None:
        if batch.checkpoint and batch.checkpoint[0] >= iteration:
            raise Killed

    with pytest.raises(Killed):
        work(claimed(store, SolveJob, id), die)
    rescuer.rescue(store.database, overdue_only=False)


def continued(store: Store, id: str, **stop: object) -> str:
    return continuing.submit(store, id, Continuation.model_validate({"stop": stop})).id


def history(store: Store, id: str) -> list[tuple]:
    with store.database.read() as db:
        return [
            (row.iteration, row.objective, row.counters) for row in trace.metrics_page(db, id, 9999, -1).items
        ]


def answer(store: Store, job: Job) -> dict:
    return jobs.solution(store, job) | {"iteration": None, "objective": job.result["objective"]}


def stored_checkpoints(store: Store) -> list[Path]:
    for thread in threading.enumerate():
        if thread.name == "optserve-discard":
            thread.join()
    return list(store.blobs.path("checkpoints").rglob("state"))


@pytest.fixture
def eager(store: Store, monkeypatch: pytest.MonkeyPatch) -> Store:
    """It stores a checkpoint at every iteration."""
    monkeypatch.setattr(saving, "SHARE", 1e9)
    store.settings = store.settings.model_copy(update={"checkpoint_seconds": 1e-9})
    return store


@sqlite_only
@pytest.mark.parametrize("name", KINDS)
def test_a_job_that_is_rescued_twice_ends_as_if_it_never_was(eager: Store, name: str) -> None:
    straight, id = solved(eager, submit(eager, name, max_iterations=9)), submit(eager, name, max_iterations=9)
    late = straight.result["iterations"] - 2
    interrupt(eager, id, 1)
    interrupt(eager, id, max(late, 2))

    job = solved(eager, id)

    assert (job.attempt, job.result["resumed_from"]) == (3, max(late, 2))
    assert job.result | {"timings": 0, "resumed_from": 0} == straight.result | {
        "timings": 0,
        "resumed_from": 0,
    }
    assert_equal(answer(eager, job), answer(eager, straight))
    assert history(eager, id) == history(eager, straight.id)
    assert stored_checkpoints(eager) == []


@sqlite_only
def test_the_iteration_that_ends_a_job_is_no_checkpoint(eager: Store) -> None:
    id, saved = submit(eager, "logistic"), []
    work(claimed(eager, SolveJob, id), lambda batch: batch.checkpoint and saved.append(batch.checkpoint[0]))
    assert 1 < max(saved) < jobs.get(eager, id).result["iterations"]


def flip_a_bit(file: Path) -> None:
    data = bytearray(file.read_bytes())
    data[data.rindex(b"NUMPY") + 130] ^= 1
    file.write_bytes(data)


def put_another_method(file: Path, **changes: object) -> None:
    saved = Checkpoint.from_bytes(file.read_bytes())
    file.write_bytes(replace(saved, stage=7, **changes).to_bytes())


def leave_no_usable_point(file: Path) -> None:
    put_another_method(file, best=None)


@sqlite_only
def test_of_another_methods_checkpoint_the_best_point_is_used(eager: Store) -> None:
    id = submit(eager, "lasso", max_iterations=6)
    interrupt(eager, id, 4)
    put_another_method(*stored_checkpoints(eager))

    job = solved(eager, id)

    iterations, objectives, _ = zip(*history(eager, id), strict=True)
    assert (job.result["resumed_from"], iterations) == (4, tuple(range(7)))
    assert objectives[5] < min(objectives[:5])


@sqlite_only
@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda file: file.write_bytes(b""), flip_a_bit, leave_no_usable_point]
)
def test_a_damaged_checkpoint_means_starting_over(eager: Store, harm: Callable[[Path], None]) -> None:
    straight, id = (submit(eager, "lasso", max_iterations=6) for _ in range(2))
    interrupt(eager, id, 4)
    (file,) = stored_checkpoints(eager)
    harm(file)

    job = solved(eager, id)

    assert (job.state, job.result.get("resumed_from")) == ("finished", None)
    assert history(eager, id) == history(eager, solved(eager, straight).id)


@sqlite_only
def test_what_another_release_stored_is_set_aside(eager: Store, monkeypatch) -> None:
    stopped, id = (submit(eager, "lasso", max_iterations=6) for _ in range(2))
    solved(eager, stopped)
    interrupt(eager, id, 4)

    monkeypatch.setattr(checkpoints, "RELEASE", "99")

    assert "resumed_from" not in solved(eager, id).result
    assert history(eager, id) == history(eager, stopped)
    assert solved(eager, continued(eager, stopped, max_iterations=1)).result["continued_from"] == "iterate"


@sqlite_only
def test_a_new_process_can_read_the_state_of_any_method(eager: Store) -> None:
    interrupt(eager, submit(eager, "lasso"), 1)
    script = "import optserve, sys; optserve.Checkpoint.from_bytes(sys.stdin.buffer.read())"
    subprocess.run(
        [sys.executable, "-c", script], input=stored_checkpoints(eager)[0].read_bytes(), check=True
    )


@sqlite_only
def test_a_job_goes_on_when_no_checkpoint_can_be_stored(eager: Store) -> None:
    eager.blobs.path("checkpoints").touch()
    assert solved(eager, submit(eager, "logistic")).result["outcome"] == "optimal"


@sqlite_only
@pytest.mark.parametrize(("answers", "losses"), [(False, 0), (True, 1)])
def test_a_failure_of_storage_is_no_crash(store: Store, monkeypatch, answers: bool, losses: int) -> None:
    id, process = submit(store, "logistic"), Mock(**{"receive.return_value": STORAGE_FAILED})
    monkeypatch.setattr(attempt, "RETRY_SECONDS", 0)
    monkeypatch.setattr(store.blobs, "size", Mock(side_effect=None if answers else GenericError("away")))

    attempt.Attempt(claimed(store, SolveJob, id), process, threading.Event()).run()

    job = jobs.get(store, id)
    assert (job.state, job.crashes, job.expiries, process.kill.called) == ("queued", 0, losses, False)


def test_a_commit_that_seemed_to_fail_can_be_repeated(eager: Store) -> None:
    id = submit(eager, "lasso", max_iterations=4)
    task = claimed(eager, SolveJob, id)

    def again(batch: Batch) -> None:
        with eager.database.write() as db:
            task.record(db, batch)

    work(task, again)

    assert [iteration for iteration, *_ in history(eager, id)] == [0, 1, 2, 3, 4]


@sqlite_only
def test_a_job_that_gets_on_outlasts_any_number_of_workers(eager: Store) -> None:
    id = submit(eager, "lasso", tolerance=0, max_iterations=leases.MAX_EXPIRIES + 3)
    for iteration in range(1, leases.MAX_EXPIRIES + 2):
        interrupt(eager, id, iteration)

    assert solved(eager, id).state == "finished"


def test_of_two_jobs_that_lose_their_workers_together_only_the_guilty_fails(store: Store) -> None:
    innocent, guilty = submit(store, "logistic"), submit(store, "logistic")
    while not jobs.get(store, guilty).ended:
        queued = [id for id in (innocent, guilty) if jobs.get(store, id).state == "queued"]
        tasks = [claimed(store, SolveJob, id) for id in queued]
        if queued == [innocent]:
            work(tasks[0])
        rescuer.rescue(store.database)

    assert (jobs.get(store, innocent).state, jobs.get(store, guilty).state) == ("finished", "failed")


def in_a_long_iteration(store: Store, monkeypatch: pytest.MonkeyPatch, id: str, order: str) -> None:
    """Give the order during iteration 4, which then lasts until the worker has heard what it needs."""
    given, heard, step = threading.Event(), threading.Event(), Driver._advance

    def advance(driver: Driver) -> None:
        if driver.now.iteration == 3:
            given.set()
            assert heard.wait(PATIENCE_SECONDS)
            raise Killed
        step(driver)

    def hear(batch: Batch) -> None:
        if batch.checkpoint or 3 in batch.iterates:
            heard.set()

    monkeypatch.setattr(Driver, "_advance", advance)
    with pytest.raises(Killed):
        work(claimed(store, SolveJob, id), hear, **{order: given.is_set})
    monkeypatch.undo()


@sqlite_only
def test_a_cancel_in_a_long_iteration_keeps_the_best_iterate_and_its_gap(store: Store, monkeypatch) -> None:
    store.settings = store.settings.model_copy(update={"max_iterate_bytes": 1})
    expected, id = solved(store, submit(store, "lasso", max_iterations=3)), submit(store, "lasso")
    in_a_long_iteration(store, monkeypatch, id, "cancelled")

    jobs.cancel(store, id)
    rescuer.rescue(store.database, overdue_only=False)

    job = jobs.get(store, id)
    assert (job.result["outcome"], job.result["best_iteration"]) == ("cancelled", 3)
    assert expected.result["gap"] <= job.result["gap"] <= 1
    assert answer(store, job)["coefficients"] == answer(store, expected)["coefficients"]
    assert solved(store, continued(store, id)).result["continued_from"] == "iterate"


@sqlite_only
def test_a_game_that_is_cut_short_has_the_gap_of_its_own_strategies(eager: Store) -> None:
    id = submit(eager, "game", tolerance=1e-9)
    interrupt(eager, id, 15)

    job = jobs.cancel(eager, id)

    found = jobs.solution(eager, job)
    width = (X @ found["column_strategy"]).max() - (found["row_strategy"] @ X).min()
    assert job.result["gap"] == pytest.approx(width / abs(X).max())


@sqlite_only
def test_a_cancelled_solve_is_not_cut_short_before_it_has_begun_or_while_it_compiles(
    store, monkeypatch
) -> None:
    task, clock = claimed(store, SolveJob, submit(store, "lasso")), SimpleNamespace(is_running=False)
    seen, given, heard, step = (
        [task.can_be_cut_short],
        threading.Event(),
        threading.Semaphore(0),
        Driver._advance,
    )

    def advance(driver: Driver) -> None:
        given.set()
        for clock.is_running in (True, False):
            while (
                task.can_be_cut_short == clock.is_running or jobs.get(store, task.lease.id).progress is None
            ):
                assert heard.acquire(timeout=PATIENCE_SECONDS)
            seen.append(task.can_be_cut_short)
        step(driver)

    monkeypatch.setattr(recording, "compile_clock", clock)
    monkeypatch.setattr(Driver, "_advance", advance)
    work(task, lambda _: heard.release(), cancelled=given.is_set)

    assert seen == [False, False, True]


@pytest.mark.parametrize(
    ("waited", "used", "is_suspended", "left"),
    [(0.2, 1.6, False, 0.4), (3, 0.1, False, 0.5), (0.7, 0.7, False, 0), (0.7, 0, True, 0)],
)
def test_grace_is_not_used_up_by_waiting_for_a_core(monkeypatch, waited, used, is_suspended, left) -> None:
    monkeypatch.setattr(grace, "time", Mock(**{"monotonic.side_effect": [9, 9 + waited]}))
    process = Mock(**{"seconds_used.side_effect": [5, 5 + used], "is_suspended.return_value": is_suspended})
    given = grace.Grace(process, 0.6)

    assert [given.left(applies=True), given.left(applies=True)] == pytest.approx([0.6, left])


@pytest.mark.parametrize(("silence", "state"), [(-60, "running"), (2, "cancelled")])
def test_a_cancel_does_not_wait_for_the_lease_of_a_silent_worker(store: Store, silence, state) -> None:
    id = submit(store, "logistic")
    claimed(store, SolveJob, id, store.settings.lease_seconds - silence)

    for _ in range(9):
        jobs.cancel(store, id)

    assert jobs.get(store, id).state == state


@sqlite_only
def test_a_pause_in_a_long_iteration_stores_the_one_before(store: Store, monkeypatch) -> None:
    store.settings = store.settings.model_copy(update={"max_iterate_bytes": 1})
    id = submit(store, "lasso", max_iterations=6)
    in_a_long_iteration(store, monkeypatch, id, "pausing")

    rescuer.rescue(store.database, overdue_only=False)

    assert solved(store, id).result["resumed_from"] == 3


@sqlite_only
def test_a_short_job_saves_nothing(store: Store) -> None:
    solved(store, submit(store, "logistic"))
    with store.database.read() as db:
        assert db.execute(select(tables.states)).all() == []
    assert not store.blobs.path("checkpoints").exists()


@pytest.mark.parametrize("size", [10**3, 10**8, 10**10])
@pytest.mark.parametrize("bytes_per_second", [5e7, 2e9])
def test_saving_takes_a_few_percent_whatever_the_size(
    monkeypatch, size: int, bytes_per_second: float
) -> None:
    spent = [0.0]
    monkeypatch.setattr(records, "size", lambda _: size)
    monkeypatch.setattr(
        checkpoints, "write", lambda *_: spent.append(spent[-1] + 0.005 + size / bytes_per_second)
    )
    monkeypatch.setattr(saving, "time", SimpleNamespace(perf_counter=lambda: spent[-1]))
    saver = saving.Saver(None, Saving("", 1.0))

    for second in range(1, 10_000):
        saver.take(
            SimpleNamespace(is_last=False, checkpoint=SimpleNamespace(iteration=second, seconds=second))
        )
        assert spent[-1] <= 0.035 * second

    assert len(spent) > 1


@sqlite_only
@pytest.mark.parametrize("name", KINDS)
def test_continuing_makes_the_iterates_of_one_long_run(store: Store, name: str) -> None:
    straight = solved(store, submit(store, name, max_iterations=4))
    first = solved(store, submit(store, name, max_iterations=1))
    second = solved(store, continued(store, first.id, max_iterations=1))
    id = continued(store, second.id, max_iterations=2)
    jobs.remove(store, second.id)

    job = solved(store, id)

    assert (job.parent_id, job.result["continued_from"]) == (second.id, "state")
    assert_equal(answer(store, job), answer(store, straight))
    expected = [
        second.result["objective"],
        *(objective for _, objective, _ in history(store, straight.id)[3:]),
    ]
    assert [entry[:2] for entry in history(store, id)] == list(enumerate(expected))
    passes = [each.result["counters"]["passes"] for each in (first, second, job)]
    assert sum(passes) == pytest.approx(straight.result["counters"]["passes"])


def test_a_continued_job_can_be_rescued(eager: Store) -> None:
    straight = solved(eager, submit(eager, "stochastic", max_iterations=7))
    id = continued(eager, solved(eager, submit(eager, "stochastic", max_iterations=3)).id, max_iterations=4)
    interrupt(eager, id, 2)

    job = solved(eager, id)

    assert (job.result["resumed_from"], job.result["continued_from"], len(history(eager, id))) == (
        2,
        "state",
        5,
    )
    assert_equal(answer(eager, job), answer(eager, straight))


@sqlite_only
@pytest.mark.parametrize("name", ["logistic", "ball", "game"])
def test_an_optimal_job_goes_on_from_its_solution_to_a_smaller_tolerance(store: Store, name: str) -> None:
    rough = solved(store, submit(store, name, tolerance=0.05))
    with pytest.raises(Conflict, match=r"stop\.tolerance below 0\.05"):
        continued(store, rough.id, max_seconds=5)

    job = solved(store, continued(store, rough.id, tolerance=1e-3))

    assert (job.result["outcome"], job.result["continued_from"]) == ("optimal", "iterate")
    assert job.result["gap"] <= 1e-3
    assert history(store, job.id)[0][1] <= rough.result["objective"] + 1e-9


@sqlite_only
def test_only_a_job_that_has_stopped_can_be_continued(store: Store) -> None:
    id = submit(store, "logistic")
    with pytest.raises(Conflict, match="still queued"):
        continued(store, id)
    jobs.cancel(store, id)
    assert solved(store, continued(store, id)).result["outcome"] == "optimal"
    with store.database.write() as db:
        db.execute(update(tables.jobs).filter_by(id=id).values(state="failed", error="why"))
    with pytest.raises(Conflict, match="failed"):
        continued(store, id)


def test_continuing_over_http(client: Client, table: Json) -> None:
    request = {
        "solver": {"method": "gd"},
        "stop": {"max_iterations": 1, "tolerance": 1e-9},
        "labels": {"a": "b"},
    }
    parent = client.submit(table, {"loss": "huber", "target": "y", "l2": 0.1}, **request)
    url, headers = f"/v1/jobs/{parent['id']}/continue", {"Idempotency-Key": parent["id"], **WAIT}

    reply, repeat = client.post(url, headers=headers), client.post(url, headers=headers)

    job = reply.json()
    assert (reply.status_code, reply.headers["Location"], repeat.json()) == (
        201,
        f"/v1/jobs/{job['id']}",
        job,
    )
    assert (job["parent"], job["labels"], job["stop"]["tolerance"]) == (parent["id"], {"a": "b"}, 1e-9)
    assert (job["result"]["outcome"], job["result"]["continued_from"]) == ("optimal", "state")
    assert client.job(parent) == parent
    assert client.post(url, json={"stop": {"max_seconds": -1}}).json()["field"] == "stop.max_seconds"
    assert "belongs in 'stop'" in client.post(url, json={"max_seconds": 1}).json()["detail"]
