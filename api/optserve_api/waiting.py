"""`Prefer: wait=N`. A waiting request holds neither a thread nor a database connection."""

import asyncio
import re
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Protocol, TypeVar, cast

from fastapi import Depends, Header, Request
from fastapi.concurrency import run_in_threadpool

from optserve_api.common import Services
from optserve_store.jobs import Job
from optserve_store.store import Store


class Ending(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def ended(self) -> bool: ...


W = TypeVar("W", bound=Ending)

LONGEST_WAIT_SECONDS = 3600.0
# Notices do the waking. This covers one that was lost, or that SQLite could not carry.
RECHECK_SECONDS = 2.0
# Enough to cover the moment between a request's own write and the start of its wait.
_RECENT_NOTICES = 1024

_PREFERENCE = re.compile(r'(?:^|[,;])\s*wait\s*=\s*"?([0-9]+(?:\.[0-9]+)?)', re.IGNORECASE)


class Waiters:
    """The requests that are waiting, by the id of what they wait for."""

    def __init__(self) -> None:
        self.closing = False
        self._events: defaultdict[str, set[asyncio.Event]] = defaultdict(set)
        self._recent: OrderedDict[str, str] = OrderedDict()  # With the row, if that came too.

    def has_news_of(self, id: str) -> bool:
        return self.closing or id in self._recent

    def finished(self, id: str) -> Job | None:
        """The job, if its notice told all about it. It may be any project's."""
        return Job.announced(row) if (row := self._recent.get(id)) else None

    def notify(self, notice: str) -> None:
        id, _, row = notice.partition(" ")
        self._recent[id] = row
        self._recent.move_to_end(id)
        if len(self._recent) > _RECENT_NOTICES:
            self._recent.popitem(last=False)
        for event in self._events.get(id, ()):
            event.set()

    def release_all(self) -> None:
        """Have every request answer with what there is, so that the server can stop."""
        self.closing = True
        for id in self._events:
            self.notify(id)

    def add(self, id: str, event: asyncio.Event) -> None:
        self._events[id].add(event)

    def remove(self, id: str, event: asyncio.Event) -> None:
        self._events[id].discard(event)
        if not self._events[id]:
            del self._events[id]


@dataclass(frozen=True)
class Patience:
    """How long one request is willing to wait."""

    request: Request
    store: Store
    seconds: float

    async def settle(self, get: Callable[[Store, str], W], work: W) -> W:
        """`work`, which was read just now; or with a wait, as it is once it ends."""
        if work.ended or not self.seconds:
            return work
        waiters: Waiters = self.request.app.state.waiters
        return await self.read(get, work.id, None if waiters.has_news_of(work.id) else work)

    async def read(self, get: Callable[[Store, str], W], id: str, known: W | None = None) -> W:
        """What is `known` to be its present state spares the first look."""
        waiters: Waiters = self.request.app.state.waiters
        clock = asyncio.get_running_loop().time
        deadline = clock() + self.seconds
        changed = asyncio.Event()
        # Listen first and look second, or a change between the two would go unnoticed.
        waiters.add(id, changed)
        try:
            while True:
                changed.clear()
                work, known = known or await run_in_threadpool(get, self.store, id), None
                if work.ended or waiters.closing or clock() >= deadline:
                    return work
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(min(deadline, clock() + RECHECK_SECONDS)):
                        await changed.wait()
                # `work` shows that it is the caller's to see. An older notice may be of a restored database.
                if changed.is_set() and (job := waiters.finished(work.id)):
                    return cast(W, job)
                if not changed.is_set() and await self.request.is_disconnected():
                    return work
        finally:
            waiters.remove(id, changed)


async def _patience(
    request: Request,
    store: Services,
    prefer: Annotated[
        list[str] | None, Header(description="`wait=N` holds the reply until this ends, or for N seconds.")
    ] = None,
) -> Patience:
    # RFC 7240: a preference that is not understood is ignored.
    found = _PREFERENCE.search(",".join(prefer or ()))
    return Patience(request, store, min(float(found[1]), LONGEST_WAIT_SECONDS) if found else 0.0)


Wait = Annotated[Patience, Depends(_patience)]
