"""Deleting in bulk: a whole project, or what is past its retention."""

from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import ColumnElement, Table, exists, select

from optserve_store import batches, datasets, grades, jobs, outputs, projects, tables
from optserve_store.comparisons import lifecycle
from optserve_store.comparisons.tables import comparisons, runs
from optserve_store.database import Now
from optserve_store.errors import Conflict, NotFound
from optserve_store.store import Store
from optserve_store.tables import UNFINISHED

DAY = 86_400
# A project that has been closed for this long is taken to have lost the request that was deleting it.
CLOSING_SECONDS = 60.0

# What needs a thing goes before it.
REMOVERS: dict[Table, Callable[..., None]] = {
    comparisons: lifecycle.remove,
    tables.predictions: lambda store, id: outputs.remove(store, tables.predictions, id),
    tables.batches: batches.remove,
    tables.grades: grades.remove,
    tables.jobs: jobs.remove,
    tables.datasets: datasets.remove,
}


def delete_project(store: Store, name: str, *, purge: bool) -> None:
    """If this is cut short, the project stays closed, and a repeat or the sweeper finishes the work."""
    projects.close(store.database, name, purge=purge)
    _empty(store, name)


def finish_deleting(store: Store) -> None:
    closed = select(tables.projects.c.name).where(tables.projects.c.closed_at < Now() - CLOSING_SECONDS)
    with store.database.read() as db:
        names = db.scalars(closed).all()
    for name in names:
        _empty(store, name)


def _empty(store: Store, name: str) -> None:
    # Another process may finish first, and the name be taken again.
    is_closed = exists().where(tables.projects.c.name == name, tables.projects.c.closed_at.is_not(None))
    for table in REMOVERS:
        _remove(store, table, (NotFound,), [table.c.project == name, is_closed])
    projects.forget(store.database, name)


def expire(store: Store) -> None:
    """Delete what ended longer ago than its project keeps things."""
    with store.database.read() as db:
        own = db.execute(select(tables.projects.c.name, tables.projects.c.retention_days)).all()
    for name, own_days in own:
        if days := own_days or store.settings.retention_days:
            for table in REMOVERS:
                old = [table.c.project == name, table.c.ended_at < Now() - days * DAY]
                _remove(store, table, (NotFound, Conflict), old, *_unused(table))


def _unused(table: Table) -> list[ColumnElement[bool]]:
    if table is tables.datasets:  # So one that is in use lasts as long as its latest result.
        users = (column for column in datasets.USERS if column is not table.c.like_id)
        return [~exists().where(column == table.c.id) for column in users]
    if table is tables.jobs:
        waiting = select(tables.predictions.c.job_id).where(tables.predictions.c.state.in_(UNFINISHED))
        job = runs.c.run["job"].as_string()
        compared = select(job).where(job.is_not(None), comparisons.c.state.in_(UNFINISHED))
        compared = compared.select_from(runs.join(comparisons))
        return [table.c.comparison_id.is_(None), table.c.id.not_in(waiting), table.c.id.not_in(compared)]
    return []


def _remove(
    store: Store,
    table: Table,
    passed_over: tuple[type[Exception], ...],
    chosen: list[ColumnElement[bool]],
    *unused: ColumnElement[bool],
) -> None:
    """Newest first, and each in a transaction of its own, so that other writers get their turns.

    `unused` is checked again in that transaction, since new work may have come to need the row.
    """
    query = select(table.c.id).where(*chosen)
    with store.database.read() as db:
        ids = db.scalars(query.where(*unused).order_by(table.c.id.desc())).all()
    for id in ids:
        with store.database.read() as db:
            still_holds = db.scalar(query.where(table.c.id == id))
        if still_holds:
            with suppress(*passed_over):
                REMOVERS[table](store, id, *unused)
