"""The whole state of a method, which a job that stops short leaves for a job that continues it."""

from sqlalchemy import Connection, delete, false, insert, literal, select

from optserve_store import bulk
from optserve_store.tables import states

_c = states.c


def keep(db: Connection, job_id: str, data: bytes) -> None:
    bulk.add(db, states, [{"job_id": job_id, "is_final": True, "data": data}])


def pass_on(db: Connection, job_id: str, parent_id: str) -> None:
    """The job gets its own copy, if there is one to be had, so the parent may then be deleted."""
    copy = select(literal(job_id), false(), _c.data).where(_c.job_id == parent_id, _c.is_final)
    db.execute(insert(states).from_select(["job_id", "is_final", "data"], copy))


def inherited(db: Connection, job_id: str) -> bytes | None:
    data: bytes | None = db.scalar(select(_c.data).filter_by(job_id=job_id, is_final=False))
    return data


def drop_inherited(db: Connection, job_id: str) -> None:
    db.execute(delete(states).filter_by(job_id=job_id, is_final=False))
