"""Three API processes on two ports, with PostgreSQL, Redis and S3: one service, watched as one."""

import json
import os
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass

import httpx
import psutil
import pytest

from tests.drills.test_webhooks import SECRET, TOKEN, Receiver, receiver  # noqa: F401 (fixture)
from tests.service.backing import PATIENCE_SECONDS, Postgres, eventually, free_port
from tests.service.bucket import serving
from tests.service.examples import FIT_B, TABLE_B, submit_slow
from tests.service.seaweed import Seaweed
from tests.service.stack import KEY, Client, Stack, is_alive, run
from tests.service.tenants import tenant
from tests.service.test_monitoring import events, scrape

METRICS_KEY = "the-key-of-prometheus"

# A library in the solver process that prints its environment.
CARELESS = """
import os, sys
if "optserve_worker.child" in sys.orig_argv:
    os.write(2, f"careless {[v for k, v in os.environ.items() if k[:4] in ('OPTS', 'AWS_')]}\\n".encode())
"""


@dataclass
class Service:
    stack: Stack
    s3: Seaweed
    pair: psutil.Popen  # `api --workers 2`.
    one: Client
    other: Client


@pytest.fixture(scope="module")
def service(tmp_path_factory: pytest.TempPathFactory, postgres: Postgres) -> Iterator[Service]:
    folder, port = tmp_path_factory.mktemp("operating"), free_port()
    (folder / "sitecustomize.py").write_text(CARELESS)
    settings = {"storage_url": "s3://lake/own", "webhook_hosts": "127.0.0.1", "metrics_key": METRICS_KEY}
    with (
        serving(tmp_path_factory.mktemp("seaweed")) as s3,
        closing(Stack(folder, postgres, **settings)) as stack,
        Client(port) as other,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        assert run("migrate", **stack.settings).returncode == 0
        pair = stack.spawn("api", "--port", port, "--workers", 2)
        stack.start_api()
        stack.start_worker()
        eventually(lambda: other.get("/readyz").json()["down"] == [], httpx.TransportError, KeyError)
        yield Service(stack, s3, pair, stack.client, other)


def test_one_process_waits_for_streams_and_cancels_the_job_of_another(service: Service) -> None:
    job = service.one.progressing(submit_slow(service.one))
    with (
        ThreadPoolExecutor() as pool,
        httpx.Client(base_url=service.one.base_url, headers=service.one.headers, trust_env=False) as plain,
        plain.stream("GET", f"/v1/jobs/{job['id']}/events", timeout=PATIENCE_SECONDS) as stream,
    ):
        waiting = pool.submit(service.one.job, job, wait=True)
        lines = stream.iter_lines()
        assert "event: metric" in lines

        cancelled = service.other.cancel(job)

        assert "event: end" in lines
        assert waiting.result() == cancelled
    assert cancelled["result"]["outcome"] == "cancelled"


def test_a_session_holds_and_ends_everywhere(service: Service) -> None:
    token = service.one.call("POST", "/session")["token"]
    as_browser = {"Authorization": f"Bearer {token}"}

    assert service.other.get("/v1/jobs", headers=as_browser).is_success
    service.one.delete("/session", headers=as_browser).raise_for_status()
    eventually(lambda: service.other.get("/v1/jobs", headers=as_browser).status_code == 401)


def test_a_projects_rate_and_a_revocation_hold_everywhere(service: Service) -> None:
    with tenant(service.stack, requests_per_minute=5) as own:
        key = own.key("read")
        fresh = {"Authorization": f"Bearer {key['secret']}", "Connection": "close"}

        def answers(rounds: int) -> list[int]:
            clients = [service.one, service.other] * rounds
            return [client.get("/v1/me", headers=fresh).status_code for client in clients]

        started, seen = time.monotonic(), answers(10)
        assert set(seen) == {200, 429}
        assert 5 <= seen.count(200) <= 5 + (time.monotonic() - started) / 12
        own.admin.delete(f"/v1/keys/{key['id']}").raise_for_status()
        assert answers(2) == [401] * 4


def test_each_webhook_is_sent_once(service: Service, receiver: Receiver) -> None:  # noqa: F811
    table, clients = service.one.upload(TABLE_B), [service.one, service.other] * 4

    ids = [client.submit(table, FIT_B, wait=False, webhook=receiver.webhook)["id"] for client in clients]

    assert sorted(receiver.message()[1]["data"]["id"] for _ in ids) == sorted(ids)

    def attempts() -> list[int]:
        listed = service.other.call("GET", "/v1/webhooks")["items"]
        return [each["attempts"] for each in listed if each["state"] == "delivered"]

    eventually(lambda: attempts() == [1] * len(ids))
    assert receiver.heard.empty()


def test_any_process_reports_the_requests_of_all(service: Service) -> None:
    def answerers() -> list[int]:
        for client in (service.one, service.other):  # A new connection may reach another process.
            client.get("/v1/kinds", headers={"Connection": "close"})
        sent.extend([1, 1])
        return [line["process"] for line in events(service.stack, route="GET /v1/kinds")]

    sent: list[int] = []
    eventually(lambda: len(set(answerers())) == 3)

    for client in (service.one, service.other):
        with Client(client.base_url.port, METRICS_KEY) as prometheus:
            sample = ("optserve_requests_total", "GET /v1/kinds", "200")
            eventually(lambda: scrape(prometheus)[sample] == len(sent))  # noqa: B023
            assert prometheus.get("/v1/jobs").status_code == 401


@contextmanager
def frozen(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_readiness_names_the_part_that_is_down(service: Service) -> None:
    stack, client = service.stack, service.one

    def says(code: int, **fields: object) -> bool:
        reply = client.get("/readyz")
        return reply.status_code == code and fields.items() <= reply.json().items()

    stack.redis.stop()
    eventually(lambda: says(200, status="degraded", down=["broker"]))
    stack.redis.start()
    with frozen(service.s3.process.pid):
        eventually(lambda: says(503, detail="down: storage; the log has the cause"))
        assert client.get("/healthz").is_success
    stack.postgres.stop()
    try:
        eventually(lambda: says(503, detail="down: database; the log has the cause"))
    finally:
        stack.postgres.start()
    eventually(lambda: says(200, status="ok"))


def test_no_secret_is_in_the_log_a_reply_or_a_command_line(service: Service) -> None:
    stack, client = service.stack, service.one
    made = client.call("POST", "/v1/keys", json={})["secret"]
    token = client.call("POST", "/session")["token"]
    known = [
        KEY,
        METRICS_KEY,
        made,
        token,
        SECRET,
        stack.redis.password,
        stack.postgres.password,
        service.s3.password,
    ]

    replies = [
        reply.text + json.dumps(dict(reply.headers))
        for secret in known
        for reply in (
            client.get(f"/v1/jobs/{secret}", headers={"X-Request-ID": secret}),
            client.get("/v1/jobs", params={secret: secret}),
            client.get(f"/{secret}"),
        )
    ]

    family = [
        each for parent in (stack.api, stack.worker, service.pair) for each in (parent, *parent.children())
    ]
    shown = "\n".join([*replies, *(" ".join(each.cmdline()) for each in family), stack.log()])
    assert any("careless" in line["message"] for line in events(stack))
    assert [secret for secret in [*known, TOKEN] if secret in shown] == []


def test_the_processes_of_one_port_end_together(service: Service) -> None:
    children = service.pair.children()
    answerers = {line["process"] for line in events(service.stack, route="GET /v1/kinds")}

    next(child for child in children if child.pid in answerers).kill()

    assert service.pair.wait(PATIENCE_SECONDS) == 1
    eventually(lambda: not any(map(is_alive, children)))
