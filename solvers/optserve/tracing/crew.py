"""Runs independent fits on threads, while the caller's thread reports and watches the limits."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from optserve import machine, spec, threads
from optserve.clock import Clock
from optserve.errors import InputError
from optserve.results import Outcome

T = TypeVar("T")
R = TypeVar("R")

_LOOK_SECONDS = 0.1


@dataclass(frozen=True)
class Tally:
    """How many of the fits of a path or a batch have been made."""

    done: int
    total: int
    seconds: float


class Crew:
    def __init__(
        self,
        cores: int | None,
        max_seconds: float | None,
        cancelled: Callable[[], bool] | None,
        progress: Callable[[Tally], object] | None,
    ) -> None:
        for name, function in (("progress", progress), ("cancelled", cancelled)):
            if not (function is None or callable(function)):
                raise InputError(f"{name} must be a function, not {function!r:.40}", field=name)
        self.cores = machine.Share.cores if cores is None else spec.whole("threads", cores, least=1)
        self.clock, self.max_seconds = Clock(), spec.Stop(max_seconds=max_seconds).max_seconds or math.inf
        self._cancelled, self._progress = cancelled, progress
        self._caller = threading.get_ident()
        self.stop = np.zeros(1, np.int64)  # Kernels read it.
        self.ending: Outcome | None = None

    def stopped(self) -> bool:
        """Whether a limit has been reached. Only the caller's thread looks, and the others learn from it."""
        if threading.get_ident() == self._caller:
            self._look()
        return bool(self.stop[0])

    def _look(self) -> None:
        if not self.ending and self._cancelled and self._cancelled():
            self.ending = "cancelled"
        if not self.ending and self.clock() >= self.max_seconds:
            self.ending = "time_limit"
        self.stop[0] = self.ending is not None

    def map(self, task: Callable[[T], R], items: Sequence[T], done: Callable[[], int], total: int) -> list[R]:
        """Each task must itself return early once `stopped`. `done` counts fits, of `total`."""
        workers = max(min(self.cores, len(items)), 1)

        def run(item: T) -> R:
            with threads.limit(self.cores // workers), np.errstate(all="ignore"):
                return task(item)

        self._look()
        with ThreadPoolExecutor(workers, "optserve") as pool:
            futures = waiting = [pool.submit(run, item) for item in items]
            try:
                while waiting:
                    ended, left = wait(waiting, _LOOK_SECONDS, FIRST_EXCEPTION)
                    for future in ended:
                        future.result()
                    if self._progress:
                        self._progress(Tally(done(), total, self.clock()))
                    if waiting := list(left):
                        self._look()
            except BaseException:
                self.stop[0] = 1
                raise
        return [future.result() for future in futures]
