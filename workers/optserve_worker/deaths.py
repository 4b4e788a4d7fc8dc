"""What to tell a user of a solver process that has died."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress

from optserve_store.settings import MIB

_HINTS: dict[int, str] = {
    signal.SIGKILL: ", which usually means that it ran out of memory",
    signal.SIGBUS: ", which usually means a full or failing disk",
}


def cause_of(process: subprocess.Popen[bytes]) -> str:
    """Waits for its end."""
    peak = ""
    with suppress(ChildProcessError):  # Another thread has seen it end.
        _, ending, usage = os.wait4(process.pid, 0)
        process.returncode, peak = os.waitstatus_to_exitcode(ending), f"; {peak_of(usage)}"
    if (status := process.wait()) >= 0:
        return f"the solver process exited with status {status}{peak}"
    hint = _HINTS.get(-status, "")
    return f"the solver process died of signal {-status} ({signal.strsignal(-status)}){hint}{peak}"


def peak_of(usage: resource.struct_rusage) -> str:
    unit = 1 if sys.platform == "darwin" else 1024
    return f"its memory peaked at {usage.ru_maxrss * unit / MIB:,.0f} MiB"
