"""Parsing a dataset."""

from sqlalchemy import Connection

from optserve.data import FORMAT_VERSION, ReadOptions
from optserve_store import datasets, leases, tables
from optserve_store.tables import State
from optserve_worker.protocol import Done, Parse
from optserve_worker.tasks.base import Task


class ParseDataset(Task):
    table = tables.datasets
    next_in_line = staticmethod(datasets.next_in_line)

    def request(self) -> Parse:
        given = self.row["options"]
        options = {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
        source = datasets.source_prefix(self.lease.id)
        return Parse(source, self._arrays, self.row["name"], ReadOptions(**options))  # type: ignore[arg-type]

    def finish(self, db: Connection, done: Done) -> None:
        values = {"description": done.value, "arrays": self._arrays, "format_version": FORMAT_VERSION}
        leases.end(db, self.lease, State.FINISHED, **values)

    def tidy(self) -> None:
        datasets.drop_unused_arrays(self.store, self.lease.id, self.lease.attempt)

    @property
    def _arrays(self) -> str:
        return datasets.arrays_prefix(self.lease.id, self.lease.attempt)
