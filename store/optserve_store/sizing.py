"""Estimates the memory of queued work whose dataset was still being parsed, and fails what can never fit."""

import logging

from sqlalchemy import ColumnElement, Table, select, update
from sqlalchemy.exc import SQLAlchemyError

from optserve_store import batches, happenings, jobs, pools, tables
from optserve_store.admission import TooLarge
from optserve_store.changes import announce
from optserve_store.database import Now, after_commit
from optserve_store.spec import JobSpec
from optserve_store.store import Store
from optserve_store.tables import State

log = logging.getLogger(__name__)

_AT_ONCE = 100
_LINES = {tables.jobs: jobs.next_in_line, tables.batches: batches.next_in_line}


def measure(store: Store, table: Table, id: str) -> None:
    """Call this once its dataset has ended."""
    with store.database.read() as db:
        if (document := db.scalar(select(table.c.spec).filter_by(id=id))) is None:
            return
    values: dict[str, object] = {"memory": 0}
    try:
        _, planned = (
            jobs.check(store, JobSpec.model_validate(document), None)
            if table is tables.jobs
            else batches.check(store, batches.BatchSpec.model_validate(document))
        )
        values["memory"] = planned.memory if planned else 0
    except TooLarge as error:
        values = {"state": State.FAILED, "error": str(error), "ended_at": Now()}
    except SQLAlchemyError:
        raise
    except Exception as error:
        # Its attempt will meet the same fault and fail with it. Raised here, it would stop the whole line.
        log.debug("%s: no estimate of its memory (%r)", id, error)
    with store.database.write() as db:
        # The sum keeps PostgreSQL from looking for the id in an index of the whole queue.
        queued = update(table).where(table.c.id == id, table.c.state + "" == State.QUEUED)
        attempt = db.scalar(queued.values(values).returning(table.c.attempt))
        if attempt and "error" in values:
            announce(db, id)
            after_commit(db, happenings.ended, table.name, id, attempt, State.FAILED)


def catch_up(store: Store, pool: str, *, oversized: bool = False) -> None:
    """Measure some of the work that has no estimate, or that has one too large for every worker."""
    for table, next_in_line in _LINES.items():
        with store.database.read() as db:
            amiss: ColumnElement[bool] = table.c.memory.is_(None)
            if oversized:
                device = "gpu" if pool == pools.GPU else "cpu"
                amiss = table.c.memory > pools.capacity(pools.staff(db, pool, remembered=True), device)
            ids = db.scalars(next_in_line(pool).where(amiss).order_by(None).limit(_AT_ONCE)).all()
        for id in ids:
            measure(store, table, id)
