"""The solver process: takes one request at a time on stdin, and exits when stdin closes."""

import gc
import logging
import os
import queue
import resource
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from obstore.exceptions import GenericError

from optserve import InputError, machine
from optserve.devices import DeviceFault
from optserve.warming import aside
from optserve_store import room
from optserve_store.blobs import Blobs
from optserve_worker.child.placing import warming_the_gpu
from optserve_worker.child.pulse import Pulse
from optserve_worker.child.rank import Rank
from optserve_worker.child.shelf import Shelf
from optserve_worker.child.solving import solve
from optserve_worker.deaths import peak_of
from optserve_worker.protocol import (
    STORAGE_FAILED,
    Cancel,
    Cores,
    Crashed,
    Desk,
    Errand,
    Join,
    Pause,
    Ping,
    Pong,
    Refused,
    Reply,
    Request,
    Setup,
)

log = logging.getLogger("optserve_worker.child")

IDLE_SECONDS = 5.0

Inbox = queue.SimpleQueue[tuple[Request, threading.Event]]


class Outbox:
    """The replies, which two threads send."""

    def __init__(self, replies: Connection) -> None:
        self._replies, self._lock = replies, threading.Lock()

    def send(self, reply: Reply) -> None:
        with self._lock:
            self._replies.send(reply)

    def offer(self, reply: Reply) -> None:
        """Send this, unless it would have to wait for another."""
        if self._lock.acquire(blocking=False):
            try:
                self._replies.send(reply)
            finally:
                self._lock.release()


def main() -> None:
    # A service manager may signal us along with the worker, which will want a checkpoint first.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    requests = Connection(0, writable=False)
    outbox = Outbox(Connection(os.dup(1), readable=False))
    os.dup2(2, 1)  # Whatever a library prints must not land among the replies.
    gc.freeze()  # Or a job would now and then wait while the collector goes through every module.
    setup: Setup = requests.recv()
    blobs = Blobs(setup.storage_url, Path(setup.cache))
    inbox, shelf, rank = Inbox(), Shelf(blobs), Rank(setup, blobs, outbox.send)
    pausing, pulse = threading.Event(), Pulse()
    heard = requests, inbox, outbox, rank, setup, pausing
    threading.Thread(target=_listen, args=heard, daemon=True).start()
    warm_up = {"cpu": aside.steps, "gpu": warming_the_gpu}[setup.device]() if setup.warms_up else iter(())
    while True:
        _while_idle(warm_up, inbox)
        # Requests come in runs, such as an upload and then its job, so warming up waits for a pause.
        with suppress(queue.Empty):
            request, cancelled = inbox.get(timeout=IDLE_SECONDS)
            with aside.held_back() if setup.warms_up else nullcontext():
                while True:
                    desk = Desk(setup, blobs, shelf, outbox.send, cancelled.is_set, pausing.is_set, pulse)
                    outbox.send(_answer(request, desk, rank))
                    request, cancelled = inbox.get(timeout=IDLE_SECONDS)
        shelf.drop_deleted()
        rank.drop_stale()


def _while_idle(steps: Iterator[None], inbox: Inbox) -> None:
    """Take steps until they run out or a request is waiting."""
    with suppress(StopIteration):
        while inbox.empty():
            next(steps)


def _listen(
    requests: Connection, inbox: Inbox, outbox: Outbox, rank: Rank, setup: Setup, pausing: threading.Event
) -> None:
    # Each request has its own flag, so a Cancel that comes late cannot stop the next one.
    cancelled = threading.Event()
    try:
        while True:
            if not requests.poll(setup.lease_seconds):
                if rank.is_busy:  # Its worker is frozen or cut off, and the job has gone on elsewhere.
                    return
                continue
            message = requests.recv()
            if isinstance(message, Cancel):
                cancelled.set()
            elif isinstance(message, Pause):
                pausing.set()
            elif isinstance(message, Cores):
                machine.Share.cores = message.count
            elif isinstance(message, Ping):
                outbox.offer(Pong(rank.is_stuck))
            elif isinstance(message, Join):
                rank.joins.put(message)
            else:
                cancelled = threading.Event()
                inbox.put((message, cancelled))
    finally:
        # The worker is gone, so nobody wants the answer. Only this stops a thread inside a kernel.
        shutil.rmtree(setup.cache, ignore_errors=True)
        os._exit(0)


def _answer(request: Request, desk: Desk, rank: Rank) -> Reply:
    try:
        if isinstance(request, Errand):
            return request.run(desk)
        if request.share is not None:
            return rank.solve(request, request.share, desk)
        return solve(request, desk)
    except InputError as error:
        return Refused(str(error))
    except DeviceFault as fault:
        return Crashed(str(fault))
    except MemoryError:
        peak = peak_of(resource.getrusage(resource.RUSAGE_SELF))
        return Crashed(f"the solver ran out of memory; {peak}")
    except Exception as error:
        if room.ran_out(error):
            log.error("A disk is full (%s)", error)
            return Refused(room.FULL)
        if isinstance(error, GenericError):
            log.warning("Storage failed (%s)", error)
            return STORAGE_FAILED
        if isinstance(error, FileNotFoundError):  # Most often the work has just been deleted.
            log.warning("A file is gone (%s)", error)
            return Crashed("a file that it needs is missing from the server's storage")
        # The text may name paths and buckets, so only the log gets it.
        log.exception("The solver process hit an error")
        return Crashed(f"an internal error ({type(error).__name__}); the worker's log has the details")


if __name__ == "__main__":
    main()
