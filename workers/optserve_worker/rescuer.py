"""Looks after what the broker cannot be trusted with: dead workers and lost messages.

Every worker runs one. They need no leader, since each step is a guarded statement.
"""

import logging
import threading

from optserve_store import checkpoints, leases
from optserve_store.database import OUTAGES, Database, reason
from optserve_store.store import Store
from optserve_worker.slots import Slots
from optserve_worker.tasks import TASKS

log = logging.getLogger(__name__)


def patrol(slots: Slots) -> None:
    while not slots.stopping.is_set():
        try:
            slots.store.database.end_abandoned_writes(slots.store.settings.lease_seconds)
            rescue(slots.store.database)
            if slots.has_room() and slots.has_work():
                # Not through the broker, so that work runs while the broker is down.
                threading.Thread(target=slots.drain, name="optserve-drain", daemon=True).start()
            drop_checkpoints(slots.store)
        except OUTAGES as error:
            log.warning("The database is away (%s)", reason(error))
        except Exception:
            log.exception("Unexpected error in the rescuer")
        slots.stopping.wait(slots.store.settings.rescue_seconds)


def rescue(database: Database, *, overdue_only: bool = True) -> None:
    tables = [kind.table for kind in TASKS]
    if overdue_only:
        with database.read() as db:
            tables = leases.overdue(db, tuple(tables))
    for table in tables:
        with database.write() as db:
            if not overdue_only:
                leases.expire(db, table)
            rescued = leases.rescue(db, table)
        for id in rescued:
            log.warning("%s: taken back from a worker that stopped answering", id)


def drop_checkpoints(store: Store) -> None:
    with store.database.read() as db:
        if not checkpoints.any_unwanted(db):
            return
    with store.database.write() as db:
        unwanted = checkpoints.drop_unwanted(db)
    checkpoints.discard(store.blobs, unwanted)
