"""Gives each request an id, and logs and times it."""

import logging
import re
import secrets
import time

from prometheus_client import Counter, Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from optserve_store import logs
from optserve_store.redaction import redact
from optserve_store.rows import is_id
from optserve_store.tallies import REGISTRY

log = logging.getLogger(__name__)

UNWATCHED = ("/healthz", "/readyz", "/metrics")
OTHER = "other"

_GIVEN_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)

_count = Counter("optserve_requests", "Requests that were answered.", ["route", "status"], registry=REGISTRY)
_seconds = Histogram(
    "optserve_request_seconds",
    "The time until a reply began, for requests with no `Prefer` header.",
    ["route"],
    registry=REGISTRY,
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 5, 30),
)


class Watched:
    """Middleware. It must be the outermost, to see the replies to unexpected errors too."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, headers = time.perf_counter(), Headers(scope=scope)
        given = headers.get("x-request-id", "")
        id = redact(given) if _GIVEN_ID.fullmatch(given) else secrets.token_hex(8)
        # Each request is a task with its own context. The id stays, for uvicorn's report of an error.
        logs.context.set({"request_id": id})
        head: Message | None = None
        seconds = 0.0

        async def sending(message: Message) -> None:
            nonlocal head, seconds
            if message["type"] == "http.response.start":
                seconds = time.perf_counter() - start
                message = head = {**message, "headers": [*message["headers"], (b"x-request-id", id.encode())]}
            await send(message)

        try:
            await self._app(scope, receive, sending)
        finally:
            if head is not None and scope["path"] not in UNWATCHED:
                _record(scope, head, seconds, may_wait="prefer" in headers)


def _record(scope: Scope, head: Message, seconds: float, *, may_wait: bool) -> None:
    # The route's pattern and well-formed ids only: a path or a query is the user's text, and may hold a key.
    matched, status = scope.get("route"), head["status"]
    is_known = scope["method"] in getattr(matched, "methods", ())
    route = f"{scope['method']} {getattr(matched, 'path', '')}" if is_known else OTHER
    _count.labels(route, str(status)).inc()
    if not may_wait:
        _seconds.labels(route).observe(seconds)
    if log.isEnabledFor(logging.INFO):
        ids = filter(is_id, f"{scope['path']}/{Headers(scope=head).get('location', '')}".split("/"))
        fields = {"route": route, "status": status, "seconds": round(seconds, 4)}
        log.info("%s", " ".join([route, str(status), *list(ids)[:2]]), extra={"fields": fields})
