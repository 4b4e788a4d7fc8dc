"""What a project holds, and the quota on it."""

import asyncio
import gzip
import socket
from collections.abc import Iterator

import numpy as np
import pytest
from sqlalchemy import delete

from optserve_store import datasets, scoping, tables, trace
from optserve_store.storage import quota, usage
from optserve_store.storage.tables import ledger, uploads
from optserve_store.store import Store
from tests.service.backing import PATIENCE_SECONDS
from tests.service.conftest import embedded_only
from tests.service.examples import FIT_B, TABLE_B, npz, submit_slow
from tests.service.holdings import chunks, count, files, held, project, upload, work
from tests.service.rows import statements
from tests.service.stack import Client, Stack

QUOTA = 100_000


def test_concurrent_uploads_never_pass_the_quota_together(store: Store) -> None:
    team = project(store, max_storage_bytes=1000)

    async def race() -> list[object]:
        told = [datasets.upload(team, chunks(100, 200), "", {}, None, 300) for _ in range(6)]
        untold = [datasets.upload(team, chunks(100, 200), "", {}, None) for _ in range(6)]
        return await asyncio.gather(*told, *untold, return_exceptions=True)

    outcomes = asyncio.run(race())

    accepted = [each for each in outcomes if isinstance(each, datasets.Dataset)]
    assert all(isinstance(each, quota.OverQuota) for each in outcomes if each not in accepted)
    assert 1 <= len(accepted) <= 3
    assert held(team) == 300 * len(accepted) == store.blobs.size("datasets")
    assert count(store, uploads) == 0


@pytest.mark.parametrize("told", [700, 0])
def test_concurrent_repeats_of_an_upload_need_room_for_one(store: Store, told: int) -> None:
    team = project(store, max_storage_bytes=1000)

    async def race() -> list[datasets.Dataset]:
        repeats = [datasets.upload(team, chunks(300, 400), "", {}, "once", told) for _ in range(4)]
        return await asyncio.gather(*repeats)

    assert len({each.id for each in asyncio.run(race())}) == 1
    assert (held(team), len(files(store))) == (700, 1)


def test_a_refusal_gives_the_figures_and_deleting_makes_room(store: Store) -> None:
    team, other = project(store, max_storage_bytes=1000), project(store, "other", max_storage_bytes=1000)
    first = upload(team, 700, "once")
    with pytest.raises(quota.OverQuota, match=r"at least 301 bytes.* holds 700 bytes.* quota is 1,000"):
        upload(team, 301)
    assert upload(team, 700, "once").id == first.id
    upload(other, 1000)
    datasets.remove(team, first.id)
    upload(team, 1000)
    assert (held(team), held(other), len(files(store))) == (1000, 1000, 2)


def test_every_kind_of_work_is_entered_once_and_leaves_with_its_row(store: Store) -> None:
    team = project(store)
    old_dataset, job = work(team, tables.datasets), work(team, tables.jobs)
    store.blobs.put(f"datasets/{old_dataset}/source/file", bytes(5))
    store.blobs.put(f"indexes/{job}/1/points.npy", bytes(7))
    with store.database.write() as db:
        trace.add_metrics(db, job, [(k, 0.0, 1.0, 1.0, {}) for k in range(3)])
        trace.add_iterates(db, job, {0: bytes(10), 2: bytes(20)})
    work(team, tables.grades)
    work(team, tables.predictions, output_bytes=11)
    work(team, tables.batches, output_bytes=13)
    row = usage.WORK_ROW_BYTES
    sizes = {"datasets": 5, "jobs": row + 37 + 3 * usage.METRIC_BYTES, "grades": row, "uploads": 0}

    for _ in range(2):
        assert usage.of(store, "team") == sizes | {"predictions": row + 11, "batches": row + 13}
    with store.database.write() as db:
        for table in usage.WORK:
            db.execute(delete(table))
    usage.settle(store)
    assert count(store, ledger) == 0


