"""Deleting a project."""

from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import Table, select

from optserve_store import batches, datasets, grades, jobs, outputs, projects, tables
from optserve_store.comparisons import lifecycle
from optserve_store.comparisons.tables import comparisons
from optserve_store.errors import NotFound
from optserve_store.store import Store

# What needs a thing comes before it.
REMOVERS: dict[Table, Callable[[Store, str], None]] = {
    comparisons: lifecycle.remove,
    tables.predictions: lambda store, id: outputs.remove(store, tables.predictions, id),
    tables.batches: batches.remove,
    tables.grades: grades.remove,
    tables.jobs: jobs.remove,
    tables.datasets: datasets.remove,
}


def delete_project(store: Store, name: str, *, purge: bool) -> None:
    """If this is cut short, the project stays closed, and a repeat finishes the work."""
    projects.close(store.database, name, purge=purge)
    for table, remove in REMOVERS.items():
        with store.database.read() as db:
            ids = db.scalars(select(table.c.id).filter_by(project=name).order_by(table.c.id.desc())).all()
        for id in ids:
            with suppress(NotFound):
                remove(store, id)
    projects.forget(store.database, name)
