"""How long a cancelled solve may go on before it is killed."""

import math
import time

from optserve_worker.process import SolverProcess

LEAST_WAIT_SECONDS = 0.05


class Grace:
    """It runs only while the process does, so a busy machine costs a solve nothing of its result."""

    def __init__(self, process: SolverProcess, seconds: float) -> None:
        self._process, self._seconds = process, seconds
        self._began: tuple[float, float] | None = None

    def left(self, *, applies: bool) -> float:
        """It begins anew after any call at which it did not apply."""
        if not applies:
            self._began = None
            return math.inf
        now, used = time.monotonic(), self._process.seconds_used()
        self._began = self._began or (now, used)
        had = now - self._began[0]
        if not self._process.is_suspended():
            had = min(had, used - self._began[1])
        return max(self._seconds - had, LEAST_WAIT_SECONDS) if had < self._seconds else 0.0
