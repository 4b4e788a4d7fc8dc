"""Cancelling, which is the same for every work table."""

from sqlalchemy import Connection, Table, case, update

from optserve_store import happenings, rows
from optserve_store.changes import announce
from optserve_store.database import Now, after_commit
from optserve_store.tables import UNFINISHED, State


def request(db: Connection, table: Table, id: str) -> None:
    """End queued work, ask running work to stop, and leave work that has ended as it is."""
    rows.find(db, table, id)
    queued = table.c.state == State.QUEUED
    changed = db.execute(
        update(table)
        .where(table.c.id == id, table.c.state.in_(UNFINISHED))
        .values(
            cancel_requested=True,
            state=case((queued, State.CANCELLED), else_=table.c.state),
            ended_at=case((queued, Now())),
        )
        .returning(table.c.state, table.c.attempt)
    ).first()
    if changed and changed.state == State.CANCELLED:
        after_commit(db, happenings.ended, table.name, id, changed.attempt, changed.state)
    announce(db, id)
