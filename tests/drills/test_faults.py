"""Processes die, freeze and restart. Every accepted job still ends, once."""

import os
import re
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from optserve_store import room
from optserve_store.broker import queue_name
from optserve_store.leases import MAX_CRASHES
from optserve_store.tables import jobs
from tests.service.backing import PATIENCE_SECONDS, eventually
from tests.service.examples import (
    FIT_B,
    SLOW_FIT,
    SLOWLY,
    TABLE_B,
    assert_one_trace,
    checkpointed,
    npz,
    slow_table,
    submit_slow,
)
from tests.service.stack import Client, Json, Stack, is_alive

deployed_only = pytest.mark.parametrize("victim", ["deployed"], indirect=True)
embedded_only = pytest.mark.parametrize("victim", ["embedded"], indirect=True)

WITHOUT_DATABASE = r"/v1/(methods|losses|kinds|me)|/metrics"
NO_ROOM = """
    CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
    CREATE TRIGGER no_room BEFORE INSERT ON jobs EXECUTE FUNCTION no_room();
    CREATE TRIGGER no_room BEFORE INSERT ON metrics EXECUTE FUNCTION no_room()
"""


def logged(stack: Stack, job: Json, pattern: str) -> None:
    eventually(lambda: re.search(f"{job['id']}.*({pattern})", stack.log()))


def cancel_and_check(client: Client, job: Json, attempt: int) -> Json:
    stale = client.running(job, attempt)["progress"] or {}
    client.progressing(job, past=stale.get("iteration", 0))
    job = client.cancel(job)
    assert (job["state"], job["attempt"]) == ("cancelled", attempt)
    assert_one_trace(client, job)
    return job


def test_a_killed_worker_takes_its_child_along_and_loses_no_work(victim: Stack) -> None:
    client = victim.client
    table = client.upload(TABLE_B)
    running = client.progressing(submit_slow(client))
    queued, unparsed = client.submit(table, FIT_B, wait=False), client.upload(TABLE_B, wait=False)
    child, saved = victim.solver(), checkpointed(victim.store().database, running)

    victim.worker.kill()
    eventually(lambda: not is_alive(child))
    victim.start_worker()

    assert cancel_and_check(client, running, attempt=2)["result"]["resumed_from"] >= saved
    assert client.job(queued, wait=True)["result"]["outcome"] == "optimal"
    assert client.call("GET", f"/v1/datasets/{unparsed['id']}", wait=True)["state"] == "ready"


@deployed_only
def test_a_batch_starts_again_when_its_worker_is_killed(victim: Stack) -> None:
    client = victim.client
    request = {"dataset": client.upload(slow_table())["id"], "group_by": "g", "problem": SLOW_FIT}
    slow = SLOWLY | {"stop": {"max_seconds": 3}}
    url = "/v1/batches/" + client.call("POST", "/v1/batches", json=request | slow)["id"]
    eventually(lambda: client.call("GET", url)["progress"])

    victim.worker.kill()
    victim.start_worker()

    ended = client.call("GET", url, wait=True)
    assert (ended["state"], ended["attempt"], ended["result"]["groups"]) == ("finished", 2, 2)
    assert client.get(f"{url}/output").content.startswith(b"PAR1")


def test_a_stopped_worker_checkpoints_its_job_and_hands_it_back_without_blame(victim: Stack) -> None:
    job, child = victim.client.progressing(submit_slow(victim.client)), victim.solver()

    reached = victim.client.progressing(job)["progress"]["iteration"]
    for process in (victim.worker, child):  # As a service manager does.
        process.terminate()

    assert victim.worker.wait(PATIENCE_SECONDS) == 0
    assert not is_alive(child)
    with victim.store().database.read() as db:
        query = "SELECT state, attempt, crashes, expiries FROM jobs ORDER BY id DESC LIMIT 1"
        assert tuple(db.exec_driver_sql(query).one()) == ("queued", 2, 0, 0)
    victim.start_worker()
    assert cancel_and_check(victim.client, job, attempt=2)["result"]["resumed_from"] >= reached


