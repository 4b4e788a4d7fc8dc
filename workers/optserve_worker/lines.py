"""Which work a worker takes next.

Parsing, grades and predictions are brief, and go first. Jobs and batches go by age. A timed run needs an
idle worker, so later ones wait behind it; but not while it is itself waiting for work that it found running.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile

from sqlalchemy import Select, select

from optserve_store import leases, tables, turns
from optserve_store.store import Store
from optserve_worker.tasks import SolveJob, Task

_LASTING = (tables.jobs, tables.batches)


@dataclass(frozen=True)
class Line:
    """The work of one kind that is waiting."""

    kind: type[Task]
    candidate: Select[str]
    is_timed: bool = False
    first: str = ""  # The id of the next, when it was looked at.

    @property
    def age(self) -> str:
        """Ids sort by age after their prefix. Brief work counts as the oldest."""
        return self.first.partition("_")[2] if self.kind.table in _LASTING else ""


def is_timed_next(waiting: list[Line]) -> bool:
    return bool(waiting) and waiting[0].is_timed


class Lines:
    def __init__(self, store: Store, pool: str, kinds: Sequence[type[Task]]) -> None:
        self._store = store
        one_machine = store.database.is_sqlite
        self._lines = [
            Line(kind, kind.next_in_line(pool).where(*turns.untimed(kind.table, one_machine=one_machine)))
            for kind in kinds
        ]
        firsts = [line.candidate for line in self._lines]
        if SolveJob in kinds:
            due = SolveJob.next_in_line(pool).where(*turns.timed(pool, one_machine=one_machine))
            firsts.append(due)
            self._lines.append(Line(SolveJob, due.where(turns.nothing_runs()) if one_machine else due, True))
        # As text, since filling in its many parameters would take longer than running it.
        look = select(*(first.scalar_subquery() for first in firsts))
        self._firsts = str(look.compile(store.database.engine, compile_kwargs={"literal_binds": True}))
        self._running: set[str] = set()
        self._timed_run, self._holding_it_up = "", set[str]()

    def waiting(self) -> list[Line]:
        """The lines that have work, in the order to serve them. It is one statement, and takes no lock."""
        with self._store.database.read() as db:
            firsts = db.exec_driver_sql(self._firsts).one()
        found = (replace(line, first=first) for line, first in zip(self._lines, firsts, strict=True) if first)
        return sorted(found, key=lambda line: line.age)

    def unhindered(self, waiting: list[Line]) -> list[Line]:
        """Those that may start beside other work."""
        if not is_timed_next(waiting):
            return list(takewhile(lambda line: not line.is_timed, waiting))
        if waiting[0].first != self._timed_run:
            self._timed_run, self._holding_it_up = waiting[0].first, self._running.copy()
        return waiting[1:] if self._holding_it_up & self._running else []

    def claim(self, lines: list[Line]) -> Task | None:
        """From the first of these whose work no other worker has taken meanwhile."""
        for line in lines:
            with self._store.database.write() as db:
                if row := leases.claim(
                    db, line.kind.table, line.candidate, self._store.settings.lease_seconds
                ):
                    return line.kind(self._store, row)
        return None

    @contextmanager
    def at_work(self, task: Task) -> Iterator[None]:
        if task.table in _LASTING:
            self._running.add(task.lease.id)
        try:
            yield
        finally:
            self._running.discard(task.lease.id)
