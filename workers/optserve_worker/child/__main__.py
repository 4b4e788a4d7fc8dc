"""The solver process: takes one request at a time on stdin, and exits when stdin closes."""

import logging
import os
import queue
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from optserve import InputError, warming
from optserve_store.blobs import Blobs
from optserve_worker.child.shelf import Shelf
from optserve_worker.child.solving import solve
from optserve_worker.protocol import Cancel, Crashed, Done, Parse, Refused, Reply, Request, Setup

log = logging.getLogger("optserve_worker.child")

IDLE_SECONDS = 5.0

Inbox = queue.SimpleQueue[tuple[Request, threading.Event]]


def main() -> None:
    requests = Connection(0, writable=False)
    replies = Connection(os.dup(1), readable=False)
    os.dup2(2, 1)  # Whatever a library prints must not land among the replies.
    setup: Setup = requests.recv()
    inbox = Inbox()
    threading.Thread(target=_listen, args=(requests, inbox, setup.cache), daemon=True).start()
    shelf = Shelf(Blobs(setup.storage_url, Path(setup.cache)))
    warm_up = warming.steps()
    while True:
        _while_idle(warm_up, inbox)
        # Requests come in runs, such as an upload and then its job, so warming up waits for a pause.
        with suppress(queue.Empty):
            while True:
                request, cancelled = inbox.get(timeout=IDLE_SECONDS)
                replies.send(_answer(request, setup, shelf, replies.send, cancelled))
        shelf.drop_deleted()


def _while_idle(steps: Iterator[None], inbox: Inbox) -> None:
    """Take steps until they run out or a request is waiting."""
    with suppress(StopIteration):
        while inbox.empty():
            next(steps)


def _listen(requests: Connection, inbox: Inbox, cache: str) -> None:
    # Each request has its own flag, so a Cancel that comes late cannot stop the next one.
    cancelled = threading.Event()
    try:
        while True:
            message = requests.recv()
            if isinstance(message, Cancel):
                cancelled.set()
            else:
                cancelled = threading.Event()
                inbox.put((message, cancelled))
    finally:
        # The worker is gone, so nobody wants the answer. Only this stops a thread inside a kernel.
        shutil.rmtree(cache, ignore_errors=True)
        os._exit(0)


def _answer(
    request: Request, setup: Setup, shelf: Shelf, send: Callable[[Reply], None], cancelled: threading.Event
) -> Reply:
    try:
        if isinstance(request, Parse):
            return Done(shelf.parse(request).to_json())
        return solve(request, setup, shelf, send, cancelled.is_set)
    except InputError as error:
        return Refused(str(error))
    except MemoryError:
        return Crashed("the solver ran out of memory")
    except Exception as error:
        # The text may name paths and buckets, so only the log gets it.
        log.exception("The solver process hit an error")
        return Crashed(f"an internal error ({type(error).__name__}); the worker's log has the details")


if __name__ == "__main__":
    main()