@embedded_only
def test_a_job_that_keeps_killing_its_solver_fails_with_the_cause(victim: Stack) -> None:
    client = victim.client
    job = submit_slow(client)

    for attempt in range(1, MAX_CRASHES + 1):
        client.running(job, attempt)
        assert Path(f"/proc/{victim.solver().pid}/oom_score_adj").read_text() == "1000\n"
        victim.solver().kill()

    job = client.job(job, wait=True)
    assert (job["state"], job["attempt"]) == ("failed", MAX_CRASHES)
    assert re.search(r"signal 9 .* out of memory; its memory peaked at [\d,]+ MiB", job["error"])
    assert client.submit(client.upload(TABLE_B), FIT_B)["attempt"] == 1


@embedded_only
def test_parsing_is_retried_after_a_crash(victim: Stack) -> None:
    child = victim.solver()
    child.suspend()
    dataset = victim.client.upload(TABLE_B, wait=False)
    with victim.store().database.read() as db:
        eventually(lambda: db.exec_driver_sql("SELECT id FROM datasets WHERE state = 'running'").first())

    child.kill()

    assert victim.client.submit(dataset, FIT_B)["state"] == "finished"
    folders = {path.name for path in (victim.blobs / "datasets" / dataset["id"]).iterdir()}
    assert folders == {"source", "arrays-2"}


def test_a_solver_that_ignores_a_cancel_is_killed_and_its_best_iterate_kept(victim: Stack) -> None:
    client = victim.client
    job, child = client.progressing(submit_slow(client)), victim.solver()
    child.suspend()

    job = client.cancel(job)

    result, best = job["result"], client.job(job, "/solution")["iteration"]
    assert (job["state"], result["outcome"]) == ("cancelled", "cancelled")
    eventually(lambda: not is_alive(child))
    assert best == result["best_iteration"] > 0
    assert result["method"] == job["progress"]["method"] == "fista"
    (metric,) = client.job(job, "/metrics", after=best - 1, limit=1)["items"]
    assert (result["objective"], result["gap"]) == (metric["objective"], metric["gap"])
    assert client.call("GET", "/v1/jobs?limit=1")["items"] == [job]
    assert_one_trace(client, job)


@deployed_only
def test_a_frozen_solver_is_replaced(victim: Stack) -> None:
    job = victim.client.progressing(submit_slow(victim.client))

    victim.solver().suspend()

    cancel_and_check(victim.client, job, attempt=2)
    assert "the solver process froze" in victim.log()


@deployed_only
def test_a_live_job_outlasts_its_lease_and_spare_messages(victim: Stack) -> None:
    client = victim.client
    job = client.running(submit_slow(client, max_seconds=victim.settings["lease_seconds"] + 0.5))
    for _ in range(3):
        victim.store().broker.wake("cpu")

    job = client.job(job, wait=True)

    assert (job["attempt"], job["result"]["outcome"]) == (1, "time_limit")
    assert_one_trace(client, job)


@deployed_only
def test_a_frozen_worker_that_comes_back_changes_nothing(victim: Stack) -> None:
    client, frozen = victim.client, victim.worker
    job = client.progressing(submit_slow(client))
    frozen.suspend()
    victim.start_worker()
    job = cancel_and_check(client, job, attempt=2)

    frozen.resume()

    # If it froze in a transaction, the other worker has ended its connection.
    logged(victim, job, "so dropped|left to the rescuer")
    assert client.job(job) == job
    assert_one_trace(client, job)
    frozen.terminate()
    frozen.wait(PATIENCE_SECONDS)


@deployed_only
def test_a_writer_that_freezes_in_a_transaction_does_not_lock_a_job_for_good(victim: Stack) -> None:
    client = victim.client
    table, blocker = client.upload(TABLE_B), client.running(submit_slow(client))
    job = client.submit(table, FIT_B, wait=False)

    def freeze_holding_the_job() -> None:
        with victim.store().database.write() as db:
            db.execute(select(jobs).where(jobs.c.id == job["id"]).with_for_update())
            client.cancel(blocker)
            assert client.job(job, wait=True)["state"] == "finished"

    with pytest.raises(OperationalError):
        freeze_holding_the_job()


