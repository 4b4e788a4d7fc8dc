"""Keeps storage tidy. Every API process runs one: each step is guarded, and can be repeated or cut short."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from sqlalchemy import delete

from optserve_store import purging
from optserve_store.database import Now
from optserve_store.storage import folders, sqlite_file, usage
from optserve_store.store import Store
from optserve_store.tables import sessions

log = logging.getLogger(__name__)

Step = Callable[[Store], object]


def _drop_expired_sessions(store: Store) -> None:
    with store.database.write() as db:
        db.execute(delete(sessions).where(sessions.c.expires_at <= Now()))


def _shrink(store: Store) -> None:
    sqlite_file.shrink(store.database)


STEPS: tuple[Step, ...] = (
    folders.drop_abandoned_uploads,
    purging.finish_deleting,
    purging.expire,
    _drop_expired_sessions,
    usage.settle,
    _shrink,
)
# These cost more the more is stored, so they come in only one round of so many.
SLOW, SLOW_ROUNDS = (purging.expire, folders.walk), 10


@contextmanager
def running(store: Store) -> Iterator[None]:
    stopping = threading.Event()

    def patrol() -> None:
        for number in count():
            if stopping.wait(store.settings.sweep_seconds):
                return
            for step in (*STEPS, folders.walk):
                if step not in SLOW or number % SLOW_ROUNDS == 0:
                    _try(step, store)

    threading.Thread(target=patrol, name="optserve-sweeper", daemon=True).start()
    try:
        yield
    finally:
        stopping.set()


def _try(step: Step, store: Store) -> None:
    try:
        step(store)
    except Exception as error:
        # As a rule the database or storage is away, which the other steps may not need.
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        log.warning("Sweeping will try %s again later (%s: %s)", step.__name__, type(error).__name__, cause)
