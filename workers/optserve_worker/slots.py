"""A worker's solver processes, and the loop that keeps each one fed. A timed run takes them all."""

import logging
import queue
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from sqlalchemy.exc import OperationalError

from optserve_store.store import Store
from optserve_worker.attempt import Attempt
from optserve_worker.lines import Line, Lines, is_timed_next
from optserve_worker.process import SolverProcess
from optserve_worker.resting import resting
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
        self._lines = Lines(store, pool, self.tasks)
        # One thread chooses at a time, so a process that it finds missing is at work, and will be back.
        self._choosing = threading.Lock()

    def has_room(self) -> bool:
        return not self._idle.empty()

    def drain(self) -> None:
        """Wait for a free process, then carry out work until none is left that could start."""
        try:
            while self._take_turn():
                pass
        except OperationalError as error:
            log.warning("The database is away (%s)", error.orig)
        except Exception:
            log.exception("Unexpected error; the rescuer will see to the work")

    def stop(self) -> None:
        """Hand back whatever is running, and end the processes."""
        self.stopping.set()
        with suppress(queue.Empty):
            for _ in self._processes:
                self._idle.get(timeout=HAND_BACK_SECONDS)
        for process in self._processes:
            process.kill()
            self._idle.put(process)  # Lets out any `drain` that is still waiting.

    def _take_turn(self) -> bool:
        with ExitStack() as choice:
            choice.enter_context(self._choosing)
            with self._taking(1) as (process,):
                waiting = self._look(process)
                if is_timed_next(waiting) and self._idle.qsize() == len(self._processes) - 1:
                    if self._monopolise(process):
                        return True
                    waiting = [line for line in self._look(process) if not line.is_timed]
                if (task := self._lines.claim(self._lines.unhindered(waiting))) is None:
                    return False
                with self._lines.at_work(task):
                    choice.close()
                    Attempt(task, process, self.stopping).run()
                return True

    def _monopolise(self, process: SolverProcess) -> bool:
        """Carry out timed runs for as long as they are next, and say whether there was any."""
        ran = False
        with self._taking(len(self._processes) - 1) as others, resting(others, self.stopping):
            while is_timed_next(waiting := self._look(process)) and (run := self._lines.claim(waiting[:1])):
                Attempt(run, process, self.stopping).run()
                ran = True
        for _ in others if ran else ():  # The threads that were woken for later jobs have given up.
            self.store.broker.wake(self.pool)
        return ran

    def _look(self, process: SolverProcess) -> list[Line]:
        if self.stopping.is_set():
            return []
        process.revive()
        return self._lines.waiting()

    @contextmanager
    def _taking(self, count: int) -> Iterator[list[SolverProcess]]:
        taken = [self._idle.get() for _ in range(count)]
        try:
            yield taken
        finally:
            for process in taken:
                self._idle.put(process)
