"""How many bytes each project holds.

Work is measured after it has ended, when somebody asks or the sweeper comes by, so ending it costs no more.
"""

from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Table,
    bindparam,
    delete,
    func,
    insert,
    literal,
    select,
    union_all,
    update,
)

from optserve_store import indexes, tables
from optserve_store.blobs import Blobs
from optserve_store.storage.tables import ledger, uploads
from optserve_store.store import Store
from optserve_store.tables import State

WORK = (tables.datasets, tables.jobs, tables.grades, tables.predictions, tables.batches)
KINDS = tuple(table.name for table in (*WORK, uploads))

# About what a database takes for a row, with its indexes.
WORK_ROW_BYTES, METRIC_BYTES = 2000, 200

AT_A_TIME = 200
LONGEST_LEDGER = 100


def of(store: Store, project: str) -> dict[str, int]:
    """By kind."""
    measure(store, project)
    with store.database.read() as db:
        query = select(ledger.c.kind, func.sum(ledger.c.bytes), func.count()).filter_by(project=project)
        found = db.execute(query.group_by(ledger.c.kind)).all()
    if sum(entries for _, _, entries in found) > LONGEST_LEDGER:
        add_up(store, project)
    return dict.fromkeys(KINDS, 0) | {kind: int(size) for kind, size, _ in found}


def total(db: Connection, project: str) -> int:
    """Of what has been measured."""
    return int(db.scalar(select(func.sum(ledger.c.bytes)).filter_by(project=project)) or 0)


def add_up(store: Store, project: str) -> None:
    """Replace a project's entries with their sums."""
    with store.database.write() as db:
        lock(db, project)
        sums: dict[str, int] = {}
        for _, kind, size in db.execute(delete(ledger).filter_by(project=project).returning(ledger)):
            sums[kind] = sums.get(kind, 0) + size
        if kept := [{"project": project, "kind": kind, "bytes": sums[kind]} for kind in sums if sums[kind]]:
            db.execute(insert(ledger), kept)


def lock(db: Connection, project: str) -> None:
    """Wait for others that are deciding by the project's total. Adding work to it does not wait for this."""
    db.execute(select(tables.projects.c.name).filter_by(name=project).with_for_update(key_share=True))


def settle(store: Store) -> None:
    """Measure and add up for every project, so that little is left for a request to do."""
    measure(store)
    long = select(ledger.c.project).group_by(ledger.c.project).having(func.count() > len(KINDS))
    spent = select(ledger.c.project).group_by(ledger.c.project).having(func.sum(ledger.c.bytes) == 0)
    with store.database.read() as db:
        projects = db.scalars(long.union(spent)).all()
    for project in projects:
        add_up(store, project)


def measure(store: Store, project: str | None = None) -> None:
    """Give a size to the work that has ended without one."""
    asking = (select(literal(at)).where(_due(table, project).exists()) for at, table in enumerate(WORK))
    with store.database.read() as db:
        behind = db.scalars(union_all(*asking)).all()
    for table in (WORK[at] for at in behind):
        while _measure_some(store, table, project) == AT_A_TIME:
            pass


def _due(table: Table, project: str | None) -> Any:
    query = select(table.c.id).where(table.c.stored_bytes.is_(None), table.c.ended_at.is_not(None))
    return query if project is None else query.filter_by(project=project)


def _measure_some(store: Store, table: Table, project: str | None) -> int:
    columns = (table.c[name] for name in ("state", "attempt", "spec", "arrays") if name in table.c)
    query = _due(table, project).add_columns(*columns, _known_bytes(table).label("known"))
    with store.database.read() as db:
        found = db.execute(query.limit(AT_A_TIME)).all()
    sizes = [
        {"work": row.id, "bytes": int(row.known) + _file_bytes(store.blobs, table, row)} for row in found
    ]
    if not sizes:
        return 0
    # A row that is locked is being measured or deleted by someone else.
    free = _due(table, None).where(table.c.id == bindparam("work"))
    free = free.with_for_update(skip_locked=True, key_share=True)
    statement = update(table).where(table.c.id == free.correlate(None).scalar_subquery())
    with store.database.write() as db:
        return db.execute(statement.values(stored_bytes=bindparam("bytes")), sizes).rowcount


def _known_bytes(table: Table) -> ColumnElement[int]:
    """What a row's columns and the rows that belong to it add up to."""
    if table is tables.datasets:
        return literal(0)
    size: ColumnElement[int] = literal(WORK_ROW_BYTES)
    if "output_bytes" in table.c:
        size += func.coalesce(table.c.output_bytes, 0)
    for part in tables.metadata.tables.values():
        if any(key.references(table) for key in part.foreign_keys):
            own = next(key.parent for key in part.foreign_keys) == table.c.id
            lengths = [func.length(part.c[name]) for name in ("data", "encoder") if name in part.c]
            for each in [literal(METRIC_BYTES)] if part is tables.metrics else lengths:
                size += select(func.coalesce(func.sum(each), 0)).where(own).scalar_subquery()
    return size


def _file_bytes(blobs: Blobs, table: Table, row: Row[Any]) -> int:
    """What only storage knows: an index, or a dataset from before sizes were kept."""
    if table is tables.datasets:
        return sum(map(blobs.size, filter(None, [f"{table.name}/{row.id}/source", row.arrays])))
    if table is tables.jobs and row.state == State.FINISHED and indexes.builds_one(row.spec):
        return blobs.size(indexes.prefix(row.id, row.attempt))
    return 0
