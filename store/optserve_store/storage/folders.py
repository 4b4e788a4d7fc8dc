"""Finds the files that a kill has left behind.

A folder is deleted only on the database's word that its owner was deleted or has ended. One that the
database has never heard of is a stray, and is kept: the database may be the wrong one, or an old copy.
"""

from collections.abc import Iterator, Sequence
from enum import Enum, auto

from sqlalchemy import RowMapping, Table, delete, select, update

from optserve_store import datasets, indexes, outputs, rows, tables
from optserve_store.database import Now
from optserve_store.storage import multipart
from optserve_store.storage.tables import tombstones, uploads
from optserve_store.storage.uploads import give_up
from optserve_store.store import Store
from optserve_store.tables import UNFINISHED, State

# A worker that was frozen may write again after its work has been deleted.
TOMBSTONE_SECONDS = 7 * 86_400
AT_A_TIME = 1000

# The folders of storage. Each has a folder for a row of this table, named by its id.
OWNERS = {
    "datasets": tables.datasets,
    "predictions": tables.predictions,
    "batches": tables.batches,
    "indexes": tables.jobs,
    "checkpoints": tables.jobs,
}


class Fate(Enum):
    """Of a folder's owner, if it has no row of work."""

    UPLOADING = auto()
    DELETED = auto()
    UNKNOWN = auto()


def drop_abandoned_uploads(store: Store) -> None:
    overdue = uploads.c.expires_at < Now()
    with store.database.read() as db:
        ids = db.scalars(select(uploads.c.id).where(overdue)).all()
    for id in ids:
        # If it has been parsed, it was completed after this copy of the database was made.
        was_parsed = any(name != "source" for name in store.blobs.folders(datasets.prefix(id)))
        with store.database.write() as db:
            if was_parsed:
                db.execute(delete(uploads).where(uploads.c.id == id, overdue))
            is_given_up = not was_parsed and give_up(db, uploads.c.id == id, overdue)
        if is_given_up:
            store.blobs.delete(datasets.prefix(id))


def walk(store: Store) -> list[str]:
    """Look at every folder in storage, and give the strays."""
    with store.database.write() as db:
        db.execute(update(tombstones).filter_by(expires_at=None).values(expires_at=Now() + TOMBSTONE_SECONDS))
    strays = []
    for root, table in OWNERS.items():
        for id, owner in _owners(store, table, store.blobs.folders(root)):
            if owner is Fate.UNKNOWN:
                strays.append(f"{root}/{id}")
            elif isinstance(owner, Fate) or root == "checkpoints":
                store.blobs.delete(f"{root}/{id}")
            elif owner["attempt"] > 1 or owner["state"] != State.FINISHED:
                _drop_attempts(store, table, owner)
    if store.blobs.remote:
        _abort_multipart_uploads(store)
    with store.database.write() as db:
        db.execute(delete(tombstones).where(tombstones.c.expires_at < Now()))
    return strays


def _owners(store: Store, table: Table, names: Sequence[str]) -> Iterator[tuple[str, RowMapping | Fate]]:
    """Those of the names that are ids, and are not in use."""
    ids = list(filter(rows.is_id, names))
    columns = [table.c[name] for name in ("id", "state", "attempt", "spec") if name in table.c]
    for start in range(0, len(ids), AT_A_TIME):
        some = ids[start : start + AT_A_TIME]
        known: dict[str, RowMapping | Fate] = dict.fromkeys(some, Fate.UNKNOWN)
        with store.database.read() as db:
            # In the order of an id's life, so that one that moves on meanwhile is not missed.
            for query, fate in (
                (select(uploads.c.id), Fate.UPLOADING),
                (select(*columns), None),
                (select(tombstones.c.id), Fate.DELETED),
            ):
                chosen = query.where(rows.among(db, query.selected_columns.id, some))
                known |= {row["id"]: fate or row for row in db.execute(chosen).mappings()}
        for id, owner in known.items():
            if owner is not Fate.UPLOADING and (isinstance(owner, Fate) or owner["state"] not in UNFINISHED):
                yield id, owner


def _drop_attempts(store: Store, table: Table, row: RowMapping) -> None:
    if table is tables.datasets:
        datasets.drop_unused_arrays(store, row["id"], row["attempt"])
    elif table is tables.jobs:
        indexes.drop_unused(store, row)
    else:
        outputs.drop_unused(store, table, row["id"], row["attempt"])


def _abort_multipart_uploads(store: Store) -> None:
    for key, abort in multipart.unfinished(store.storage_url):
        root, *names = key.split("/")
        for _, owner in _owners(store, OWNERS[root], names[:1]) if root in OWNERS else ():
            if owner is not Fate.UNKNOWN:
                abort()
