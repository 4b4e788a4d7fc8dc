"""Parsing a dataset."""

from sqlalchemy import Connection

from optserve.data import FORMAT_VERSION, Description
from optserve_store import datasets, leases, projects, s3, scoping, tables
from optserve_store.storage import quota
from optserve_store.tables import State
from optserve_worker.child.parsing import Allowance, Parsing
from optserve_worker.protocol import Done
from optserve_worker.tasks.base import Task


class ParseDataset(Task):
    table = tables.datasets
    next_in_line = staticmethod(datasets.next_in_line)

    def request(self) -> Parsing:
        dataset, like = datasets.Dataset(**self.row), None
        settings = projects.settings(scoping.within(self.store, dataset.project))
        self._limits = Allowance.of(settings)
        if dataset.url:  # The operator may have taken the prefix away since.
            s3.check(settings, dataset.url, "read")
        if dataset.like_id:
            like = Description.from_json(datasets.usable(self.store, dataset.like_id).description or {})
        y = datasets.usable(self.store, dataset.options["y"]).arrays if "y" in dataset.options else None
        options = datasets.read_options(dataset.options)
        source = dataset.url or datasets.source_prefix(dataset.id)
        return Parsing(
            source, self._arrays, dataset.name, options, like, y, settings.max_upload_bytes, self._limits
        )

    def finish(self, db: Connection, done: Done) -> None:
        try:
            self._check_room(db, done.value["stored_bytes"])
        except quota.OverQuota as error:
            leases.end(db, self.lease, State.FAILED, error=str(error))
            return
        overview = done.value["description"] | {"table": []}
        values = {"overview": overview, "arrays": self._arrays, "format_version": FORMAT_VERSION}
        leases.end(db, self.lease, State.FINISHED, **done.value, **values)

    def _check_room(self, db: Connection, size: int) -> None:
        """Work that waits for the dataset has been accepted, and is not to be lost to the quota."""
        if self._limits.quota is not None and not datasets.waiting_for(db, self.lease.id):
            own = self.row["stored_bytes"] or 0
            quota.room(db, self.row["project"], self._limits.quota, size, "the parsed dataset", own)

    def tidy(self) -> None:
        datasets.drop_unused_arrays(self.store, self.lease.id, self.lease.attempt)

    @property
    def _arrays(self) -> str:
        return datasets.arrays_prefix(self.lease.id, self.lease.attempt)
