"""Keeps a worker on its pool's list, and the estimates of that pool's queue up to date."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from optserve_store import pools, rows, sizing
from optserve_store.database import OUTAGES
from optserve_store.store import Store
from optserve_worker.slots import Slots

log = logging.getLogger(__name__)

BEATS = 3  # In each `lease_seconds`.
FAREWELL_SECONDS = 1.0

_OUTAGE = suppress(*OUTAGES)  # The rescuer reports it.


@contextmanager
def beating(slots: Slots) -> Iterator[None]:
    worker = pools.Worker(rows.new_id("worker"), socket.gethostname(), slots.pool, slots.count, slots.offer)
    stopping = threading.Event()
    arguments = slots.store, worker, stopping
    thread = threading.Thread(target=_beat, args=arguments, name="optserve-beat", daemon=True)
    thread.start()
    threading.Thread(target=_size, args=arguments, name="optserve-size", daemon=True).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(FAREWELL_SECONDS)


def _beat(store: Store, worker: pools.Worker, stopping: threading.Event) -> None:
    seconds = store.settings.lease_seconds
    while not stopping.is_set():
        with _OUTAGE, store.database.write() as db:
            pools.check_in(db, worker, seconds)
        stopping.wait(seconds / BEATS)
    with _OUTAGE, store.database.write() as db:
        pools.check_out(db, worker)


def _size(store: Store, worker: pools.Worker, stopping: threading.Event) -> None:
    # It waits first, for the larger workers that were started along with this one.
    while not stopping.wait(store.settings.lease_seconds):
        try:
            with _OUTAGE:
                sizing.catch_up(store, worker.pool)
                sizing.catch_up(store, worker.pool, oversized=True)
        except Exception:
            log.exception("Unexpected error in estimating memory")
