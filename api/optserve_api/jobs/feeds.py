"""The events of the jobs that are being watched.

All streams of a job share one feed, whose events are read and encoded once. All feeds share one task,
which learns from one query which of them have news.
"""

import asyncio
import logging
import re
import sys
from bisect import bisect_right
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from pydantic_core import to_json
from sqlalchemy import Connection
from sqlalchemy import exc as sql

from optserve import InputError
from optserve_api.jobs.schemas import JobReply, metric_item
from optserve_api.waiting import Waiters
from optserve_store import jobs, trace
from optserve_store.errors import NotFound
from optserve_store.jobs import Glance
from optserve_store.store import Store
from optserve_store.tables import UNFINISHED, State

log = logging.getLogger(__name__)

# As often as a worker stores what it has.
LOOK_SECONDS = 0.2
# The pause for each stream that was written to. Many streams get their news less often, and other
# requests keep their share of the process.
REST_SECONDS = 0.002
# Proxies close a connection that is silent for long.
HEARTBEAT_SECONDS = 15.0
# An iteration is sent if its number has no more significant bits: the first 256, then 128 for each doubling.
BITS = 8

QUEUED, STARTED = -2, -1


class Place(NamedTuple):
    """Where an event stands among those of its job."""

    attempt: int
    step: int  # QUEUED, STARTED, or an iteration.

    @property
    def id(self) -> str:
        return "end" if self == END else f"{self.attempt}:{self.step}"


BEGINNING, END = Place(0, 0), Place(sys.maxsize, 0)


class Event(NamedTuple):
    place: Place
    text: bytes

    @classmethod
    def of(cls, place: Place, name: str, data: object) -> "Event":
        head = f"id: {place.id}\nevent: {name}\ndata: ".encode()
        return cls(place, head + to_json(data, inf_nan_mode="null") + b"\n\n")


@dataclass
class Reader:
    """What one stream has been sent. A new attempt makes some iterations again, which it is spared."""

    place: Place = BEGINNING
    iteration: int = -1

    @classmethod
    def of(cls, id: str | None) -> "Reader":
        if not id:
            return cls()
        if id == END.id:
            return cls(END)
        if not (found := re.fullmatch(r"([0-9]{1,9}):(-[12]|[0-9]{1,18})(?::([0-9]{1,18}))?", id)):
            raise InputError("this is not the id of an event; copy it from the stream", field="Last-Event-ID")
        return cls(Place(int(found[1]), int(found[2])), max(-1, int(found[3] or found[2])))

    def take(self, event: Event) -> bytes:
        self.place = place = event.place
        if place == END:
            return event.text
        if place.step >= 0:
            is_new, self.iteration = place.step > self.iteration, max(self.iteration, place.step)
            return event.text if is_new else b""
        # The id of a `job` event must also say how far the metrics had come.
        return event.text.replace(b"\n", b":%d\n" % self.iteration, 1) if self.iteration >= 0 else event.text


class Feed:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.streams: set[asyncio.Event] = set()

    @property
    def place(self) -> Place:
        return self.events[-1].place if self.events else BEGINNING

    def extend(self, events: list[Event]) -> None:
        if END.attempt > events[0].place.attempt > self.place.attempt:
            self.events.clear()
        elif events[0].place != END and _stride(step := self.place.step) > 1 and step % _stride(step):
            self.events.pop()  # It was here only for being the latest.
        self.events += events
        self.wake()

    def wake(self) -> None:
        for stream in self.streams:
            stream.set()

    def since(self, place: Place) -> list[Event]:
        return self.events[bisect_right(self.events, place, key=lambda event: event.place) :]


class Feeds:
    def __init__(self, store: Store, waiters: Waiters) -> None:
        self._store = store
        self._waiters = waiters
        self._feeds: dict[str, Feed] = {}
        self._changed = asyncio.Event()

    async def stream(self, id: str, reader: Reader) -> AsyncIterator[bytes]:
        """The events after its place. A stream holds only its place, so a slow reader costs no memory."""
        if (feed := self._feeds.get(id)) is None:
            feed = self._feeds[id] = Feed()
            self._waiters.add(id, self._changed)
            self._changed.set()
        feed.streams.add(news := asyncio.Event())
        try:
            while reader.place != END and not self._waiters.closing:
                news.clear()
                if events := feed.since(reader.place):
                    yield b"".join(map(reader.take, events)) or b":\n\n"
                elif not await _within(HEARTBEAT_SECONDS, news):
                    yield b":\n\n"
        finally:
            feed.streams.remove(news)
            if not feed.streams:
                del self._feeds[id]
                self._waiters.remove(id, self._changed)

    async def run(self) -> None:
        while not self._waiters.closing:
            await _within(LOOK_SECONDS if self._feeds else None, self._changed)
            self._changed.clear()
            try:
                served = await self._refresh()
            except (sql.OperationalError, sql.TimeoutError) as error:
                log.warning("The database is away (%s)", getattr(error, "orig", error))
                await asyncio.sleep(1)
            except Exception:
                log.exception("Unexpected error in reading events")
                await asyncio.sleep(1)
            else:
                await asyncio.sleep(REST_SECONDS * served)
        for feed in self._feeds.values():
            feed.wake()

    async def _refresh(self) -> int:
        """Pass on what is new, and say to how many streams."""
        feeds = {id: feed for id, feed in self._feeds.items() if feed.place != END}
        if not feeds:
            return 0
        found = await asyncio.to_thread(read, self._store, {id: feed.place for id, feed in feeds.items()})
        for id, events in found.items():
            feeds[id].extend(events)
        return sum(len(feeds[id].streams) for id in found)


def read(store: Store, places: dict[str, Place]) -> dict[str, list[Event]]:
    """For each job that has any, its events after the given place."""
    found = {}
    with store.database.read() as db:
        glances = jobs.glance(db, list(places))
        for id, place in places.items():
            if id not in glances:
                found[id] = [Event.of(END, "deleted", {"id": id})]
                continue
            with suppress(NotFound):  # Deleted just now, which the next look will find.
                if events := _events(db, glances[id], place):
                    found[id] = events
    return found


def _events(db: Connection, job: Glance, after: Place) -> list[Event]:
    events, ended = [], job.state not in UNFINISHED
    if (opening := Place(job.attempt, QUEUED if job.state == State.QUEUED else STARTED)) > after:
        events.append(Event.of(opening, "job", JobReply.of(jobs.find(db, job.id))))
        after = opening
    # Until a new attempt has stored something, the trace may still be that of the one before.
    is_current = ended or (job.progress or {}).get("attempt", 1) == job.attempt
    if job.progress and is_current and (last := job.progress["iteration"]) > after.step:
        bound = jobs.find(db, job.id).lower_bound if ended else job.progress["lower_bound"]
        metrics = trace.metrics_at(db, job.id, thinned(max(0, after.step + 1), last), job.attempt)
        for row in metrics:
            item = metric_item(row, bound) | {
                "attempt": job.attempt,
                "lower_bound": bound,
                "scale": row.scale,
            }
            events.append(Event.of(Place(job.attempt, row.iteration), "metric", item))
    if ended:
        events.append(Event.of(END, "end", JobReply.of(jobs.find(db, job.id))))
    return events


def _stride(iteration: int) -> int:
    return 1 << max(0, iteration.bit_length() - BITS)


def thinned(first: int, last: int) -> list[int]:
    """The iterations to send. But for the last, they do not depend on when a stream began."""
    chosen = []
    while (first := first + -first % _stride(first)) < last:
        chosen.append(first)
        first += 1
    return [*chosen, last]


async def _within(seconds: float | None, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
