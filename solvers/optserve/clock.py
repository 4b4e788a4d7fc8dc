"""The clock of a solve."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from optserve.jit import compile_clock


def running() -> float:
    """Seconds from some moment in the past, less those in which kernels were compiling."""
    return time.perf_counter() - float(compile_clock.seconds)


class Clock:
    """Seconds of solving: it stands still while kernels compile and while the observer runs."""

    def __init__(self) -> None:
        self._origin = running()
        self._compiled = compile_clock.seconds

    @property
    def compiling(self) -> float:
        return float(compile_clock.seconds - self._compiled)

    def __call__(self) -> float:
        return running() - self._origin

    def add(self, seconds: float) -> None:
        self._origin -= seconds

    @contextmanager
    def stopped(self) -> Iterator[None]:
        reading = self()
        yield
        self.add(reading - self())
