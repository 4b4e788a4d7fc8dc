"""Sees one attempt through: relays the solver process's replies to the database, under the lease."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from obstore.exceptions import GenericError

from optserve import InputError
from optserve_store import leases, room
from optserve_store.database import OUTAGES, reason
from optserve_store.leases import LeaseLost
from optserve_store.redaction import redact
from optserve_store.tables import State
from optserve_worker.grace import Grace
from optserve_worker.process import SolverProcess
from optserve_worker.protocol import (
    BEAT_SECONDS,
    STORAGE_FAILED,
    Batch,
    Cancel,
    Crashed,
    Done,
    Pause,
    Refused,
)
from optserve_worker.tasks import Task

log = logging.getLogger(__name__)

T = TypeVar("T")

CANCEL_SECONDS = 5.0  # Cancelled work is killed by then, unless its grace is longer.
PAUSE_SECONDS = 2.5  # How long a worker that is stopping waits for a checkpoint.
RETRY_SECONDS = 1.0  # While the database has no room, or storage is away.


class Attempt:
    def __init__(self, task: Task, process: SolverProcess, stopping: threading.Event) -> None:
        self._task = task
        self._lease = task.lease
        self._process = process
        self._stopping = stopping
        self._name = f"{task.lease.id}, attempt {task.lease.attempt}"
        self._deadline = math.inf  # For obeying a Cancel or a Pause.
        self._grace = Grace(process, task.store.settings.cancel_grace_seconds)
        self._is_cancelled = False
        self._saved_before_pause: int | None = None

    def run(self) -> None:
        self._process.output.subject = self._name
        try:
            self._settle(self._follow())
        except LeaseLost:
            log.warning("%s: rescued, ended or deleted meanwhile, so dropped", self._name)
            self._process.kill()
        except OUTAGES as error:
            log.warning("%s: left to the rescuer, as the database is away (%s)", self._name, reason(error))
            self._process.kill()
        except GenericError as error:
            log.warning("%s: storage failed (%s)", self._name, error)
            self._settle(STORAGE_FAILED)
        except Exception as error:
            log.exception("%s: unexpected error", self._name)
            self._settle(Crashed(f"an internal error ({type(error).__name__}); see the worker's log"))
        finally:
            with suppress(GenericError):  # What is left behind is swept up later.
                self._task.tidy()

    def _follow(self) -> Done | Refused | Crashed | None:
        """The last reply, or None if we gave up waiting for one."""
        try:
            self._process.send(self._task.request())
        except InputError as error:
            return Refused(str(error))
        finally:
            log.info("%s: started", self._name)
        return self._relay()

    def _relay(self) -> Done | Refused | Crashed | None:
        suspended = 0.0  # Counted in beats, since the clock also runs while a whole machine is asleep.
        while (wait := self._patience()) > 0:
            reply = self._process.receive(wait)
            if isinstance(reply, Done | Refused | Crashed):
                return reply
            suspended = suspended + wait if reply is None and self._process.is_suspended() else 0.0
            if suspended > self._lease.seconds:
                return Crashed("the solver process froze")
            assert isinstance(reply, Batch | None)
            self._record(reply)
        return None

    def _patience(self) -> float:
        """How long to wait for the next reply. A worker that is stopping waits only for a checkpoint."""
        if self._stopping.is_set():
            if (saved := self._task.saved()) is None:
                return 0.0
            if self._saved_before_pause is None:
                self._saved_before_pause = saved
                self._order(Pause(), PAUSE_SECONDS)
            elif saved != self._saved_before_pause:
                return 0.0
        grace = self._grace.left(applies=self._is_cancelled and self._task.can_be_cut_short)
        return min(BEAT_SECONDS, grace, self._deadline - time.monotonic())

    def _order(self, message: Cancel | Pause, seconds: float) -> None:
        self._process.send(message)
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def _record(self, batch: Batch | None) -> None:
        if self._write(self._task.record, batch) and not self._is_cancelled:
            self._is_cancelled = True
            self._order(Cancel(), max(CANCEL_SECONDS, self._task.store.settings.cancel_grace_seconds))
        self._task.recorded()

    def _settle(self, reply: Done | Refused | Crashed | None) -> None:
        if isinstance(reply, Done):
            self._write(self._task.finish, reply)
            return
        if isinstance(reply, Refused):
            self._write(leases.end, self._lease, State.FAILED, error=redact(reply.cause))
            return
        # A service manager may kill the child along with us, which is no crash of the work's making.
        if reply is None or self._stopping.is_set():
            try:
                self._write(leases.hand_back, self._lease)
            finally:
                self._process.kill()  # Last, since a large process takes a while to end.
        elif reply.is_outage:
            self._sit_out(reply.cause)
        else:
            self._process.kill()
            log.warning("%s: %s", self._name, reply.cause)
            self._write(leases.record_crash, self._lease, reply.cause)

    def _sit_out(self, cause: str) -> None:
        """While storage is away no work takes blame. What fails though it answers must end some time."""
        try:
            self._task.store.blobs.size("nothing")
        except GenericError:
            self._write(leases.hand_back, self._lease)
        else:
            self._write(leases.record_loss, self._lease, cause)
        self._stopping.wait(RETRY_SECONDS)

    def _write(self, change: Callable[..., T], *args: Any, **values: Any) -> T:
        """One transaction, tried for as long as the lease could last, or until a full disk has room.

        A commit that seemed to fail may have gone through, so a change must be safe to repeat.
        """
        deadline, was_full = time.monotonic() + self._lease.seconds, False
        while True:
            single = change == self._task.finish and self._task.finishes_at_once()
            try:
                with self._task.store.database.write(single=single) as db:
                    return change(db, *args, **values)
            except OUTAGES as error:
                if is_full := room.ran_out(error):
                    if not was_full:
                        log.error("%s: waiting for room on the database's disk", self._name)
                    deadline, was_full = time.monotonic() + self._lease.seconds, True
                    self._hold_on()
                pause = RETRY_SECONDS if is_full else BEAT_SECONDS
                if time.monotonic() > deadline or self._stopping.wait(pause):
                    raise

    def _hold_on(self) -> None:
        """Keep the lease and obey a cancellation, if there is room for that much."""
        with suppress(*OUTAGES), self._task.store.database.write() as db:
            if leases.renew(db, self._lease):
                leases.hand_back(db, self._lease)
