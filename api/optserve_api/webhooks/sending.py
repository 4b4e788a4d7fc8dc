"""Sends the webhooks that are due, signed as Standard Webhooks. Every API process takes part."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import httpx
import standardwebhooks
from sqlalchemy import Table
from sqlalchemy.exc import OperationalError

from optserve_api.batches.schemas import BatchReply
from optserve_api.comparisons.schemas import ComparisonReply
from optserve_api.jobs.schemas import JobReply
from optserve_store import batches, jobs, tables, webhooks
from optserve_store.comparisons import findings, lifecycle
from optserve_store.comparisons.tables import comparisons
from optserve_store.database import to_json
from optserve_store.errors import NotFound
from optserve_store.store import Store
from optserve_store.webhooks import Webhook

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5
ANSWER_SECONDS = 15.0
MOST_AT_ONCE = 32
GONE = 410

# By the prefix of their ids: what they are called in a message's type, their table, and their reply.
SUBJECTS: dict[str, tuple[str, Table, Callable[[Store, str], Any]]] = {
    "job": ("job", tables.jobs, lambda store, id: JobReply.of(jobs.get(store, id))),
    "batch": ("batch", tables.batches, lambda store, id: BatchReply.of(batches.get(store, id))),
    "cmp": ("comparison", comparisons, lambda store, id: ComparisonReply.whole(findings.report(store, id))),
}


async def send_forever(store: Store) -> None:
    if not store.settings.webhook_hosts:
        return
    subjects = [table for _, table, _ in SUBJECTS.values()]
    sending: set[asyncio.Task[None]] = set()
    async with (
        httpx.AsyncClient(timeout=None, follow_redirects=False) as client,
        asyncio.TaskGroup() as group,
    ):
        while True:
            room, due = MOST_AT_ONCE - len(sending), []
            try:
                await asyncio.to_thread(lifecycle.sweep, store)
                due = await asyncio.to_thread(
                    webhooks.claim, store.database, subjects, room, 2 * ANSWER_SECONDS
                )
            except Exception as error:
                _log(error)
            for webhook in due:
                sending.add(task := group.create_task(_attempt(store, client, webhook)))
                task.add_done_callback(sending.discard)
            if sending and len(due) == room:  # More may be due.
                await asyncio.wait(sending, return_when=asyncio.FIRST_COMPLETED)
            else:
                await asyncio.sleep(LOOK_SECONDS)


async def _attempt(store: Store, client: httpx.AsyncClient, webhook: Webhook) -> None:
    try:
        error, final = await _post(store, client, webhook)
        if error:
            log.warning("%s, attempt %d: %s", webhook.id, webhook.attempts, error)
        await asyncio.to_thread(webhooks.report, store.database, webhook, error, final=final)
    except Exception as error:
        _log(error)


async def _post(store: Store, client: httpx.AsyncClient, webhook: Webhook) -> tuple[str | None, bool]:
    """What went wrong, if anything, and whether it is of no use to try again."""
    assert webhook.url is not None
    assert webhook.secret is not None
    # The operator may have changed the list since the request was accepted.
    if refusal := webhooks.refusal(store.settings, webhook.host):
        return refusal, True
    if (body := await asyncio.to_thread(_message, store, webhook.subject)) is None:
        return f"{webhook.subject} was deleted", True
    now = datetime.now(UTC)
    headers = {
        "Content-Type": "application/json",
        "webhook-id": webhook.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": standardwebhooks.Webhook(webhook.secret).sign(webhook.id, now, body),
    }
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            # Sent past the client's jar of cookies, and as a stream, so that the answer's body is never read.
            reply = await client.send(
                httpx.Request("POST", webhook.url, headers=headers, content=body), stream=True
            )
            await reply.aclose()
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, UnicodeError) as error:
        # Only its kind: its text may quote the URL.
        return f"no answer from {webhook.host} ({type(error).__name__})", False
    if reply.is_success:
        return None, True
    return f"{webhook.host} answered {reply.status_code}", reply.status_code == GONE


def _message(store: Store, id: str) -> str | None:
    title, _, read = SUBJECTS[id.partition("_")[0]]
    with suppress(NotFound):
        data = read(store, id).model_dump(mode="json")
        return to_json({"type": f"{title}.{data['state']}", "timestamp": data["ended_at"], "data": data})
    return None


def _log(error: Exception) -> None:
    """Whatever was claimed falls due again."""
    if isinstance(error, OperationalError):
        log.warning("The database is away (%s)", error.orig)
    else:
        log.error("Unexpected error in sending webhooks", exc_info=error)
