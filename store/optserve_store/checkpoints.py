"""The checkpoints of cluster jobs. Each rank stores its own, and only a whole set of one iteration counts.

Rank 0 stores the trace up to a checkpoint in the same transaction, so a whole set has its trace too.
"""

from typing import Any

from sqlalchemy import Connection, Row, RowMapping, delete, exists, false, func, insert, select, update

from optserve_store import trace
from optserve_store.leases import Lease
from optserve_store.tables import UNFINISHED, checkpoints, jobs

_c = checkpoints.c


def save(db: Connection, lease: Lease, rank: int, nodes: int, iteration: int, data: bytes) -> None:
    """Store one rank's, and drop those of its own that a whole set has replaced."""
    own = {"job_id": lease.id, "attempt": lease.attempt, "rank": rank}
    db.execute(insert(checkpoints), own | {"iteration": iteration, "data": data})
    if whole := _newest_whole(db, lease.id, nodes):
        db.execute(delete(checkpoints).filter_by(**own).where(_c.iteration < whole.iteration))


def load(db: Connection, lease: Lease, rank: int) -> bytes | None:
    """What `rewind` left for this attempt to go on from."""
    own = select(_c.data).filter_by(job_id=lease.id, attempt=lease.attempt, rank=rank)
    data: bytes | None = db.scalar(own)
    return data


def rewind(db: Connection, job: RowMapping) -> None:
    """Pass the newest whole set to the job's new attempt, and cut the trace back to it.

    A rank of an old attempt may still store one afterwards. Under the old number, it joins no set.
    """
    id, progress = job["id"], None
    if (whole := _newest_whole(db, id, job["nodes"])) and _pass_on(db, job, whole):
        trace.cut(db, id, whole.iteration)
        last, progress = trace.metric(db, id, whole.iteration), job["progress"]
        assert last is not None
        gap = trace.gap(last, progress["lower_bound"])
        progress |= {"iteration": last.iteration, "seconds": last.seconds, "objective": last.objective}
        progress |= {"gap": gap}
    else:
        trace.clear(db, id)
    kept = _c.attempt == job["attempt"] if progress else false()
    db.execute(delete(checkpoints).where(_c.job_id == id, ~kept))
    db.execute(update(jobs).where(jobs.c.id == id).values(progress=progress))


def _pass_on(db: Connection, job: RowMapping, whole: Row[Any, Any]) -> bool:
    """False if a late rank has just replaced its part."""
    chosen = update(checkpoints).filter_by(job_id=job["id"], attempt=whole.attempt, iteration=whole.iteration)
    return bool(db.execute(chosen.values(attempt=job["attempt"])).rowcount == job["nodes"])


def drop_unwanted(db: Connection) -> None:
    """Delete those of the jobs that have ended."""
    wanted = exists().where(jobs.c.id == _c.job_id, jobs.c.state.in_(UNFINISHED))
    db.execute(delete(checkpoints).where(~wanted))


def _newest_whole(db: Connection, job_id: str, nodes: int) -> Row[Any, Any] | None:
    sets = select(_c.attempt, _c.iteration).where(_c.job_id == job_id).group_by(_c.attempt, _c.iteration)
    return db.execute(sets.having(func.count() == nodes).order_by(_c.iteration.desc()).limit(1)).first()
