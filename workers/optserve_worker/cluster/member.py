"""Sees one rank of an attempt through.

All ranks share the job's lease. Rank 0 renews it and stores the trace and the result; any rank may end
the attempt, and the others then find that the lease is lost.
"""

import logging
import math
import socket
import threading
import time
from dataclasses import replace

from sqlalchemy import Connection, RowMapping, select

from optserve import threads
from optserve_store import cluster, tables
from optserve_store.cluster import Seat
from optserve_store.leases import LeaseLost
from optserve_store.store import Store
from optserve_store.tables import State
from optserve_worker.attempt import Attempt
from optserve_worker.process import SolverProcess
from optserve_worker.protocol import (
    BEAT_SECONDS,
    Batch,
    Crashed,
    Done,
    Join,
    Ping,
    Pong,
    Ports,
    Refused,
    Share,
    Solve,
)
from optserve_worker.tasks import SolveJob

log = logging.getLogger(__name__)

_job = tables.jobs.c


class SolveShare(SolveJob):
    """One rank's share of a job."""

    def __init__(self, store: Store, row: RowMapping, seat: Seat, neighbours: int) -> None:
        super().__init__(store, row)
        self.seat, self.rank, self._neighbours = seat, seat.rank, neighbours

    def request(self) -> Solve:
        share = Share(
            rank=self.rank,
            size=self.row["nodes"],
            partition=self.row["spec"]["partition"],
            threads=self.store.settings.threads or max(1, threads.CORES // self._neighbours),
        )
        return replace(self.solve(), share=share)

    def record(self, db: Connection, batch: Batch | None) -> bool:
        """Only rank 0 is told of a cancellation. The ranks agree on it at their next iteration."""
        if self.rank == 0:
            return super().record(db, batch)
        lease = self.lease
        if not db.scalar(select(_job.id).filter_by(id=lease.id, attempt=lease.attempt, state=State.RUNNING)):
            raise LeaseLost(lease.id)
        if batch is not None:
            self._store_checkpoint(db, batch)
        return False

    def tidy(self) -> None:
        if self.rank == 0:
            super().tidy()
        else:  # It may have written one more after the job had ended.
            self._drop_checkpoints()

    def finish(self, db: Connection, done: Done) -> None:
        if self.rank == 0:
            super().finish(db, done)


class Member(Attempt):
    _task: SolveShare

    def __init__(self, task: SolveShare, process: SolverProcess, stopping: threading.Event) -> None:
        super().__init__(task, process, stopping)
        self._heard = self._answered = time.monotonic()  # The last sign of life, and the last Pong.
        self._used, self._stuck = -1.0, False
        self._joining = math.inf  # Since when it has waited for the others' ports.

    @classmethod
    def of(
        cls, store: Store, seat: Seat, neighbours: int, process: SolverProcess, stopping: threading.Event
    ) -> "Member | None":
        """None if the attempt is already over. The host has `neighbours` ranks of it in all."""
        query = select(tables.jobs).filter_by(id=seat.job_id, attempt=seat.attempt, state=State.RUNNING)
        with store.database.read() as db:
            row = db.execute(query).mappings().first()
        return None if row is None else cls(SolveShare(store, row, seat, neighbours), process, stopping)

    def _follow(self) -> Done | Refused | Crashed | None:
        try:
            last = super()._follow()
        except LeaseLost:
            if (last := self._last_word()) is None:
                raise
        if isinstance(last, Refused | Crashed):
            self._process.kill()  # Its MPI may be in the middle of a call.
        if isinstance(last, Crashed):
            return replace(
                last, cause=f"rank {self._task.seat.rank}, on {socket.gethostname()}: {last.cause}"
            )
        return last

    def _relay(self) -> Done | Refused | Crashed | None:
        beat = 0.0
        while (wait := self._patience()) > 0:
            if (now := time.monotonic()) >= beat:
                beat = now + BEAT_SECONDS
                if self._is_frozen():
                    return Crashed("the solver process froze")
                if now - self._answered > 3 * BEAT_SECONDS:  # One that waits answers at once.
                    self._report(stuck=False)
                self._record(None)
                self._process.send(Ping())
            if self._joining < math.inf:
                wait = min(wait, self._try_to_join())
            if (reply := self._process.receive(wait)) is None:
                continue
            self._heard = time.monotonic()
            if isinstance(reply, Batch):
                self._record(reply)
            elif isinstance(reply, Ports):
                self._write(cluster.report, self._task.seat, ports=reply.names)
                self._joining = time.monotonic()
            elif not isinstance(reply, Pong):
                return reply
            else:
                self._answered = self._heard
                self._report(stuck=reply.stuck)
        return None

    def _report(self, *, stuck: bool) -> None:
        if stuck != self._stuck:
            self._stuck = stuck
            self._write(cluster.report, self._task.seat, stuck=stuck)

    def _try_to_join(self) -> float:
        """Pass on the other ranks' ports if all are there, and say how soon to look again."""
        if (ports := self._write(cluster.ports, self._task.seat)) is None:
            return 0.002 + (time.monotonic() - self._joining) / 8
        self._process.send(Join(ports))
        self._joining = math.inf
        return math.inf

    def _is_frozen(self) -> bool:
        """Silence is not enough, since a long call into a library may hold up the thread that answers."""
        if (used := self._process.seconds_used()) != self._used:
            self._heard, self._used = time.monotonic(), used
        return time.monotonic() - self._heard > self._task.store.settings.node_seconds

    def _last_word(self) -> Done | None:
        """If rank 0 has just stored the result, this one is about to end too, and can stay warm."""
        with self._task.store.database.read() as db:
            if (
                db.scalar(select(_job.result).filter_by(id=self._lease.id, attempt=self._lease.attempt))
                is None
            ):
                return None
        deadline = time.monotonic() + self._task.store.settings.node_seconds
        while (left := deadline - time.monotonic()) > 0:
            if isinstance(reply := self._process.receive(left), Done | Refused | Crashed):
                return reply if isinstance(reply, Done) else None
        return None