def test_the_check_reads_a_few_rows_however_many_there_are(store: Store) -> None:
    team, free = project(store, max_storage_bytes=10**9), scoping.within(store, "default")
    for _ in range(usage.LONGEST_LEDGER + 1):
        work(team, tables.grades)
    quota.admit(team)
    quota.admit(free)
    assert count(store, ledger) == 1
    with statements(store) as seen:
        quota.admit(free)
        quota.admit(team)
    checks = [each for each in seen if "FROM projects" not in each[0]]
    assert len(checks) == 2
    if store.database.is_sqlite:
        with store.database.read() as db:
            plans = [db.exec_driver_sql(f"EXPLAIN QUERY PLAN {text}", given).all() for text, given in checks]
        assert str(plans).count("_unmeasured") == len(usage.WORK)


@pytest.fixture
def member(stack: Stack, request: pytest.FixtureRequest) -> Iterator[Client]:
    """Of a project with a small quota."""
    name = f"quota-{abs(hash(request.node.name))}"
    stack.client.call("POST", "/v1/projects", json={"name": name, "max_storage_bytes": QUOTA})
    key = stack.client.call("POST", "/v1/keys", json={"project": name})
    with Client(stack.port, key["secret"]) as client:
        yield client
    assert stack.client.delete(f"/v1/projects/{name}", params={"purge": True}).status_code == 204


def zeros(rows: int) -> bytes:
    return gzip.compress(b"x,y\n" + b"0,0\n" * rows)


def test_an_accepted_job_runs_whatever_becomes_of_the_quota(stack: Stack, member: Client) -> None:
    before = stack.store().blobs.size("datasets")
    table = member.upload(TABLE_B)
    usage = member.call("GET", "/v1/usage")
    assert usage["stored_bytes"] == stack.store().blobs.size("datasets") - before > len(TABLE_B)
    assert usage["max_storage_bytes"] == QUOTA

    slow = member.running(submit_slow(member))
    queued = member.submit(table, FIT_B, wait=False)
    member.progressing(slow, past=QUOTA // 200)
    member.cancel(slow)

    assert member.job(queued, wait=True)["result"]["outcome"] == "optimal"
    for path, body in [
        ("jobs", {"problem": FIT_B}),
        ("comparisons", {"problem": FIT_B, "solvers": [{"method": "gd"}]}),
        ("grades", {"problem": FIT_B, "solution": [1]}),
        ("batches", {"problem": FIT_B, "group_by": "x"}),
        ("predictions", {"job": queued["id"]}),
    ]:
        reply = member.post(f"/v1/{path}", json={"dataset": table["id"], **body})
        assert (reply.status_code, "quota is 100,000" in reply.text) == (409, True)
    member.delete(f"/v1/jobs/{slow['id']}")
    assert member.submit(table, FIT_B)["state"] == "finished"


@embedded_only
def test_parsed_arrays_count_and_a_file_that_outgrows_the_quota_fails(stack: Stack, member: Client) -> None:
    assert "whole storage quota of 100,000" in member.upload(zeros(10**6))["error"]
    assert member.upload(zeros(4000))["state"] == "ready"
    second = member.upload(zeros(4000))
    assert "the parsed dataset needs at least 6" in second["error"]
    assert 64_000 < member.call("GET", "/v1/usage")["by_kind"]["datasets"] < QUOTA


@embedded_only
def test_a_dataset_that_a_job_waits_for_is_kept_past_the_quota(stack: Stack, member: Client) -> None:
    assert member.upload(zeros(4000))["state"] == "ready"
    blocker = stack.client.running(submit_slow(stack.client))
    ones = member.upload(gzip.compress(npz(X=np.ones((4000, 1)), y=np.ones(4000))), wait=False)
    job = member.submit(ones, {"loss": "squared"}, wait=False)
    stack.client.cancel(blocker)
    assert member.job(job, wait=True)["state"] == "finished"
    assert member.call("GET", "/v1/usage")["by_kind"]["datasets"] > QUOTA


@embedded_only
@pytest.mark.parametrize("kind", ["text/csv", "multipart/form-data; boundary=b"])
def test_an_upload_is_refused_before_it_is_sent(stack: Stack, member: Client, kind: str) -> None:
    headers = [
        "POST /v1/datasets HTTP/1.1",
        "Host: 127.0.0.1",
        f"Authorization: {member.headers['authorization']}",
        f"Content-Type: {kind}",
        f"Content-Length: {2 * QUOTA}",
        "Expect: 100-continue",
    ]
    with socket.create_connection(("127.0.0.1", stack.port), PATIENCE_SECONDS) as connection:
        connection.sendall("\r\n".join([*headers, "", ""]).encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 409")
