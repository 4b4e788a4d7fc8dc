"""An ETag on every JSON reply to a GET, and 304 for a client that already has it."""

import hashlib

from fastapi import Request, Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Unchanged(Exception):
    """The client has the reply with this tag."""


def of(content: bytes) -> str:
    return f'"{hashlib.sha256(content).hexdigest()[:32]}"'


def declare(request: Request, version: object) -> None:
    """Say that the reply depends only on the URL and on `version`, to spare the work of making it again."""
    request.state.etag = tag = of(repr((request.url.path, request.url.query, version)).encode())
    if tag in _held(request.scope):
        raise Unchanged(tag)


class ETags:
    """Middleware. Unless the route has declared a tag, it is a digest of the body."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "GET":
            await self._app(scope, receive, send)
            return
        start: Message | None = None

        async def tagging(message: Message) -> None:
            nonlocal start
            if message["type"] == "http.response.start" and _is_json(message):
                start = message
                return
            head, start = start, None
            if head is not None:
                if not message.get("more_body"):
                    tag = scope.get("state", {}).get("etag") or of(message.get("body", b""))
                    if _held(scope) & {tag, "*"}:
                        await Response(None, 304, _headers(tag))(scope, receive, send)
                        return
                    for name, value in _headers(tag).items():
                        MutableHeaders(scope=head).setdefault(name, value)
                await send(head)
            await send(message)

        try:
            await self._app(scope, receive, tagging)
        except Unchanged as unchanged:
            await Response(None, 304, _headers(*unchanged.args))(scope, receive, send)


def _is_json(start: Message) -> bool:
    return bool(start["status"] == 200 and Headers(scope=start).get("content-type") == "application/json")


def _held(scope: Scope) -> set[str]:
    # A proxy that compresses a reply marks its tag as weak.
    listed = ",".join(Headers(scope=scope).getlist("if-none-match"))
    return {tag.strip().removeprefix("W/") for tag in listed.split(",")}


def _headers(tag: str) -> dict[str, str]:
    return {"ETag": tag, "Cache-Control": "private, no-cache"}
