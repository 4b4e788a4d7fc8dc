"""Sees one attempt through: relays the solver process's replies to the database, under the lease."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy.exc import OperationalError

from optserve import InputError
from optserve_store import leases
from optserve_store.leases import LeaseLost
from optserve_store.tables import State
from optserve_worker.process import SolverProcess
from optserve_worker.protocol import BEAT_SECONDS, Cancel, Crashed, Done, Refused
from optserve_worker.tasks import Task

log = logging.getLogger(__name__)

T = TypeVar("T")


class Attempt:
    def __init__(self, task: Task, process: SolverProcess, stopping: threading.Event) -> None:
        self._task = task
        self._lease = task.lease
        self._process = process
        self._stopping = stopping
        self._name = f"{task.lease.id}, attempt {task.lease.attempt}"

    def run(self) -> None:
        try:
            self._settle(self._follow())
        except LeaseLost:
            log.info("%s: rescued, ended or deleted meanwhile, so dropped", self._name)
            self._process.kill()
        except OperationalError as error:
            log.warning("%s: left to the rescuer, as the database is away (%s)", self._name, error.orig)
            self._process.kill()
        except Exception as error:
            log.exception("%s: unexpected error", self._name)
            self._settle(Crashed(f"an internal error ({type(error).__name__}); see the worker's log"))
        finally:
            self._task.tidy()

    def _follow(self) -> Done | Refused | Crashed | None:
        """The last reply, or None if we gave up waiting for one."""
        try:
            self._process.send(self._task.request())
        except InputError as error:
            return Refused(str(error))
        deadline = math.inf
        while not self._stopping.is_set() and time.monotonic() < deadline:
            reply = self._process.receive(BEAT_SECONDS)
            if isinstance(reply, Done | Refused | Crashed):
                return reply
            if self._write(self._task.record, reply) and deadline == math.inf:
                self._process.send(Cancel())
                deadline = time.monotonic() + self._task.store.settings.cancel_grace_seconds
        return None

    def _settle(self, reply: Done | Refused | Crashed | None) -> None:
        if isinstance(reply, Done):
            self._write(self._task.finish, reply)
            return
        if isinstance(reply, Refused):
            self._write(leases.end, self._lease, State.FAILED, error=reply.cause)
            return
        self._process.kill()
        # A service manager may signal the child along with us, which is no crash of the work's making.
        if reply is None or self._stopping.is_set():
            self._write(leases.hand_back, self._lease)
        else:
            log.warning("%s: %s", self._name, reply.cause)
            self._write(leases.record_crash, self._lease, reply.cause)

    def _write(self, change: Callable[..., T], *args: Any, **values: Any) -> T:
        """One transaction, tried for as long as the lease could last: a solve outlives a short outage."""
        deadline = time.monotonic() + self._lease.seconds
        while True:
            try:
                with self._task.store.database.write() as db:
                    return change(db, *args, **values)
            except OperationalError:
                if time.monotonic() > deadline or self._stopping.wait(BEAT_SECONDS):
                    raise