@deployed_only
def test_with_no_worker_up_cancels_hold_and_lost_messages_do_not_matter(victim: Stack) -> None:
    client = victim.client
    table = client.upload(TABLE_B)
    victim.worker.send_signal(signal.SIGINT)
    victim.worker.wait(PATIENCE_SECONDS)
    cancelled = client.cancel(client.submit(table, FIT_B, wait=False))
    kept = client.submit(table, FIT_B, wait=False)
    assert victim.redis.client.delete(queue_name("cpu"))

    victim.start_worker()

    assert client.job(kept, wait=True)["state"] == "finished"
    assert client.job(cancelled) == cancelled
    assert (cancelled["state"], cancelled["started_at"]) == ("cancelled", None)


@deployed_only
def test_jobs_run_while_redis_is_frozen_or_down_and_it_is_used_again_afterwards(victim: Stack) -> None:
    client, redis = victim.client, victim.redis
    table = client.upload(TABLE_B)

    redis.process.send_signal(signal.SIGSTOP)
    assert client.submit(table, FIT_B)["state"] == "finished"
    redis.stop()
    assert client.submit(table, FIT_B)["state"] == "finished"
    assert client.get("/healthz").is_success
    redis.start()

    eventually(lambda: any(each["cmd"] == "brpop" for each in redis.client.client_list()))
    assert client.submit(table, FIT_B)["state"] == "finished"
    assert "cmdstat_lpush" in redis.client.info("commandstats")


@deployed_only
def test_a_database_outage_is_a_503_and_then_forgotten(victim: Stack) -> None:
    client = victim.client
    job = client.progressing(submit_slow(client))

    victim.postgres.stop()
    try:
        replies = [client.get("/healthz"), client.get("/v1/jobs")]
    finally:
        victim.postgres.start()

    assert all(reply.status_code == 503 and "Retry-After" in reply.headers for reply in replies)
    client.going_on(job)
    assert client.cancel(job)["state"] == "cancelled"


@deployed_only
def test_a_frozen_database_is_a_503_on_every_route_and_then_forgotten(victim: Stack) -> None:
    client = victim.client
    job = client.progressing(submit_slow(client))
    paths = client.call("GET", "/openapi.json")["paths"]
    reads = [re.sub(r"{\w+}", "0", path.replace("{id}", job["id"])) for path in paths if "get" in paths[path]]
    requests = [("GET", path, None) for path in reads if not re.match(WITHOUT_DATABASE, path)]
    requests += [("POST", f"/v1/jobs/{job['id']}/continue", None), ("POST", "/v1/datasets", TABLE_B)]
    server = psutil.Process(victim.postgres.process.pid)

    server.suspend()
    frozen = [server, *server.children()]
    try:
        for process in frozen:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        with ThreadPoolExecutor(60) as pool:
            replies = list(pool.map(lambda each: client.request(*each[:2], content=each[2]), 3 * requests))
    finally:
        for process in filter(is_alive, frozen):
            process.resume()

    assert {reply.url.path: reply.status_code for reply in replies if reply.status_code != 503} == {}
    assert all("Retry-After" in reply.headers for reply in replies)
    assert max(reply.elapsed.total_seconds() for reply in replies) < 15  # 4, on an idle machine.
    eventually(lambda: client.get("/healthz").is_success)
    client.going_on(job)
    assert client.cancel(job)["state"] == "cancelled"


@deployed_only
def test_a_slow_statement_is_not_taken_for_a_frozen_database(victim: Stack) -> None:
    with victim.store().database.read() as db:
        assert db.exec_driver_sql("SELECT 1 FROM pg_sleep(2.5)").scalar() == 1


@embedded_only
def test_a_database_that_another_program_has_locked_is_a_503(victim: Stack) -> None:
    client = victim.client
    request = {"dataset": client.upload(TABLE_B)["id"], "problem": FIT_B}

    with victim.store().database.write(), ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: client.post("/v1/jobs", json=request), range(8)))

    assert all(reply.status_code == 503 and reply.elapsed.total_seconds() < 15 for reply in replies)
    assert eventually(lambda: client.post("/v1/jobs", json=request).is_success)


@contextmanager
def limited(process: psutil.Process, resource: int, size: int) -> Iterator[None]:
    before = process.rlimit(resource)
    process.rlimit(resource, (size, before[1]))
    try:
        yield
    finally:
        process.rlimit(resource, before)


