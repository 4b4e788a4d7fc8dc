"""The checkpoints of running jobs. Each rank stores its own, and only a whole set of one iteration counts.

The bytes go to a blob, since they grow with the data, and then a row records them. Rank 0 stores the
trace up to a checkpoint in the same transaction as its row, so a whole set has its trace too.
A job outside the cluster pool has the one rank 0.
"""

import shutil
import threading
from collections.abc import Collection
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from obstore.exceptions import BaseError as StorageError
from sqlalchemy import Connection, Row, RowMapping, delete, exists, false, func, insert, select, update

from optserve import Checkpoint, records
from optserve_store import trace
from optserve_store.blobs import Blobs
from optserve_store.leases import Lease
from optserve_store.tables import UNFINISHED, checkpoints, jobs

_c = checkpoints.c
_IS_UNWANTED = ~exists().where(jobs.c.id == _c.job_id, jobs.c.state.in_(UNFINISHED))
_AN_UNWANTED = select(_c.job_id).where(_IS_UNWANTED).limit(1)

# A state of another release may read well and still mean something else, so it is never used.
RELEASE = version("optserve")


def prefix(job_id: str) -> str:
    return f"checkpoints/{job_id}"


def write(blobs: Blobs, blob: str, checkpoint: Checkpoint) -> None:
    folder = blobs.path(blob)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "state").open("wb") as file:
            records.write(checkpoint, file, RELEASE)
        blobs.publish(blob)
    except Exception:
        shutil.rmtree(folder, ignore_errors=True)  # The disk may be full.
        raise
    blobs.evict(blob)


def read(blobs: Blobs, blob: str) -> Checkpoint:
    try:
        with (blobs.fetch(blob) / "state").open("rb") as file:
            checkpoint: Checkpoint = records.read(file, RELEASE)
            return checkpoint
    finally:
        blobs.evict(blob)


def discard(blobs: Blobs, prefixes: Collection[str]) -> None:
    """On a thread of its own, so that storage that is away holds up no lease. Leftovers are swept later."""

    def delete_all() -> None:
        with suppress(StorageError):
            for each in prefixes:
                blobs.delete(each)

    if prefixes:
        threading.Thread(target=delete_all, name="optserve-discard", daemon=True).start()


def add(db: Connection, lease: Lease, rank: int, nodes: int, iteration: int, blob: str) -> list[str]:
    """Record one rank's. Returns its blobs that a whole set has replaced, to delete after the commit."""
    own = {"job_id": lease.id, "attempt": lease.attempt, "rank": rank}
    db.execute(delete(checkpoints).filter_by(**own, iteration=iteration))  # This may be a second try.
    db.execute(insert(checkpoints), own | {"iteration": iteration, "blob": blob})
    if (whole := _newest_whole(db, lease.id, nodes)) is None:
        return []
    replaced = delete(checkpoints).filter_by(**own).where(_c.iteration < whole.iteration)
    return list(db.scalars(replaced.returning(_c.blob)))


def newest(db: Connection, job_id: str, nodes: int) -> int:
    """The iteration that a new attempt would go on from."""
    whole = _newest_whole(db, job_id, nodes)
    return whole.iteration if whole else 0


def start_over(db: Connection, job_id: str) -> None:
    trace.clear(db, job_id)
    db.execute(delete(checkpoints).filter_by(job_id=job_id))


def to_resume(db: Connection, lease: Lease, rank: int) -> str | None:
    """The blob that `rewind` left for this rank to go on from."""
    blob: str | None = db.scalar(select(_c.blob).filter_by(job_id=lease.id, attempt=lease.attempt, rank=rank))
    return blob


def rewind(db: Connection, job: RowMapping) -> None:
    """Pass the newest whole set to the job's new attempt, and cut the trace back to it.

    A rank of an old attempt may still store one afterwards. Under the old number, it joins no set.
    """
    id, progress = job["id"], None
    whole = _newest_whole(db, id, job["nodes"])
    if whole and (last := trace.metric(db, id, whole.iteration)) and _pass_on(db, job, whole):
        trace.cut(db, id, whole.iteration)
        progress = job["progress"]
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


def any_unwanted(db: Connection) -> bool:
    return db.scalar(_AN_UNWANTED) is not None


def drop_unwanted(db: Connection) -> set[str]:
    """Forget those of the jobs that have ended or are deleted. Returns the prefixes of their blobs."""
    return set(map(prefix, db.scalars(delete(checkpoints).where(_IS_UNWANTED).returning(_c.job_id))))


def _newest_whole(db: Connection, job_id: str, nodes: int) -> Row[Any, Any] | None:
    sets = select(_c.attempt, _c.iteration).where(_c.job_id == job_id).group_by(_c.attempt, _c.iteration)
    return db.execute(sets.having(func.count() == nodes).order_by(_c.iteration.desc()).limit(1)).first()
