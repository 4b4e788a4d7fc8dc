"""The index that a `neighbors` job builds. It has its own copy of the sites, and lasts as long as the job."""

import shutil
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import RowMapping, select
from sqlalchemy.exc import OperationalError

from optserve.neighbors import Index
from optserve_store.blobs import Blobs
from optserve_store.errors import NotFound
from optserve_store.store import Store
from optserve_store.tables import State, jobs

CAPACITY = 8  # Indexes that a process keeps mapped.
LOOK_SECONDS = 30.0

_mapped: dict[str, Index] = {}  # By job, the least recently used first.
_mapping = threading.Lock()


def builds_one(spec: Mapping[str, Any]) -> bool:
    return bool(spec["problem"]["kind"] == "neighbors")


def prefix(id: str, attempt: int) -> str:
    # Each attempt has its own, so one that was given up cannot overwrite its successor's files.
    return f"indexes/{id}/{attempt}"


def publish(blobs: Blobs, prefix: str, index: Index) -> None:
    index.query(index.points[:1])  # Compiles here what a query through the API would have to.
    shutil.rmtree(blobs.path(prefix), ignore_errors=True)  # A power cut may have this attempt made twice.
    try:
        index.save(blobs.path(prefix))
        blobs.publish(prefix)
    finally:
        blobs.evict(prefix)


def mapped(store: Store, id: str, attempt: int) -> Index:
    """The index of a job that has built one."""
    with _mapping:
        index = _mapped.pop(id, None)
        if index is not None:
            _mapped[id] = index
            return index
    index = _load(store.blobs, id, attempt)
    with _mapping:
        _mapped[id] = index
        for stale in list(_mapped)[:-CAPACITY]:
            del _mapped[stale]
    threading.Thread(target=_watch, args=(store, id), name="optserve-index", daemon=True).start()
    return index


def _load(blobs: Blobs, id: str, attempt: int) -> Index:
    try:
        if not blobs.remote:
            return Index.load(blobs.path(prefix(id, attempt)))
        with TemporaryDirectory(prefix="optserve-") as folder:  # A map outlasts its file's name.
            blobs.copy(prefix(id, attempt), Path(folder))
            return Index.load(folder)
    except FileNotFoundError:
        raise NotFound(f"the index of job {id} has been deleted; submit the job again") from None


def _watch(store: Store, id: str) -> None:
    """Let go of an index that another process deletes, since a mapped file keeps its disk space."""
    while id in _mapped:
        time.sleep(LOOK_SECONDS)
        with suppress(OperationalError):
            if _standing(store, id) is None:
                _unmap(id)


def _unmap(id: str) -> None:
    with _mapping:
        _mapped.pop(id, None)


def _standing(store: Store, id: str) -> RowMapping | None:
    with store.database.read() as db:
        return db.execute(select(jobs.c.state, jobs.c.attempt).filter_by(id=id)).mappings().first()


def remove(store: Store, id: str, spec: Mapping[str, Any]) -> None:
    """After the job's row has been deleted."""
    if builds_one(spec):
        _unmap(id)
        store.blobs.delete(f"indexes/{id}")


def drop_unused(store: Store, job: RowMapping) -> None:
    """Delete what attempts up to this one, all of which are over, wrote in vain."""
    if not builds_one(job["spec"]):
        return
    # The row decides, since a commit that seemed to fail may have gone through.
    if (now := _standing(store, job["id"])) is None:
        remove(store, job["id"], job["spec"])
        return
    for attempt in range(1, job["attempt"] + 1):
        if attempt != now["attempt"] or now["state"] not in (State.RUNNING, State.FINISHED):
            store.blobs.delete(prefix(job["id"], attempt))
