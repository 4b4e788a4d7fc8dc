"""Which work a worker takes next, of what the queue offers it.

A timed run needs an idle worker and a large job needs free memory, so later work waits behind them; but not
while they are themselves waiting for work that they found running. Brief work may always pass.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sqlalchemy import func, select

from optserve_store import sizing, turns
from optserve_store.queues import Head, Line, Queue
from optserve_store.quotas import LASTING, in_state
from optserve_store.store import Store
from optserve_store.tables import State
from optserve_worker.tasks import SolveJob, Task


def is_timed_next(waiting: list[Head]) -> bool:
    return bool(waiting) and waiting[0].line.is_timed


class Lines:
    def __init__(self, store: Store, pool: str, kinds: Sequence[type[Task]], memory: int) -> None:
        self._store, self._pool, self._memory = store, pool, memory
        self._kinds = {kind.table: kind for kind in kinds}
        one_machine, lines = store.database.is_sqlite, []
        for kind in kinds:
            table, ready = kind.table, kind.next_in_line(pool)
            if table in LASTING:
                ready = ready.where(func.coalesce(table.c.memory, 0) <= memory)
            lines.append(Line(table, ready.where(*turns.untimed(table, one_machine=one_machine))))
            if kind is SolveJob:
                lines.append(Line(table, ready.where(*turns.timed(pool, one_machine=one_machine)), True))
                alone = [turns.nothing_runs()] if one_machine else []
                self._timed_run = lines[-1].first_that_fits.where(*alone)
        self._queue = Queue(store.database.engine.dialect, pool, lines, store.settings.max_running_jobs)
        self._running: dict[str, int] = {}  # The memory of each job and batch.
        self._found_running: dict[str, set[str]] = {}  # By each that could not start.

    def peek(self) -> list[Head]:
        with self._store.database.read() as db:
            return self._queue.heads(db)

    def waiting(self) -> list[Head]:
        """What each project has next in each line, in the order to serve them, and with its size."""
        while True:
            heads = self.peek()
            if not (unsized := [head for head in heads if head.memory is None]):
                return heads
            for head in unsized:
                sizing.measure(self._store, head.line.table, head.id)

    def claim_beside_others(self, waiting: list[Head]) -> Task | None:
        """From the first line that has something to start beside what is running, if it is not held up."""
        running = self._running.copy()
        room = self._memory - sum(running.values())
        ids = {head.id for head in waiting}
        self._found_running = {id: found for id, found in self._found_running.items() if id in ids}
        is_held = False
        for head in waiting:
            if head.line.lasts and is_held:
                continue
            if head.line.is_timed or (head.memory or 0) > room:
                is_held = not self._found_running.setdefault(head.id, set(running)) & running.keys()
                if is_held or head.line.is_timed or not self._any_fits(head.line, room):
                    continue
            if task := self.claim(head, room):
                return task
        return None

    def claim(self, head: Head, room: int | None = None) -> Task | None:
        """The first in the head's line that fits, and that no other worker has taken meanwhile."""
        candidate = self._timed_run if head.line.is_timed else head.line.first_that_fits
        values = {"whose": head.project, "room": self._memory if room is None else room}
        # An attempt whose claim is lost is made again. Only a job minds no files that it left before.
        lasting = head.line.table is not SolveJob.table
        with self._store.database.write(single=head.is_plain, lasting=lasting) as db:
            row = self._queue.claim(db, head, candidate, self._store.settings.lease_seconds, **values)
        return None if row is None else self._kinds[head.line.table](self._store, row)

    @contextmanager
    def at_work(self, task: Task) -> Iterator[None]:
        if task.table in LASTING:
            self._running[task.lease.id] = task.row["memory"]
        try:
            yield
        finally:
            self._running.pop(task.lease.id, None)

    def _any_fits(self, line: Line, room: int) -> bool:
        """Asked first, since a claim would go through a whole line of large jobs to find none."""
        least = select(func.min(line.table.c.memory)).filter_by(pool=self._pool)
        with self._store.database.read() as db:
            return (db.scalar(least.where(in_state(line.table, State.QUEUED))) or 0) <= room
