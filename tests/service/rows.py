"""For tests that work on a store with no server."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import event

from optserve_store import jobs
from optserve_store.spec import JobSpec
from optserve_store.store import Store
from tests.service.examples import FIT_B


def enqueue(store: Store, **fields: object) -> str:
    with store.database.write() as db:
        return jobs.add(db, JobSpec.model_validate({"dataset": "none", "problem": FIT_B, **fields}), None)


@contextmanager
def statements(store: Store) -> Iterator[list[tuple]]:
    """The statements that are run during the block, with their parameters."""
    seen = []

    def note(_connection, _cursor, statement, parameters, *_) -> None:
        seen.append((statement, parameters))

    event.listen(store.database.engine, "before_cursor_execute", note)
    yield seen
    event.remove(store.database.engine, "before_cursor_execute", note)
