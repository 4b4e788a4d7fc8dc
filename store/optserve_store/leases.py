"""The lifecycle of work, for every work table: claim, renew, end, retry, rescue.

Each change of state is one guarded statement. Messages arrive twice and workers presumed dead come
back, so every write names its attempt. Going back to the queue raises the attempt, after which
the writes of the old one match no row.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import compress
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    RowMapping,
    Select,
    Table,
    Update,
    bindparam,
    exists,
    or_,
    select,
    update,
)

from optserve_store import bulk, happenings
from optserve_store.bulk import Additions
from optserve_store.changes import announce, notice
from optserve_store.database import Now, after_commit
from optserve_store.quotas import in_state
from optserve_store.tables import State, jobs

# A solver that dies points at the work itself. A silent worker more often points at its host or its
# operator, so those count only since the work last stored a checkpoint.
MAX_CRASHES = 3
MAX_EXPIRIES = 20
# After this many, the work may be what takes its workers down, or may only be running beside that.
SUSPECT_EXPIRIES = 5


class LeaseLost(Exception):
    """The work was rescued or deleted, and is no longer this attempt's to write."""


@dataclass(frozen=True)
class Lease:
    table: Table
    id: str
    attempt: int
    seconds: float


def next_in_line(table: Table, pool: str, *conditions: ColumnElement[bool]) -> Select[str]:
    """The id of the oldest work that a worker of this pool could start."""
    waiting = select(table.c.id).where(table.c.state == State.QUEUED, table.c.pool == pool, *conditions)
    return waiting.order_by(table.c.id).limit(1)


def claim(
    db: Connection, table: Table, candidate: Select[str], seconds: float, **parameters: object
) -> RowMapping | None:
    """Take the row that `candidate` selects, passing over any that another worker is taking."""
    return db.execute(_claiming(table, candidate, seconds), parameters).mappings().first()


# Building this statement takes longer than running it, and it is on every job's path twice.
@lru_cache
def _claiming(table: Table, candidate: Select[str], seconds: float) -> Executable:
    chosen = (
        candidate.with_for_update(skip_locked=True, key_share=True, of=table)
        .correlate(None)
        .scalar_subquery()
    )
    return (
        update(table)
        # The lock checks the state. Naming it here too would have PostgreSQL look for the id in the queue.
        .where(table.c.id == chosen)
        .values(state=State.RUNNING, started_at=Now(), lease_expires_at=Now() + seconds)
        .returning(table)
    )


def renew(db: Connection, lease: Lease, **values: Any) -> bool:
    """Extend the lease, and say whether the work has been asked to stop.

    This locks the row, so it also fences whatever else the transaction goes on to write.
    """
    row = _fenced(db, lease, _renewing(lease.table), seconds=lease.seconds, **values)
    return bool(row["cancel_requested"])


def end(db: Connection, lease: Lease, state: State, additions: Additions = (), **values: Any) -> None:
    """On PostgreSQL it is a single statement, `additions` and all."""
    is_sqlite = db.dialect.name == "sqlite"
    _fenced(db, lease, _ending(lease.table, announces=not is_sqlite), additions, state=state, **values)
    if is_sqlite:
        announce(db, lease.id)
    after_commit(db, happenings.ended, lease.table.name, lease.id, lease.attempt, state, values.get("result"))


def hand_back(db: Connection, lease: Lease) -> None:
    """Return work to the queue through no fault of its own."""
    if renew(db, lease):
        end(db, lease, State.CANCELLED)
    else:
        change = _changing(lease.table)
        _fenced(db, lease, change, state=State.QUEUED, attempt=lease.attempt + 1, lease_expires_at=None)
        after_commit(db, happenings.requeued, lease.table.name, lease.id, lease.attempt)


def record_crash(db: Connection, lease: Lease, cause: str) -> None:
    _strike(db, lease, "crashes", MAX_CRASHES, cause)


