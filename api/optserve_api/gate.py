"""Lets a request in by its key, its scope and its project's rate, and ends it if the key is revoked."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from fastapi import HTTPException, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from sqlalchemy.exc import SQLAlchemyError
from starlette.types import Send

from optserve_api.throttling import Throttle
from optserve_store import keys, sessions
from optserve_store.keys import Caller, Scope
from optserve_store.store import Store

UNKNOWN_KEY = "this key is unknown or revoked; `optserve keys create` makes a new one"
# How often the keys of requests that are under way are looked up again.
RECHECK_SECONDS = 1.0


def unauthorized(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


class Gate:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.throttle = Throttle(store)
        self._under_way: defaultdict[str, set[asyncio.Timeout]] = defaultdict(set)  # By secret.
        self._watcher: asyncio.Task[None] | None = None

    async def admit(self, secret: str, needs: Scope) -> Caller:
        if keys.is_first(self._store.settings, secret):
            caller: Caller | None = keys.OPERATOR
        else:
            caller = await run_in_threadpool(sessions.caller, self._store, secret)
        if caller is None:
            raise unauthorized(UNKNOWN_KEY)
        if not caller.scope.covers(needs):
            way = "the server's OPTSERVE_API_KEY" if needs == Scope.OPERATOR else f"the scope {needs}"
            raise HTTPException(403, f"this key has the scope {caller.scope}, and this request takes {way}")
        # A key that uses up the limit must not keep anyone from revoking it, or from raising the limit.
        if not needs.covers(Scope.ADMIN):
            await self.throttle.spend(caller.project)
        return caller

    async def escort(self, secret: str, answer: Callable[[], Awaitable[Response]]) -> Response:
        """The reply. Making it and streaming it both stop soon after the secret is no longer good."""
        if keys.is_first(self._store.settings, secret):
            return await answer()
        async with self._watching(secret):
            response = await answer()
        if isinstance(response, StreamingResponse):
            return _Escorted(response, self._watching(secret))
        return response

    @asynccontextmanager
    async def _watching(self, secret: str) -> AsyncIterator[None]:
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        try:
            async with asyncio.timeout(None) as fuse:
                self._under_way[secret].add(fuse)
                yield
        except TimeoutError:
            if not fuse.expired():
                raise
            raise unauthorized(UNKNOWN_KEY) from None
        finally:
            self._under_way[secret].remove(fuse)
            if not self._under_way[secret]:
                del self._under_way[secret]

    async def _watch(self) -> None:
        """One look-up for each secret, however many requests it has."""
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            if not self._under_way:
                return
            with suppress(SQLAlchemyError):  # Nor can the requests read anything while the database is away.
                for secret in await asyncio.to_thread(self._revoked, list(self._under_way)):
                    for fuse in self._under_way.get(secret, ()):
                        if not fuse.expired():
                            fuse.reschedule(0)

    def _revoked(self, secrets: list[str]) -> list[str]:
        return [secret for secret in secrets if sessions.caller(self._store, secret) is None]


class _Escorted(StreamingResponse):
    def __init__(self, stream: StreamingResponse, watch: AbstractAsyncContextManager[None]) -> None:
        super().__init__(stream.body_iterator, stream.status_code, stream.headers, None, stream.background)
        self._watch = watch

    async def stream_response(self, send: Send) -> None:
        try:
            async with self._watch:
                await super().stream_response(send)
        except HTTPException:
            # It is too late for a status. A file is left unfinished, so that it cannot pass for whole.
            if "content-length" not in self.headers:
                await send({"type": "http.response.body"})
