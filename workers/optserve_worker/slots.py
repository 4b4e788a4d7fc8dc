"""A worker's solver processes, and the loop that keeps each one fed. A timed run takes them all."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from sqlalchemy import Select
from sqlalchemy.exc import OperationalError

from optserve_store import leases, tables, turns
from optserve_store.store import Store
from optserve_worker.attempt import Attempt
from optserve_worker.process import SolverProcess
from optserve_worker.resting import resting
from optserve_worker.tasks import TASKS, ParseDataset, SolveJob, Task

log = logging.getLogger(__name__)

HAND_BACK_SECONDS = 5.0

Line = tuple[type[Task], Select[str]]  # A kind of work, and the id of the next that may start.


class Slots:
    def __init__(self, store: Store, pool: str, *, only_parse: bool = False) -> None:
        self.store = store
        self.pool = pool
        self.tasks: tuple[type[Task], ...] = (ParseDataset,) if only_parse else TASKS
        self.stopping = threading.Event()
        count = 1 if only_parse else store.settings.concurrency
        self._processes = [SolverProcess(store, on_demand=only_parse) for _ in range(count)]
        # Last in, first out: the process that worked last has the data mapped.
        self._idle = list(self._processes)
        self._changed = threading.Condition()
        self._shared, self._timed = _lines(self.tasks, pool, store.database.is_sqlite)

    def has_room(self) -> bool:
        return bool(self._idle)

    def drain(self) -> None:
        """Wait for a free process, then carry out work until none is left that could start."""
        try:
            while self._share() or self._monopolise():
                pass
        except OperationalError as error:
            log.warning("The database is away (%s)", error.orig)
        except Exception:
            log.exception("Unexpected error; the rescuer will see to the work")

    def stop(self) -> None:
        """Hand back whatever is running, and end the processes."""
        self.stopping.set()
        with self._changed:
            self._changed.notify_all()
            self._changed.wait_for(lambda: len(self._idle) == len(self._processes), HAND_BACK_SECONDS)
        for process in self._processes:
            process.kill()

    def _share(self) -> bool:
        """Carry out one piece of work that can run beside others, if there is any."""
        with self._changed:
            self._changed.wait_for(lambda: self._idle or self.stopping.is_set())
            taken = self._idle[-1:]
            del self._idle[-1:]
        with self._returning(taken):
            return bool(taken) and self._carry_out(taken[0], self._shared)

    def _monopolise(self) -> bool:
        """Carry out timed runs, if one is due and every process is free.

        If one is not, the thread that has it comes here in turn, since no later job may start meanwhile.
        """
        with self.store.database.read() as db:
            is_due = any(db.scalar(candidate) for _, candidate in self._timed)
        with self._changed:
            if not is_due or len(self._idle) < len(self._processes) or self.stopping.is_set():
                return False
            taken, self._idle = self._idle, []
        *others, process = taken
        with self._returning(taken), resting(others, self.stopping):
            # Older jobs, and short work such as parsing, go before each run.
            while not self._has_shared_work() and self._carry_out(process, self._timed):
                pass
        for _ in others:  # The threads that were woken for the jobs behind these runs have given up.
            self.store.broker.wake(self.pool)
        return True

    def _has_shared_work(self) -> bool:
        with self.store.database.read() as db:
            return any(db.scalar(candidate) for _, candidate in self._shared)

    @contextmanager
    def _returning(self, taken: list[SolverProcess]) -> Iterator[None]:
        try:
            yield
        finally:
            with self._changed:
                self._idle += taken
                self._changed.notify_all()

    def _carry_out(self, process: SolverProcess, lines: list[Line]) -> bool:
        if self.stopping.is_set():
            return False
        process.revive()
        if task := self._claim(lines):
            Attempt(task, process, self.stopping).run()
        return task is not None

    def _claim(self, lines: list[Line]) -> Task | None:
        with self.store.database.write() as db:
            for kind, candidate in lines:
                if row := leases.claim(db, kind.table, candidate, self.store.settings.lease_seconds):
                    return kind(self.store, row)
        return None


@cache
def _lines(tasks: tuple[type[Task], ...], pool: str, one_machine: bool) -> tuple[list[Line], list[Line]]:
    """Those of the work that can share a worker, and of timed runs."""
    ordinary = turns.ordinary(pool, one_machine=one_machine)
    shared = [(kind, kind.next_in_line(pool)) for kind in tasks]
    timed: list[Line] = [
        (kind, line.where(turns.timed(one_machine=one_machine))) for kind, line in shared if kind is SolveJob
    ]
    return [
        (kind, line.where(ordinary) if kind.table is tables.jobs else line) for kind, line in shared
    ], timed
