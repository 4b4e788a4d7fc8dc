"""/healthz and /readyz. They need no key, so they name a part that is down but leave the cause to the log."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Literal

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, Field
from sqlalchemy import select

from optserve_api.common import Services
from optserve_store import pools, room, tables
from optserve_store.broker import celery_app
from optserve_store.database import reason
from optserve_store.store import Store

log = logging.getLogger(__name__)

router = APIRouter(tags=["health"])

ANSWER_SECONDS = 3.0
FRESH_SECONDS = 1.0

Part = Literal["database", "storage", "space", "broker", "workers"]

# Without the others, requests must still come: work can wait, and deleting is what makes space.
VITAL: tuple[Part, ...] = ("database", "storage")


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Readiness(BaseModel):
    status: Literal["ok", "degraded"]
    down: list[Part] = Field(
        description="Parts without which the server still answers. Work may start later."
    )


def _check_database(store: Store) -> None:
    with store.database.read() as db:
        db.execute(select(tables.jobs.c.id).limit(1))


def _check_storage(store: Store) -> None:
    store.blobs.put("probes/ready", b"ready")


def _check_broker(store: Store) -> None:
    options = {"socket_timeout": ANSWER_SECONDS, "socket_connect_timeout": ANSWER_SECONDS}
    with celery_app(store.broker_url) as app, app.connection_for_write(transport_options=options) as broker:
        broker.ensure_connection(max_retries=0)


def _check_workers(store: Store) -> None:
    if not any(pool.workers for pool in pools.list_all(store.database)):
        raise LookupError("none has checked in lately")


CHECKS: dict[Part, Callable[[Store], None]] = {
    "database": _check_database,
    "storage": _check_storage,
    "broker": _check_broker,
    "workers": _check_workers,
}


class Probe:
    """Checks a part at most once a second and never twice at once, however many ask and however it hangs."""

    def __init__(self, store: Store, part: Part) -> None:
        self._store, self._part = store, part
        self._answer: asyncio.Future[Part | None] | None = None
        self._asked_at = 0.0

    async def fault(self) -> Part | None:
        if self._answer is None or (
            self._answer.done() and time.monotonic() > self._asked_at + FRESH_SECONDS
        ):
            answer: Future[Part | None] = Future()
            self._answer, self._asked_at = asyncio.wrap_future(answer), time.monotonic()
            # A daemon: S3's client goes on trying for minutes, which must not keep the process from ending.
            threading.Thread(target=lambda: answer.set_result(self._check()), daemon=True).start()
        done, _ = await asyncio.wait([self._answer], timeout=ANSWER_SECONDS)
        return done.pop().result() if done else self._part

    def _check(self) -> Part | None:
        try:
            CHECKS[self._part](self._store)
        except Exception as error:
            log.warning("Not ready: %s (%s)", self._part, reason(error))
            return "space" if room.ran_out(error) else self._part
        return None


@router.get("/healthz")
def health(store: Services) -> Health:
    """200 when jobs can be submitted, which takes only the database. Needs no key."""
    _check_database(store)
    return Health()


@router.get("/readyz")
async def readiness(request: Request) -> Readiness:
    """Names each part that is down. 503 if the database or the storage is one of them. Needs no key."""
    probes: list[Probe] = request.app.state.probes
    down = [part for part in await asyncio.gather(*(probe.fault() for probe in probes)) if part]
    if "database" in down:  # It lists the workers, so nothing is known of them.
        down = [part for part in down if part != "workers"]
    if set(down) & set(VITAL):
        raise HTTPException(503, f"down: {', '.join(down)}; the log has the cause", {"Retry-After": "2"})
    return Readiness(status="degraded" if down else "ok", down=down)
