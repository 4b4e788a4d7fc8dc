"""Starts solver processes. It imports next to nothing, so that one can load while its worker does."""

import atexit
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from optserve_store.logs import Relay

# Room for a batch, where the system grants it, so that a solve does not wait for its worker to read one.
REPLY_BYTES = 2**22


class Launch:
    """A new process, which waits for its `Setup`, and our ends of its three streams."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self.requests, their_input = socket.socketpair()
        self.replies, their_output = socket.socketpair()
        with suppress(OSError):
            their_output.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, REPLY_BYTES)
        self.output = Relay()
        # -P keeps the working directory off the import path. In a session of its own, the child
        # misses a terminal's Ctrl-C, which would look like a crash.
        with their_input, their_output, open(self.output.open(), "wb") as errors:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "optserve_worker.child"],
                stdin=their_input.fileno(),
                stdout=their_output.fileno(),
                stderr=errors,
                env=environment,
                start_new_session=True,
            )
        with suppress(OSError):  # When Linux runs out of memory, it is to kill this and not the worker.
            Path(f"/proc/{self.process.pid}/oom_score_adj").write_text("1000")


_early: list[Launch] = []


def early() -> None:
    """Start a cpu worker's first process now."""
    _early.append(Launch())
    atexit.register(_early[-1].process.kill)


def launch(environment: Mapping[str, str] | None) -> Launch:
    return _early.pop() if _early and environment is None else Launch(environment)
