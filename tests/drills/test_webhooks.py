"""Webhooks, sent to a receiver of the test's own."""

import asyncio
import base64
import json
import queue
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from httpx import URL
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from sqlalchemy import update
from standardwebhooks import Webhook

from optserve_api.webhooks import sending
from optserve_store import jobs, tables, webhooks
from optserve_store.database import Now
from optserve_store.settings import Settings
from optserve_store.store import Store
from optserve_store.webhooks import WebhookSpec
from tests.service.backing import PATIENCE_SECONDS, eventually
from tests.service.conftest import embedded_only
from tests.service.examples import FIT_B, submit_slow
from tests.service.rows import enqueue
from tests.service.stack import Client, Json, Stack

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
TOKEN = "a-token-in-the-path"


class Receiver(ThreadingHTTPServer):
    """Answers with each of `statuses` in turn, and then with 204. Every answer points elsewhere."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.webhook = {"url": f"http://{self.host}/{TOKEN}", "secret": SECRET}
        self.statuses: list[int] = []
        self.heard: queue.Queue[tuple[str, dict[str, str], bytes]] = queue.Queue()

    def message(self) -> tuple[str, Json]:
        """The id and the content of the next one, whose signature must hold."""
        path, headers, body = self.heard.get(timeout=PATIENCE_SECONDS)
        assert path == f"/{TOKEN}"
        return headers["webhook-id"], Webhook(SECRET).verify(body, headers)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.server.heard.put(
            (self.path, dict(self.headers), self.rfile.read(int(self.headers["Content-Length"])))
        )
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 204)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@pytest.fixture
def receiver() -> Iterator[Receiver]:
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
        yield receiver
        receiver.shutdown()


def test_a_webhook_is_signed_and_repeated_until_it_is_taken(
    stack: Stack, table: Json, receiver: Receiver
) -> None:
    receiver.statuses = [307]
    client = stack.client
    job = client.submit(table, FIT_B, webhook=receiver.webhook)

    (id, message), again = receiver.message(), receiver.message()
    account = eventually(
        lambda: (now := client.call("GET", f"/v1/webhooks/{id}"))["state"] != "pending" and now
    )

    assert message == {"type": "job.finished", "timestamp": job["ended_at"], "data": job}
    assert again == (id, message)
    assert (account["state"], account["attempts"], account["subject"]) == ("delivered", 2, job["id"])
    assert client.call("GET", "/v1/webhooks", params={"subject": job["id"]})["items"] == [account]
    shown = json.dumps([job, account]) + stack.log()
    assert "answered 307" in shown
    assert SECRET[6:] not in shown
    assert TOKEN not in shown
    client.delete(f"/v1/jobs/{job['id']}")
    assert client.get(f"/v1/webhooks/{id}").status_code == 404


def test_comparisons_and_batches_send_word_though_nobody_reads_them(
    client: Client, table: Json, receiver: Receiver
) -> None:
    fit = {"dataset": table["id"], "problem": FIT_B}
    # Of jobs that exist and with no reference solve, a comparison has no worker to end it.
    groups, slow = client.upload("g,x,y\na,1,2\na,2,3\n")["id"], submit_slow(client)
    made = {
        client.call("POST", f"/v1/{route}", json=own | {"webhook": receiver.webhook})["id"]: (route, kind)
        for route, kind, own in [
            ("comparisons", "comparison.finished", fit | {"solvers": ["auto"]}),
            ("comparisons", "comparison.finished", {"jobs": [slow["id"]], "reference_solve": False}),
            ("batches", "batch.cancelled", fit | {"dataset": groups, "group_by": "g"}),
        ]
    }
    client.call("POST", f"/v1/batches/{list(made)[-1]}/cancel")
    client.cancel(slow)

    for _ in range(len(made)):
        message = receiver.message()[1]
        route, kind = made.pop(id := message["data"]["id"])
        assert (message["type"], message["data"]) == (kind, client.call("GET", f"/v1/{route}/{id}"))


@embedded_only
@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"url": "https://hooks.invalid/"}, "webhook.url", "OPTSERVE_WEBHOOK_HOSTS"),
        ({"url": "file:///hook"}, "webhook.url", "https://host/path"),
        ({"secret": "whsec_c2hvcnQ="}, "webhook.secret", "24 to 64 bytes"),
    ],
)
def test_a_bad_webhook_is_refused_by_name(
    client: Client, table: Json, receiver: Receiver, change, field, words
) -> None:
    webhook = receiver.webhook | change

    refusal = client.post("/v1/jobs", json={"dataset": table["id"], "problem": FIT_B, "webhook": webhook})

    assert (refusal.status_code, refusal.json()["field"]) == (422, field)
    assert words in refusal.text
    assert webhook["secret"] not in refusal.text


def test_no_host_is_allowed_by_default(receiver: Receiver) -> None:
    assert webhooks.refusal(Settings.model_construct(), receiver.host)


@given(
    st.lists(st.sampled_from([*"/\\@:#?.% \t[]", "a.invalid", "b.invalid", "A", "80", "8080"]), max_size=7)
)
def test_a_url_that_passes_leads_to_an_allowed_host(parts: list[str]) -> None:
    try:
        spec = WebhookSpec(url="http://" + "".join(parts), secret=SECRET)
    except ValidationError:
        return
    if not webhooks.refusal(Settings(webhook_hosts="a.invalid,b.invalid:8080"), spec.host):
        url = URL(spec.url)
        assert url.host == "a.invalid" or (url.host, url.port) == ("b.invalid", 8080)


def send_until_settled(store: Store, hosts: str) -> webhooks.Webhook:
    """Run a sender, as a new API process would, until the only webhook is no longer pending."""

    def settled() -> webhooks.Webhook | None:
        (webhook,) = webhooks.page(store.database, 9, None, None).items
        return None if webhook.state == "pending" else webhook

    async def run() -> webhooks.Webhook:
        sender = asyncio.create_task(sending.send_forever(store))
        webhook = await asyncio.to_thread(eventually, settled)
        sender.cancel()
        return webhook

    store.settings = store.settings.model_copy(update={"webhook_hosts": hosts})
    return asyncio.run(run())


def test_a_webhook_outlives_a_sender_that_dies(store: Store, receiver: Receiver) -> None:
    id = enqueue(store, webhook=receiver.webhook)
    assert webhooks.claim(store.database, [tables.jobs], 9, 60) == []
    jobs.cancel(store, id)
    (lost,) = webhooks.claim(store.database, [tables.jobs], 9, 60)
    assert webhooks.claim(store.database, [tables.jobs], 9, 60) == []
    with store.database.write() as db:
        db.execute(update(webhooks.webhooks).values(due_at=Now()))

    sent = send_until_settled(store, "127.0.0.1")
    webhooks.report(store.database, lost, "a late word")

    assert receiver.message()[1]["type"] == "job.cancelled"
    assert (sent.state, sent.attempts, sent.url, sent.secret) == ("delivered", 2, None, None)
    assert webhooks.get(store.database, sent.id) == sent


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("statuses", "hosts", "requests", "words"),
    [
        ([500] * 9, "127.0.0.1", 3, "answered 500"),
        ([410], "127.0.0.1", 1, "410"),
        ([], "other.invalid", 0, "HOSTS"),
    ],
)
def test_sending_is_given_up(
    store: Store, receiver: Receiver, monkeypatch, statuses, hosts, requests, words
) -> None:
    monkeypatch.setattr(webhooks, "PAUSES", (0, 0))
    monkeypatch.setattr(sending, "LOOK_SECONDS", 0.01)
    receiver.statuses = statuses
    jobs.cancel(store, enqueue(store, webhook=receiver.webhook))

    failed = send_until_settled(store, hosts)

    assert (failed.state, failed.secret, receiver.heard.qsize()) == ("failed", None, requests)
    assert words in failed.error
