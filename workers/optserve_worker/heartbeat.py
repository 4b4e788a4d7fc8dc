"""Keeps a worker on the list that `/v1/pools` shows."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import exc as sql

from optserve_store import pools, rows
from optserve_store.store import Store

BEATS = 3  # In each `lease_seconds`.
FAREWELL_SECONDS = 1.0


@contextmanager
def beating(store: Store, pool: str) -> Iterator[None]:
    worker = pools.Worker(rows.new_id("worker"), socket.gethostname(), pool, store.settings.concurrency)
    stopping = threading.Event()
    thread = threading.Thread(target=_beat, args=(store, worker, stopping), name="optserve-beat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(FAREWELL_SECONDS)


def _beat(store: Store, worker: pools.Worker, stopping: threading.Event) -> None:
    seconds = store.settings.lease_seconds
    outage = suppress(sql.OperationalError, sql.TimeoutError)  # The rescuer reports it.
    while not stopping.is_set():
        with outage, store.database.write() as db:
            pools.check_in(db, worker, seconds)
        stopping.wait(seconds / BEATS)
    with outage, store.database.write() as db:
        pools.check_out(db, worker)
