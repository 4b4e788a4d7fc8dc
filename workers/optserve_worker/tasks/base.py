"""A kind of work: what to ask of the solver process, and what to store of its replies."""

from abc import ABC, abstractmethod
from typing import ClassVar

from sqlalchemy import Connection, RowMapping, Select, Table

from optserve_store import leases
from optserve_store.leases import Lease
from optserve_store.store import Store
from optserve_worker.protocol import Batch, Done, Request


class Task(ABC):
    table: ClassVar[Table]
    can_be_cut_short = False  # Whether killing it now would leave a result worth having.

    def __init__(self, store: Store, row: RowMapping) -> None:
        self.store = store
        self.row = row
        self.lease = Lease(self.table, row["id"], row["attempt"], store.settings.lease_seconds)

    @staticmethod
    @abstractmethod
    def next_in_line(pool: str) -> Select[str]: ...

    @abstractmethod
    def request(self) -> Request:
        """Raises InputError if the work cannot run."""

    def record(self, db: Connection, batch: Batch | None) -> bool:
        """Renew the lease and store any progress. True means that the work has been asked to stop."""
        return leases.renew(db, self.lease)

    def recorded(self) -> None:  # noqa: B027 (optional)
        """Runs once `record` is committed."""

    def saved(self) -> int | None:
        """The iteration of its newest checkpoint, or None for work that takes none."""
        return None

    def finishes_at_once(self) -> bool:
        """Whether `finish` would now be a single statement."""
        return False

    @abstractmethod
    def finish(self, db: Connection, done: Done) -> None: ...

    def tidy(self) -> None:  # noqa: B027 (optional)
        """Runs after the attempt, however it ended."""
