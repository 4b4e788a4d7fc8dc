"""A server's warm-up. Another process fills the cache, and stands still whenever a job is at work.

The processes that share a cache agree through two locks in it: who compiles, and whether any has a job.
"""

import fcntl
import logging
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from optserve import jit, spinning

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.004


def steps() -> Iterator[None]:
    """The warm-up, in steps so short that a process can break off for a request."""
    from optserve.warming import jobs

    try:
        yield from compiled("common")
        for job in jobs.common():
            job()
            yield
        # A job loads any of the others from the cache in a few milliseconds.
        yield from compiled("stored")
    except Exception as error:  # Raised, it would end this process, and each that replaces it.
        log.warning("The warm-up failed, so jobs may have to compile: %r", error)


def compiled(stage: str) -> Iterator[None]:
    """Steps until the cache has this stage of `jobs`. Nothing is compiled between them."""
    if (done := mark(stage)).exists():
        return
    with _lock("compiling") as turn:
        while not (done.exists() or _takes(turn, fcntl.LOCK_EX)):
            time.sleep(_STEP_SECONDS)
            yield
        if not done.exists():
            yield from _in_steps([sys.executable, "-P", "-m", "optserve.warming", stage])
            done.touch()


def mark(stage: str) -> Path:
    """The file that says that a stage is in the cache."""
    return _folder() / f"{stage}-{jit.cache_version()}.done"


@contextmanager
def held_back() -> Iterator[None]:
    """No process compiles aside during the block. A low priority counts for little between sessions."""
    with ExitStack() as held:
        with suppress(OSError):
            lock = held.enter_context(_lock("working"))
            for _ in range(10):  # A look at the lock holds it for a moment.
                if _takes(lock, fcntl.LOCK_SH):
                    break
                time.sleep(_STEP_SECONDS / 10)
        yield


def _in_steps(command: list[str]) -> Iterator[None]:
    # Should this process be killed while that one is stopped, the system ends a group that is orphaned.
    with _lock("working") as lock, subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0) as other:
        try:
            while other.poll() is None:
                if _takes(lock, fcntl.LOCK_EX):
                    fcntl.flock(lock, fcntl.LOCK_UN)
                    other.send_signal(signal.SIGCONT)
                time.sleep(_STEP_SECONDS)
                other.send_signal(signal.SIGSTOP)
                yield
        finally:
            other.kill()
    if other.returncode:
        raise ChildProcessError(f"the compiling process ended with status {other.returncode}")


@cache
def _folder() -> Path:
    return jit.cache_folder(spinning.watch)


def _lock(name: str) -> IO[str]:
    return (_folder() / f"{name}.lock").open("a+")


def _takes(lock: IO[str], how: int) -> bool:
    try:
        fcntl.flock(lock, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
