"""Deleting a project."""

from contextlib import suppress
from functools import partial

from sqlalchemy import select

from optserve_store import batches, datasets, grades, jobs, outputs, projects, tables
from optserve_store.comparisons import lifecycle
from optserve_store.comparisons.tables import comparisons
from optserve_store.errors import NotFound
from optserve_store.store import Store


def delete_project(store: Store, name: str, *, purge: bool) -> None:
    """If this is cut short, the project stays closed, and a repeat finishes the work."""
    projects.close(store.database, name, purge=purge)
    # What needs a thing goes before it.
    for table, remove in (
        (comparisons, partial(lifecycle.remove, store)),
        (tables.predictions, partial(outputs.remove, store, tables.predictions)),
        (tables.batches, partial(batches.remove, store)),
        (tables.grades, partial(grades.remove, store)),
        (tables.jobs, partial(jobs.remove, store)),
        (tables.datasets, partial(datasets.remove, store)),
    ):
        with store.database.read() as db:
            ids = db.scalars(select(table.c.id).filter_by(project=name).order_by(table.c.id.desc())).all()
        for id in ids:
            with suppress(NotFound):
                remove(id)
    projects.forget(store.database, name)
