"""A second thread, which can answer for a solve that is in the middle of a long iteration."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1


class Pulse:
    """One serves the whole process, so that a short job does not pay for starting a thread."""

    def __init__(self) -> None:
        self._tick: Callable[[], None] | None = None
        self._lock = threading.Lock()
        threading.Thread(target=self._run, name="optserve-pulse", daemon=True).start()

    @contextmanager
    def calling(self, tick: Callable[[], None]) -> Iterator[None]:
        """During the block, and never after it."""
        self._tick = tick
        try:
            yield
        finally:
            with self._lock:
                self._tick = None

    def _run(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            with self._lock:
                try:
                    if self._tick:
                        self._tick()
                except ConnectionError:
                    return  # The worker is gone.
                except Exception:
                    log.exception("Could not report in the middle of an iteration")
                    self._tick = None
