"""Several processes that do the same, and end together."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import wait


def run(count: int, work: Callable[..., None], *arguments: object) -> None:
    """If one ends, so do the others and this one, and whatever started it can start it again."""
    context = multiprocessing.get_context("spawn")
    processes = [context.Process(target=_follow, args=(work, *arguments)) for _ in range(count)]
    for process in processes:
        process.start()
    try:
        wait([process.sentinel for process in processes])
        sys.exit(1)
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.join()


def _follow(work: Callable[..., None], *arguments: object) -> None:
    os.setsid()  # Or a terminal's Ctrl-C would come twice, the second time from the parent.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    work(*arguments)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
