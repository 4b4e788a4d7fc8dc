"""Cancelling, which is the same for every work table."""

from sqlalchemy import Connection, Table, case, or_, update

from optserve_store import happenings, rows
from optserve_store.changes import announce
from optserve_store.database import Now, after_commit
from optserve_store.settings import Settings
from optserve_store.tables import UNFINISHED, State

# Beyond the grace, how long a worker may be silent before cancelled work ends without it.
SILENCE_SECONDS = 1.0


def request(db: Connection, table: Table, id: str, settings: Settings) -> None:
    """End work that nobody is running, ask running work to stop, and leave ended work as it is.

    The lease is cut short, which a live worker undoes at its next beat.
    """
    rows.find(db, table, id)
    spare = max(0.0, settings.lease_seconds - settings.cancel_grace_seconds - SILENCE_SECONDS)
    expiry = table.c.lease_expires_at - case((table.c.cancel_requested, 0.0), else_=spare)
    is_unattended = or_(table.c.state == State.QUEUED, table.c.lease_expires_at < Now())
    changed = db.execute(
        update(table)
        .where(table.c.id == id, table.c.state.in_(UNFINISHED))
        .values(cancel_requested=True, lease_expires_at=expiry)
        .returning(table.c.attempt, is_unattended.label("is_unattended"))
    ).first()
    if changed and changed.is_unattended:
        ending = {"state": State.CANCELLED, "ended_at": Now(), "lease_expires_at": None}
        db.execute(update(table).filter_by(id=id).values(ending))
        after_commit(db, happenings.ended, table.name, id, changed.attempt, State.CANCELLED)
    announce(db, id)