def files_of_at_most(size: int, process: psutil.Process) -> AbstractContextManager[None]:
    return limited(process, psutil.RLIMIT_FSIZE, size)


@deployed_only
def test_a_job_that_runs_out_of_memory_fails_with_the_cause_and_harms_no_other(victim: Stack) -> None:
    client, child = victim.client, victim.solver()
    table = client.upload(TABLE_B)
    wide = client.upload("".join(f"{k % 2} {k}:1 {k + 1}:1\n" for k in range(1, 15_000)))
    size = max(child.memory_info().vms, victim.worker.memory_info().vms) + 2**29
    child.rlimit(psutil.RLIMIT_AS, (size, size))

    with limited(victim.worker, psutil.RLIMIT_AS, size):  # The next solver processes inherit it.
        job = client.submit(wide, {"loss": "logistic", "l2": 1e-3}, solver={"method": "newton"}, wait=False)
        other = client.submit(table, FIT_B, wait=False)
        job = eventually(lambda: (now := client.job(job, wait=True))["ended_at"] and now)
        other = client.job(other, wait=True)

    assert (job["state"], job["attempt"]) == ("failed", MAX_CRASHES)
    assert "ran out of memory" in job["error"]
    assert (other["state"], other["attempt"]) == ("finished", 1)
    victim.solver().rlimit(psutil.RLIMIT_AS, victim.worker.rlimit(psutil.RLIMIT_AS))


@deployed_only
def test_an_upload_with_no_room_is_a_507_and_leaves_nothing(victim: Stack) -> None:
    client, content = victim.client, npz(X=np.ones((2000, 200)))
    before = set(victim.blobs.rglob("*"))

    with files_of_at_most(2**20, victim.api):
        replies = [
            client.post("/v1/datasets", **how) for how in ({"content": content}, {"files": {"file": content}})
        ]

    assert [(reply.status_code, reply.json()["detail"]) for reply in replies] == 2 * [(507, room.FULL)]
    assert [path for path in set(victim.blobs.rglob("*")) - before if path.is_file()] == []
    with files_of_at_most(2**18, victim.solver()):
        assert client.upload(content)["error"] == room.FULL
    assert client.upload(content)["state"] == "ready"


@contextmanager
def full_database(stack: Stack) -> Iterator[None]:
    if not stack.postgres:
        with files_of_at_most(stack.folder.joinpath("log").stat().st_size + 4096, stack.api):
            yield
        return
    with stack.store().database.read() as db:
        db.exec_driver_sql(NO_ROOM)
        try:
            yield
        finally:
            db.exec_driver_sql("DROP FUNCTION no_room CASCADE")


def test_a_full_database_is_a_507_and_a_running_job_waits_for_room(victim: Stack) -> None:
    client = victim.client
    table, job = client.upload(TABLE_B), client.progressing(submit_slow(client))

    with full_database(victim):
        logged(victim, job, "waiting for room")
        refused = client.post("/v1/jobs", json={"dataset": table["id"], "problem": FIT_B})
        reached = client.progressing(job)["progress"]["iteration"]

    assert (refused.status_code, refused.json()["detail"]) == (507, room.FULL)
    client.progressing(job, past=reached)
    assert_one_trace(client, client.cancel(job))
    assert client.submit(table, FIT_B)["state"] == "finished"


@deployed_only
def test_a_stopping_api_answers_those_who_wait(victim: Stack) -> None:
    job = victim.client.running(submit_slow(victim.client))
    with ThreadPoolExecutor(1) as pool, Client(victim.port) as patient:
        waiting = pool.submit(patient.job, job, wait=True)
        victim.client.going_on(job)

        victim.api.terminate()

        assert waiting.result()["state"] == "running"
    assert victim.api.wait(PATIENCE_SECONDS) == 0
    victim.start_api()
    victim.client.cancel(job)


@deployed_only
def test_a_worker_stops_whichever_of_its_threads_gets_the_signal(victim: Stack) -> None:
    victim.client.upload(TABLE_B)
    worker = victim.worker
    other = min(thread.id for thread in worker.threads() if thread.id != worker.pid)

    os.kill(other, signal.SIGTERM)  # Linux prefers the thread that is named.

    assert worker.wait(PATIENCE_SECONDS) == 0
    victim.start_worker()
