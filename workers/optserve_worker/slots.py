"""A worker's solver processes, and the loop that keeps each one fed."""

import logging
import queue
import threading
from contextlib import suppress

from sqlalchemy.exc import OperationalError

from optserve_store import leases
from optserve_store.store import Store
from optserve_worker.attempt import Attempt
from optserve_worker.process import SolverProcess
from optserve_worker.tasks import TASKS, ParseDataset, Task

log = logging.getLogger(__name__)

HAND_BACK_SECONDS = 5.0


class Slots:
    def __init__(self, store: Store, pool: str, *, only_parse: bool = False) -> None:
        self.store = store
        self.pool = pool
        self.tasks: tuple[type[Task], ...] = (ParseDataset,) if only_parse else TASKS
        self.stopping = threading.Event()
        count = 1 if only_parse else store.settings.concurrency
        self._processes = [SolverProcess(store, on_demand=only_parse) for _ in range(count)]
        # Last in, first out: the process that worked last has the data mapped.
        self._idle: queue.LifoQueue[SolverProcess] = queue.LifoQueue()
        for process in self._processes:
            self._idle.put(process)

    def has_room(self) -> bool:
        return not self._idle.empty()

    def drain(self) -> None:
        """Wait for a free process, then carry out work with it until none is left."""
        process = self._idle.get()
        try:
            while not self.stopping.is_set():
                process.revive()
                if (task := self._claim()) is None:
                    break
                Attempt(task, process, self.stopping).run()
        except OperationalError as error:
            log.warning("The database is away (%s)", error.orig)
        except Exception:
            log.exception("Unexpected error; the rescuer will see to the work")
        finally:
            self._idle.put(process)

    def stop(self) -> None:
        """Hand back whatever is running, and end the processes."""
        self.stopping.set()
        with suppress(queue.Empty):
            for _ in self._processes:
                self._idle.get(timeout=HAND_BACK_SECONDS)
        for process in self._processes:
            process.kill()
            self._idle.put(process)  # Lets out any `drain` that is still waiting.

    def _claim(self) -> Task | None:
        with self.store.database.write() as db:
            for kind in self.tasks:
                candidate = kind.next_in_line(self.pool)
                if row := leases.claim(db, kind.table, candidate, self.store.settings.lease_seconds):
                    return kind(self.store, row)
        return None