def record_loss(db: Connection, lease: Lease, cause: str) -> None:
    """For an attempt that was more likely cut short by its host than by the work."""
    _strike(db, lease, "expiries", MAX_EXPIRIES, cause)


def expire(db: Connection, table: Table) -> None:
    """For when it is known that every worker is gone."""
    db.execute(update(table).where(table.c.state == State.RUNNING).values(lease_expires_at=0.0))


def overdue(db: Connection, tables: tuple[Table, ...]) -> list[Table]:
    """Those that have work whose lease has run out. It takes no lock."""
    return list(compress(tables, db.execute(_overdue(tables)).one()))


@cache
def _overdue(tables: tuple[Table, ...]) -> Executable:
    return select(
        *(
            exists().where(in_state(table, State.RUNNING), table.c.lease_expires_at < Now())
            for table in tables
        )
    )


def rescue(db: Connection, table: Table) -> list[str]:
    """Take work away from workers that stopped renewing it, and return its ids."""
    cause = "its worker stopped answering each time; the work may be taking all of that machine's memory"
    return take_back(db, table, cause, _is_due_for_rescue(table))


@lru_cache
def _is_due_for_rescue(table: Table) -> ColumnElement[bool]:
    """Suspects go back one at a time, so that the innocent are not lost with the guilty again and again."""
    other = table.alias()
    suspects = select(other.c.id).where(other.c.state == State.RUNNING, other.c.expiries >= SUSPECT_EXPIRIES)
    # One that is at work keeps the turn. Otherwise it goes to the one that has had the fewest.
    has_turn = suspects.order_by(other.c.lease_expires_at < Now(), other.c.expiries, other.c.id).limit(1)
    may_go = or_(
        table.c.expiries < SUSPECT_EXPIRIES,
        table.c.cancel_requested,
        table.c.id == has_turn.scalar_subquery(),
    )
    return (table.c.lease_expires_at < Now()) & may_go


def take_back(db: Connection, table: Table, cause: str, *conditions: ColumnElement[bool]) -> list[str]:
    """End the running attempts that meet the conditions, blaming their hosts, and return their ids."""
    query = select(table.c.id, table.c.attempt).where(table.c.state == State.RUNNING, *conditions)
    query = query.with_for_update(skip_locked=True, key_share=True, of=table)
    leases = [Lease(table, id, attempt, seconds=0) for id, attempt in db.execute(query).all()]
    for lease in leases:
        record_loss(db, lease, cause)
    return [lease.id for lease in leases]


def _strike(db: Connection, lease: Lease, counter: str, limit: int, cause: str) -> None:
    row = _fenced(db, lease, _changing(lease.table).values({counter: lease.table.c[counter] + 1}))
    after_commit(db, happenings.struck, lease.table.name, counter)
    if row[counter] < limit or row["cancel_requested"]:
        hand_back(db, lease)
    else:
        end(db, lease, State.FAILED, error=f"gave up after {lease.attempt} attempts: {cause}")


def _fenced(
    db: Connection, lease: Lease, change: Update, additions: Additions = (), **values: Any
) -> RowMapping:
    """`change` comes from `_changing`, and `values` has its parameters and any further columns to set."""
    row = bulk.after(db, change, {"own_id": lease.id, "own_attempt": lease.attempt, **values}, additions)
    if row is None:
        raise LeaseLost(lease.id)
    return row


@cache
def _changing(table: Table) -> Update:
    column = table.c
    own = column.id == bindparam("own_id"), column.attempt == bindparam("own_attempt")
    return (
        update(table)
        .where(*own, column.state == State.RUNNING)
        .returning(column.cancel_requested, column.crashes, column.expiries)
    )


@cache
def _renewing(table: Table) -> Update:
    return _changing(table).values(lease_expires_at=Now() + bindparam("seconds"))


@cache
def _ending(table: Table, *, announces: bool) -> Update:
    ending = _changing(table).values(ended_at=Now(), lease_expires_at=None)
    return ending.returning(notice(table, with_row=table is jobs)) if announces else ending
