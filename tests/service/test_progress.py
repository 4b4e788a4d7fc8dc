"""Watching a job: its events, ETags, and what they cost."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optserve_api.jobs import feeds
from optserve_api.jobs.feeds import BEGINNING, END, Feed, Feeds, Place, Reader
from optserve_api.waiting import Waiters
from optserve_store import jobs, leases, tables, trace
from optserve_store.leases import Lease
from optserve_store.store import Store
from optserve_store.tables import State
from tests.service.conftest import embedded_only
from tests.service.examples import FIT_B, submit_slow
from tests.service.rows import enqueue, statements
from tests.service.stack import Client, Json


class Event(NamedTuple):
    id: str
    name: str
    data: Json


def parse(lines: Iterator[str]) -> Iterator[Event]:
    fields = {}
    for line in lines:
        if line:
            fields.update([line.split(": ", 1)])
        else:
            yield Event(fields["id"], fields["event"], json.loads(fields["data"], parse_constant=pytest.fail))


@contextmanager
def watching(client: Client, job: Json, last: str = "") -> Iterator[Iterator[Event]]:
    with client.stream("GET", f"/v1/jobs/{job['id']}/events", headers={"Last-Event-ID": last}) as reply:
        assert reply.headers["content-type"].startswith("text/event-stream")
        yield parse(reply.iter_lines())


def all_events(client: Client, job: Json, last: str = "") -> list[Event]:
    with watching(client, job, last) as events:
        return list(events)


def iterations(events: list[Event]) -> list[int]:
    return [event.data["iteration"] for event in events if event.name == "metric"]


def test_a_stream_resumed_anywhere_gives_exactly_the_rest(client: Client) -> None:
    job = submit_slow(client, wait=True, max_iterations=1001)

    events = all_events(client, job)

    assert (events[0].name, events[-1].name, events[-1].data) == ("job", "end", job)
    assert iterations(events) == [*range(256), *range(256, 512, 2), *range(512, 1001, 4), 1001]
    assert events[4].data.items() >= client.job(job, "/metrics", limit=4)["items"][3].items()
    for place in (0, 1, 300, len(events) - 2):
        assert all_events(client, job, events[place].id) == events[place + 1 :]
    path = f"/v1/jobs/{job['id']}/events"
    assert client.get(path, headers={"Last-Event-ID": events[-1].id}).status_code == 204
    assert client.get(path, headers={"Last-Event-ID": "soon"}).json()["field"] == "Last-Event-ID"


def test_streams_follow_jobs_from_the_queue_to_their_end(client: Client, table: Json) -> None:
    slow = client.running(submit_slow(client))
    queued, doomed = (client.submit(table, FIT_B, wait=False) for _ in range(2))

    with watching(client, slow) as live, watching(client, queued) as later, watching(client, doomed) as lost:
        assert [next(events).data["state"] for events in (live, later, lost)] == [
            "running",
            "queued",
            "queued",
        ]
        seen = [next(live), next(live)]
        client.delete(f"/v1/jobs/{doomed['id']}")
        assert [event.name for event in lost] == ["deleted"]
        ended = client.cancel(slow)
        seen += live
        assert list(later)[-1].data["result"]["outcome"] == "optimal"

    steps = iterations(seen)
    assert steps == sorted(set(steps))
    assert (steps[0], steps[-1], seen[-1].data) == (0, ended["result"]["iterations"], ended)


@embedded_only
def test_the_events_of_a_run_that_overflows_are_strict_json(client: Client, table: Json) -> None:
    job = client.submit(table, FIT_B, solver={"method": "gd", "step_size": 1e90})

    events = all_events(client, job)

    assert events[-1].data["result"]["outcome"] == "diverged"
    assert iterations(events)[-1] == job["result"]["iterations"]


@embedded_only
@pytest.mark.parametrize("part", ["", "/metrics?max_points=9", "/iterates"])
def test_a_reply_is_sent_again_only_once_it_has_changed(client: Client, table: Json, part: str) -> None:
    slow = client.running(submit_slow(client))
    job = client.submit(table, FIT_B, wait=False)
    path = f"/v1/jobs/{job['id']}{part}"
    tag = client.get(path).headers["ETag"]

    same = client.get(path, headers={"If-None-Match": f'"other", W/{tag}'})
    client.cancel(slow)
    client.job(job, wait=True)
    changed = client.get(path, headers={"If-None-Match": tag})

    assert (same.status_code, same.content, same.headers["ETag"]) == (304, b"", tag)
    assert (changed.status_code, changed.json()) == (200, client.get(path).json())
    assert client.get(path, headers={"If-None-Match": changed.headers["ETag"]}).status_code == 304
    with Client(client.base_url.port, "wrong") as stranger:
        assert stranger.get(path, headers={"If-None-Match": changed.headers["ETag"]}).status_code == 401


def claim(store: Store) -> Lease:
    with store.database.write() as db:
        row = leases.claim(db, tables.jobs, jobs.next_in_line("cpu"), 60)
    return Lease(tables.jobs, row["id"], row["attempt"], 60)


def advance(store: Store, lease: Lease, steps: range) -> None:
    """Store these iterations as a worker does. Each one's objective is the number of the attempt."""
    progress = {
        "method": "gd",
        "iteration": steps[-1],
        "seconds": 1,
        "objective": 1,
        "lower_bound": 0,
        "gap": 1,
    }
    with store.database.write() as db:
        leases.renew(db, lease, progress=progress | {"attempt": lease.attempt})
        if steps[0] == 0:
            trace.clear(db, lease.id)
        trace.add_metrics(db, lease.id, [(k, 1.0, float(lease.attempt), 1.0, {}) for k in steps])


