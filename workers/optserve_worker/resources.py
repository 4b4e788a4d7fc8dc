"""How much of this machine a worker offers, and how its jobs share the cores."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from optserve import machine
from optserve_store.offers import Gpu, Offer
from optserve_store.settings import MIB, Settings
from optserve_worker.process import SolverProcess

PROCESS_BYTES = 256 * MIB  # A process's own libraries and kernels.
_CORES_A_JOB, _MOST_SLOTS = 4, 8


def slots(settings: Settings) -> int:
    """How many jobs a cpu worker runs at once. It is at least two, so that a long one blocks no upload."""
    if "concurrency" in settings.model_fields_set:
        return settings.concurrency
    return max(settings.concurrency, min(machine.cores() // (settings.threads or _CORES_A_JOB), _MOST_SLOTS))


def offer(settings: Settings, processes: int, devices: Sequence[Gpu] = ()) -> Offer:
    whole = machine.memory()
    free = max(whole - PROCESS_BYTES * (processes + 1), whole // 2)
    return Offer(machine.cores(), settings.memory_bytes or free, tuple(devices))


class Cores:
    """Gives the processes that are at work equal shares, which change as others begin and end."""

    def __init__(self, count: int) -> None:
        self._count, self._lock = count, threading.Lock()
        self._busy: list[SolverProcess] = []

    @contextmanager
    def shared_with(self, process: SolverProcess) -> Iterator[None]:
        with self._lock:
            self._busy.append(process)
            self._divide()
        try:
            yield
        finally:
            with self._lock:
                self._busy.remove(process)
                self._divide()

    def _divide(self) -> None:
        for process in self._busy:
            process.cores = max(1, self._count // len(self._busy))
