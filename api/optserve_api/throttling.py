"""Counts each project's requests against what this process has drawn from the project's bucket."""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass, field

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from optserve_store import projects, rates, scoping
from optserve_store.store import Store


@dataclass
class _Allowance:
    per_minute: int | None = None
    created_at: float | None = None  # Of the project, whose name may be used again.
    left: int = 0
    stale_at: float = -math.inf  # When the limit is to be read again.
    refill_at: float = -math.inf  # Until then the bucket is known to be empty.
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)


class Throttle:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._allowances: defaultdict[str, _Allowance] = defaultdict(_Allowance)

    async def spend(self, project: str) -> None:
        """Count a request, or refuse it."""
        own = self._allowances[project]
        if time.monotonic() >= own.stale_at:
            await self._read_limit(project, own)
        if own.per_minute is None:
            return
        async with own.asking:
            if (limit := own.per_minute) is None:  # It was lifted meanwhile.
                return
            if not own.left and time.monotonic() >= own.refill_at:
                grant = await run_in_threadpool(rates.draw, self._store.database, project, limit)
                own.left, own.refill_at = grant.requests, time.monotonic() + grant.wait
            if not own.left:
                raise _too_many(limit, own.refill_at)
            own.left -= 1

    def forget(self, project: str) -> None:
        """Its limit has changed."""
        self._allowances.pop(project, None)

    async def _read_limit(self, project: str, own: _Allowance) -> None:
        # Once a limit is known, other requests go on with it meanwhile.
        if own.stale_at > -math.inf:
            own.stale_at = time.monotonic() + projects.STALE_SECONDS
        found = await run_in_threadpool(projects.own, scoping.within(self._store, project))
        limit = found.requests_per_minute or self._store.settings.requests_per_minute
        own.stale_at = time.monotonic() + projects.STALE_SECONDS
        if (limit, found.created_at) != (own.per_minute, own.created_at):
            own.per_minute, own.created_at, own.left, own.refill_at = limit, found.created_at, 0, -math.inf


def _too_many(limit: int, refill_at: float) -> HTTPException:
    seconds = max(1, math.ceil(refill_at - time.monotonic()))
    detail = (
        f"this project is over its limit of {limit:,} requests a minute; try again in {seconds} s, "
        "or have the operator raise its requests_per_minute"
    )
    return HTTPException(429, detail, {"Retry-After": str(seconds)})
