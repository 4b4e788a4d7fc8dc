"""Keeps idle solver processes still during timed runs. Left alone, they compile kernels."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from optserve_worker.process import SolverProcess
from optserve_worker.protocol import BEAT_SECONDS, Batch, Cancel, Desk, Done, Errand

_LOOK_SECONDS = 0.05
_LONGEST_STEP = 120.0  # Of a warm-up. A process that is silent for longer is frozen.


class Rest(Errand):
    """Says that it has begun, and does nothing until it is cancelled."""

    def run(self, desk: Desk) -> Done:
        desk.send(Batch())
        while not desk.cancelled():
            time.sleep(_LOOK_SECONDS)
        return Done({})


@contextmanager
def resting(processes: Sequence[SolverProcess], stopping: threading.Event) -> Iterator[None]:
    """The block begins once each of them has ended what it was compiling."""
    _ask(processes, Rest(), Batch, stopping)
    try:
        yield
    finally:
        _ask(processes, Cancel(), Done, stopping)


def _ask(
    processes: Sequence[SolverProcess], message: Rest | Cancel, answer: type, stopping: threading.Event
) -> None:
    running = [process for process in processes if process.is_running]
    for process in running:
        process.send(message)
    deadline = time.monotonic() + _LONGEST_STEP
    for process in running:
        reply = None
        while reply is None and time.monotonic() < deadline and not stopping.is_set():
            reply = process.receive(BEAT_SECONDS)
        if not isinstance(reply, answer):
            process.kill()
