"""Counters and histograms for a whole deployment.

Each process counts in memory, with prometheus-client, and adds its news to a table every few seconds. Any
API process can then report the totals of all, whichever hosts they run on, and a restart resets nothing.
"""

import json
import logging
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prometheus_client import CollectorRegistry, Metric
from sqlalchemy import Column, Double, Table, Text, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import SQLAlchemyError

from optserve_store.database import OUTAGES, Database
from optserve_store.tables import metadata

log = logging.getLogger(__name__)

SHARE_SECONDS = 5.0
FAREWELL_SECONDS = 1.0

# Every label of what is registered here must have few values, none of them a user's.
REGISTRY = CollectorRegistry()

tallies = Table(
    "tallies",
    metadata,
    Column("sample", Text, primary_key=True),  # JSON: the metric's name, the sample's, and its labels.
    Column("value", Double, nullable=False),
)

_shared: dict[str, float] = {}
_sharing = threading.Lock()


def share(database: Database) -> None:
    """Add what this process has counted since the last time."""
    with _sharing:
        now = {
            json.dumps([metric.name, sample.name, sample.labels]): sample.value
            for metric in REGISTRY.collect()
            for sample in metric.samples
            if not sample.name.endswith("_created")
        }
        # In order, so that two processes cannot deadlock.
        changed = sorted(name for name, value in now.items() if value != _shared.get(name))
        if not changed:
            return
        insert = (sqlite if database.is_sqlite else postgresql).insert(tallies)
        adding = insert.on_conflict_do_update(
            index_elements=["sample"], set_={"value": tallies.c.value + insert.excluded.value}
        )
        with database.write() as db:
            db.execute(
                adding, [{"sample": name, "value": now[name] - _shared.get(name, 0)} for name in changed]
            )
        _shared.update(now)


def totals(database: Database) -> list[Metric]:
    with suppress(*OUTAGES):  # A database whose disk is full can still be read.
        share(database)
    stored = defaultdict(list)
    with database.read() as db:
        for key, value in db.execute(select(tallies)):
            metric, name, labels = json.loads(key)
            stored[metric].append((name, labels, value))
    metrics = list(REGISTRY.collect())
    for metric in metrics:
        metric.samples = []
        for sample in sorted(stored[metric.name], key=lambda sample: _place(*sample[:2])):
            metric.add_sample(*sample)
    return metrics


def _place(name: str, labels: dict[str, str]) -> tuple[object, ...]:
    """A histogram's samples must stand together, with the buckets rising."""
    return [value for label, value in labels.items() if label != "le"], name, float(labels.get("le", 0))


@contextmanager
def sharing(database: Database) -> Iterator[None]:
    """Share in the background during the block, and once more after it."""
    stopping = threading.Event()
    thread = threading.Thread(
        target=_share_until, args=(database, stopping), name="optserve-tally", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(FAREWELL_SECONDS)


def _share_until(database: Database, stopping: threading.Event) -> None:
    is_last = False
    while not is_last:
        is_last = stopping.wait(SHARE_SECONDS)
        try:
            share(database)
        except SQLAlchemyError as error:
            log.debug("The metrics will be stored later (%s)", type(error).__name__)
