"""A worker's solver processes, and the loop that keeps each one fed. A timed run takes them all."""

import logging
import os
import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Self

from optserve_store import pools
from optserve_store.database import OUTAGES, reason
from optserve_store.offers import Gpu, Offer
from optserve_store.queues import Head
from optserve_store.quotas import LASTING
from optserve_store.store import Store
from optserve_worker import gpus, resources
from optserve_worker.attempt import Attempt
from optserve_worker.lines import Lines, is_timed_next
from optserve_worker.process import SolverProcess
from optserve_worker.resting import resting
from optserve_worker.tasks import TASKS, SolveJob, Task

log = logging.getLogger(__name__)

HAND_BACK_SECONDS = 5.0


class Slots:
    def __init__(
        self,
        store: Store,
        pool: str,
        kinds: Sequence[type[Task]],
        processes: list[SolverProcess],
        offer: Offer,
    ) -> None:
        self.store, self.pool, self.offer, self.count = store, pool, offer, len(processes)
        self.stopping = threading.Event()
        self._processes = processes
        # Last in, first out: the process that worked last has the data mapped.
        self._idle: queue.LifoQueue[SolverProcess] = queue.LifoQueue()
        for process in reversed(processes):  # The first has had the longest to start.
            self._idle.put(process)
        self._lines = Lines(store, pool, kinds, offer.most("gpu" if offer.devices else "cpu"))
        # One thread chooses at a time, so a process that it finds missing is at work, and will be back.
        self._choosing = threading.Lock()
        self._left_waiting = False  # Whether a thread has given up on work that could not start yet.
        self._cores = resources.Cores(offer.cores)

    @classmethod
    def on_cpu(cls, store: Store) -> Self:
        processes = [SolverProcess(store) for _ in range(resources.slots(store.settings))]
        return cls(store, pools.CPU, TASKS, processes, resources.offer(store.settings, len(processes)))

    @classmethod
    def on_gpu(cls, store: Store, devices: Sequence[Gpu], position: int) -> Self:
        process = SolverProcess(store, os.environ | gpus.only(position), device="gpu")
        whole = resources.offer(store.settings, len(devices), [devices[position]])
        offer = replace(whole, cores=max(1, whole.cores // len(devices)))
        return cls(store, pools.GPU, [SolveJob], [process], offer)

    @classmethod
    def for_brief_work(cls, store: Store) -> Self:
        kinds = [kind for kind in TASKS if kind.table not in LASTING]
        process = SolverProcess(store, on_demand=True)
        return cls(store, pools.CPU, kinds, [process], resources.offer(store.settings, 1))

    def has_room(self) -> bool:
        return not self._idle.empty()

    def has_work(self) -> bool:
        return bool(self._lines.peek())

    def drain(self) -> None:
        """Wait for a free process, then carry out work until none is left that could start."""
        try:
            while self._take_turn():
                pass
        except OUTAGES as error:
            log.warning("The database is away (%s)", reason(error))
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
                    waiting = [head for head in self._look(process) if not head.line.is_timed]
                if (task := self._lines.claim_beside_others(waiting)) is None:
                    self._left_waiting = bool(waiting)
                    return False
                with self._lines.at_work(task), self._cores.shared_with(process):
                    choice.close()
                    if self._left_waiting and self.has_room():
                        self.store.broker.wake(self.pool)
                    Attempt(task, process, self.stopping).run()
                return True

    def _monopolise(self, process: SolverProcess) -> bool:
        """Carry out timed runs for as long as they are next, and say whether there was any."""
        ran = False
        with self._taking(len(self._processes) - 1) as others, resting(others, self.stopping):
            while is_timed_next(waiting := self._look(process)) and (run := self._lines.claim(waiting[0])):
                with self._cores.shared_with(process):
                    Attempt(run, process, self.stopping).run()
                ran = True
        for _ in others if ran else ():  # The threads that were woken for later jobs have given up.
            self.store.broker.wake(self.pool)
        return ran

    def _look(self, process: SolverProcess) -> list[Head]:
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
