"""Compiles kernels before any job needs them, by running the small jobs of `rehearsals`."""

import logging
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.004


def warm_up(*, everything: bool = False) -> None:
    """Compile the kernels of the commonest files and fits, or load them from the cache.

    With `everything`, also whatever else `auto` may choose for any kind of job, which at first takes minutes.
    """
    from optserve.warming import rehearsals

    for stage in ("common", "rest") if everything else ("common",):
        for job in rehearsals.STAGES[stage]():
            job()


def steps() -> Iterator[None]:
    """`warm_up` of everything for a server, in steps so short that it can break off for a request."""
    from optserve.warming import rehearsals

    yield from _compiled_aside("common")
    for job in rehearsals.common():
        job()
        yield
    # A job loads any of the others from the cache in a few milliseconds.
    yield from _compiled_aside("rest")


def _compiled_aside(stage: str) -> Iterator[None]:
    """Have another process fill the cache, unless one has. It runs only while a step is being taken."""
    from optserve import jit, spinning

    if (mark := jit.mark(spinning.watch, stage)).exists():
        return
    # Should this process be killed while that one is stopped, the system ends a group that is orphaned.
    command = [sys.executable, "-P", "-m", __name__, stage, str(mark)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0) as compiler:
        try:
            while compiler.poll() is None:
                compiler.send_signal(signal.SIGCONT)
                time.sleep(_STEP_SECONDS)
                compiler.send_signal(signal.SIGSTOP)
                yield
        finally:
            compiler.kill()
    if compiler.returncode:
        log.warning("Compiling ahead ended with status %d, so jobs may have to compile", compiler.returncode)