def news(store: Store, id: str, place: Place) -> list[Event]:
    text = b"".join(event.text for event in feeds.read(store, {id: place}).get(id, []))
    return list(parse(iter(text.decode().splitlines())))


def test_a_stream_goes_on_into_a_new_attempt_without_the_trace_of_the_old(store: Store) -> None:
    id, old = enqueue(store), claim(store)
    advance(store, old, range(9))
    place = Reader.of(news(store, id, BEGINNING)[-1].id).place
    with store.database.write() as db:
        leases.hand_back(db, old)

    waiting = news(store, id, place)
    new = claim(store)
    starting = news(store, id, place)
    advance(store, new, range(3))
    job, *metrics = news(store, id, place)

    assert [(event.data["state"], event.data["attempt"]) for event in (*waiting, *starting, job)] == [
        ("queued", 2),
        ("running", 2),
        ("running", 2),
    ]
    assert [(event.data["iteration"], event.data["objective"]) for event in metrics] == [
        (0, 2),
        (1, 2),
        (2, 2),
    ]


def test_jobs_with_no_news_cost_one_query_between_them(store: Store) -> None:
    ids = [enqueue(store) for _ in range(20)]
    advance(store, claim(store), range(9))
    places = {id: events[-1].place for id, events in feeds.read(store, dict.fromkeys(ids, BEGINNING)).items()}

    with statements(store) as seen:
        assert feeds.read(store, places) == {}

    assert (len(places), len(seen)) == (20, 1)


def test_the_streams_of_a_job_share_one_reading(store: Store) -> None:
    id, lease = enqueue(store), claim(store)
    advance(store, lease, range(9))
    with store.database.write() as db:
        leases.end(db, lease, State.FAILED, error="no")

    async def watch(count: int) -> set[bytes]:
        async def drain() -> bytes:
            return b"".join([chunk async for chunk in shared.stream(id, Reader())])

        shared = Feeds(store, Waiters())
        running = asyncio.create_task(shared.run())
        texts = await asyncio.gather(*(drain() for _ in range(count)))
        running.cancel()
        return set(texts)

    with statements(store) as for_one:
        alone = asyncio.run(watch(1))
    with statements(store) as for_many:
        assert asyncio.run(watch(200)) == alone

    assert len(for_many) == len(for_one)


@given(st.lists(st.integers(0, 10**7), min_size=1, max_size=8, unique=True))
def test_what_a_late_stream_gets_does_not_depend_on_when_the_job_was_read(looks: list[int]) -> None:
    feed, first = Feed(), 0

    for last in sorted(looks):
        feed.extend([feeds.Event(Place(1, k), b"") for k in feeds.thinned(first, last)])
        first = last + 1
    feed.extend([feeds.Event(END, b"")])

    steps = [event.place.step for event in feed.since(BEGINNING)[:-1]]
    assert steps == feeds.thinned(0, max(looks))
    assert (steps[0], steps[-1]) == (0, max(looks))
    assert len(steps) < 2500


@given(st.integers(1, 10))
def test_a_stream_repeats_no_iteration_in_a_new_attempt_wherever_it_is_cut(cut: int) -> None:
    places = [Place(1, k) for k in range(-1, 4)] + [Place(2, k) for k in range(-2, 6)]
    events = [feeds.Event.of(place, "any", place.step) for place in places]

    def sent(reader: Reader) -> list[Event]:
        text = b"".join([reader.take(event) for event in events if event.place > reader.place])
        return list(parse(iter(text.decode().splitlines())))

    whole = sent(Reader())

    assert [event.data for event in whole] == [-1, 0, 1, 2, 3, -2, -1, 4, 5]
    assert sent(Reader.of(whole[:cut][-1].id)) == whole[cut:]
