"""The worker's handle on a solver process."""

import os
import shutil
import signal
import socket
import struct
import tempfile
from collections.abc import Mapping
from multiprocessing.connection import Connection

import psutil

from optserve_store.logs import Relay
from optserve_store.store import Store
from optserve_worker import deaths
from optserve_worker.launching import launch
from optserve_worker.protocol import Cancel, Cores, Crashed, Join, Pause, Ping, Reply, Request, Setup

# A request with a large starting point is read only once the process has started.
SEND_SECONDS = 60.0


class SolverProcess:
    """Started afresh, never forked: CUDA and thread pools do not survive a fork."""

    def __init__(
        self,
        store: Store,
        environment: Mapping[str, str] | None = None,
        *,
        on_demand: bool = False,
        device: str = "cpu",
    ) -> None:
        """One that is `on_demand` is first started by `revive`, and compiles only what it is asked for."""
        self._store, self._environment, self._on_demand = store, environment, on_demand
        self.output = Relay()
        self._started, self._device = False, device
        self.cores = 0  # Its share, which any thread may set. The next `send` or `receive` passes it on.
        if not on_demand:
            self._start()

    @property
    def is_running(self) -> bool:
        return self._started and self._process.poll() is None

    def _start(self) -> None:
        self._cache = tempfile.mkdtemp(prefix="optserve-")
        launched, patience = launch(self._environment), self._store.settings.lease_seconds / 2
        self._process, self.output = launched.process, launched.output
        self._requests = Connection(
            _limited(launched.requests, socket.SO_SNDTIMEO, SEND_SECONDS), readable=False
        )
        self._replies = Connection(_limited(launched.replies, socket.SO_RCVTIMEO, patience), writable=False)
        self._started, settings = True, self._store.settings
        self._cores_told = 0
        self._send(
            Setup(
                storage_url=self._store.storage_url,
                cache=self._cache,
                threads=settings.threads,
                max_iterate_bytes=settings.max_iterate_bytes,
                lease_seconds=settings.lease_seconds,
                node_seconds=settings.node_seconds,
                warms_up=settings.warm_up and not self._on_demand,
                device=self._device,
            )
        )

    def revive(self) -> None:
        """Start a new process if the last one has ended."""
        if not self.is_running:
            self.kill()
            self._start()

    def seconds_used(self) -> float:
        """Its processor time so far."""
        try:
            return sum(psutil.Process(self._process.pid).cpu_times()[:2])
        except psutil.NoSuchProcess:
            return 0.0

    def is_suspended(self) -> bool:
        try:
            return psutil.Process(self._process.pid).status() == psutil.STATUS_STOPPED
        except psutil.NoSuchProcess:
            return False

    def kill(self) -> None:
        if not self._started:
            return
        self._started = False
        self._process.kill()
        self._process.wait()
        self._requests.close()
        self._replies.close()
        shutil.rmtree(self._cache, ignore_errors=True)

    def send(self, message: Request | Cancel | Pause | Join | Ping) -> None:
        self._tell_cores()
        self._send(message)

    def _tell_cores(self) -> None:
        if (cores := self.cores) != self._cores_told:
            self._cores_told = cores
            self._send(Cores(cores))

    def _send(self, message: object) -> None:
        try:
            self._requests.send(message)
        except (ConnectionError, BlockingIOError):
            # It may be only frozen. `receive` reports the death, whose figures `Popen.kill` would discard.
            if self._process.returncode is None:
                os.kill(self._process.pid, signal.SIGKILL)

    def receive(self, timeout: float) -> Reply | None:
        self._tell_cores()
        try:
            return self._replies.recv() if self._replies.poll(timeout) else None
        except BlockingIOError:
            return Crashed("the solver process froze in the middle of a reply")
        except (EOFError, OSError):
            return Crashed(deaths.cause_of(self._process))


def _limited(end: socket.socket, option: int, seconds: float) -> int:
    """Its descriptor, which gives up after this long: half a message would otherwise block for good."""
    end.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", *divmod(round(seconds * 1e6), 10**6)))
    return end.detach()
