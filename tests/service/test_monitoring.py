"""What an operator watches: metrics, readiness and the log."""

import asyncio
import errno
import json
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from optserve_api.monitoring import health
from optserve_store import keys
from optserve_store.store import Store
from tests.service.backing import eventually
from tests.service.examples import FIT_B
from tests.service.stack import Client, Json, Stack


def scrape(client: Client) -> Counter[tuple[str, ...]]:
    """Each sample, by its name and the values of its labels in the order of their names."""
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    samples = [sample for family in families for sample in family.samples]
    return Counter({(s.name, *(value for _, value in sorted(s.labels.items()))): s.value for s in samples})


def events(stack: Stack, **fields: object) -> list[Json]:
    """The log's whole lines, every one of which must be JSON, that have these fields."""
    lines = map(json.loads, stack.log().split("\n")[:-1])
    return [line for line in lines if fields.items() <= line.items()]


def test_metrics_count_what_every_process_did(stack: Stack, table: Json) -> None:
    client = stack.client
    eventually(lambda: scrape(client)["optserve_workers", "cpu"])
    before = scrape(client)

    job = client.submit(table, FIT_B)
    client.job(job)
    client.get("/v1/jobs/nothing-of-the-sort")
    client.request("BREW", "/nothing-of-the-sort")

    ended = ("optserve_ended_total", "jobs", "optimal", "finished")
    news = eventually(lambda: (news := scrape(client) - before)[ended] and news)
    assert news["optserve_job_seconds_count", "solve"] >= 1
    assert news["optserve_requests_total", "GET /v1/jobs/{id}", "404"] == 1
    assert news["optserve_request_seconds_bucket", "+Inf", "GET /v1/jobs/{id}"] == 2
    assert news["optserve_request_seconds_count", "POST /v1/jobs"] == 0  # It waited.
    assert ("optserve_queued", "jobs", "cpu") in before
    shown = client.get("/metrics").text
    assert not any(text in shown for text in ("nothing-of-the-sort", "BREW", job["id"]))


@pytest.mark.parametrize("stack", ["deployed"], indirect=True)
def test_metrics_show_the_depth_and_the_age_of_a_queue(stack: Stack, table: Json) -> None:
    job = stack.client.submit(table, FIT_B, wait=False, pool="cluster", nodes=2)

    found = scrape(stack.client)

    stack.client.cancel(job)
    assert found["optserve_queued", "jobs", "cluster"] == 1
    assert found["optserve_queue_age_seconds", "jobs", "cluster"] > 0
    assert (scrape(stack.client) - found)["optserve_ended_total", "jobs", "", "cancelled"] >= 1


def test_metrics_are_not_for_a_projects_key(stack: Stack) -> None:
    _, key = keys.create(stack.store().database, "not the operator's")
    for presented in (None, key):
        with Client(stack.port, presented) as other:
            assert other.get("/metrics").status_code == 401


def test_a_healthy_server_is_ready(stack: Stack) -> None:
    with Client(stack.port, None) as anyone:
        assert eventually(lambda: anyone.get("/readyz").json() == {"status": "ok", "down": []})


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(("number", "is_ready"), [(errno.ENOSPC, True), (errno.EACCES, False)])
def test_a_full_disk_leaves_the_api_in_reach_of_those_who_would_delete(
    store: Store, monkeypatch: pytest.MonkeyPatch, number: int, is_ready: bool
) -> None:
    def refuse(*_: object) -> None:
        raise OSError(number, "refused")

    monkeypatch.setattr(store.blobs, "put", refuse)
    part = asyncio.run(health.Probe(store, "storage").fault())
    assert (part, part in health.VITAL) == (("space", False) if is_ready else ("storage", True))


@pytest.mark.parametrize("stack", ["deployed"], indirect=True)
def test_the_log_follows_a_job_from_its_request_to_its_end(stack: Stack, table: Json) -> None:
    request = {"dataset": table["id"], "problem": FIT_B}
    reply = stack.client.post("/v1/jobs", json=request, headers={"X-Request-ID": "from-the-proxy"})
    id = reply.json()["id"]

    (accepted,) = eventually(lambda: events(stack, request_id="from-the-proxy"))
    (ended,) = eventually(lambda: events(stack, job_id=id, state="finished"))

    assert reply.headers["x-request-id"] == "from-the-proxy"
    assert (accepted["job_id"], accepted["route"]) == (id, "POST /v1/jobs")
    assert (ended["attempt"], ended["outcome"]) == (1, "optimal")


def test_a_request_gets_an_id_of_its_own_unless_it_brings_a_plain_one(client: Client) -> None:
    ids = {client.get("/nothing", headers={"X-Request-ID": id}).headers["x-request-id"] for id in ("", "a b")}
    assert [len(id) for id in ids] == [16, 16]
