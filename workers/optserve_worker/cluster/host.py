"""A worker of the cluster pool. Hosts meet only in the database, and any of them starts jobs for all."""

import asyncio
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice

from optserve_store import cluster, rows, sizing
from optserve_store.cluster import Seat
from optserve_store.database import OUTAGES, reason
from optserve_store.leases import LeaseLost
from optserve_store.offers import Gpu
from optserve_store.store import Store
from optserve_worker import gpus, resources
from optserve_worker.cluster.member import Member
from optserve_worker.cluster.network import Network
from optserve_worker.process import SolverProcess
from optserve_worker.slots import HAND_BACK_SECONDS

log = logging.getLogger(__name__)

RETIRE_SECONDS = 600.0  # How long a rank that was started on demand stays warm.
CHECK_INS = 5  # In each `node_seconds`.
RETRY_SECONDS = 0.02


@contextmanager
def hosting(
    store: Store, count: int, devices: Sequence[Gpu] = (), *, local: bool = False
) -> Iterator[Network]:
    """Offer `count` nodes during the block. Those of a `local` host start when they are first needed.

    The nodes are dealt out among the `devices`, which they use for the jobs that ask for it.
    """
    host = Host(store, count, devices, local)
    try:
        host.start()
        for device in devices:
            log.info("Ranks can use %s", device)
        yield host.network
    finally:
        host.stop()


@dataclass
class Node:
    process: SolverProcess
    gpu: int = 0  # Which of the host's devices it sees.
    thread: threading.Thread | None = None  # While it is a rank.
    seat: Seat | None = None  # The present one, or else the last.
    idle_since: float = 0.0


class Host:
    def __init__(self, store: Store, count: int, devices: Sequence[Gpu], local: bool) -> None:
        self.network = Network.of(store, local=local)
        self._store, self._local = store, local
        offer = resources.offer(store.settings, 1 if local else count, devices)
        self._row = cluster.Host(rows.new_id("host"), socket.gethostname(), self.network.name, count, offer)
        self._cores = resources.Cores(offer.cores)
        # A launcher's variables, such as Slurm's, would make each rank try to join the launcher's world.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PMI")}
        environment |= self.network.environment
        views = [gpus.only(position) for position in range(len(devices))] or [{}]
        self._nodes = [
            Node(SolverProcess(store, environment | views[gpu], on_demand=local), gpu)
            for gpu in islice(cycle(range(len(views))), count)
        ]
        self._seated: set[Seat] = set()
        self._loops: list[threading.Thread] = []
        self._stopping, self._woken = threading.Event(), threading.Event()

    def start(self) -> None:
        self._check_in()
        # Checking in has a thread of its own, so that nothing else can make the host look dead.
        self._loops = [
            _thread("check-in", self._repeat, self._check_in, self._stopping),
            _thread("dispatch", self._repeat, self._dispatch, self._woken),
        ]
        _thread("listen", asyncio.run, self._store.database.changes.listen(self._hear))

    def stop(self) -> None:
        """Stop offering nodes, then hand back what is running, and only then leave: no job takes blame."""
        self._row = replace(self._row, nodes=0)
        with suppress(*OUTAGES):
            self._check_in()
        self._stopping.set()
        self._woken.set()
        deadline = time.monotonic() + HAND_BACK_SECONDS
        for thread in filter(None, [*self._loops, *(node.thread for node in self._nodes)]):
            thread.join(deadline - time.monotonic())
        for node in self._nodes:
            node.process.kill()
        with suppress(*OUTAGES), self._store.database.write() as db:
            cluster.check_out(db, self._row.id)

    def _hear(self, notice: str) -> None:
        if notice == cluster.POOL or notice.startswith("ds_"):  # A job may have waited for that dataset.
            self._woken.set()

    def _repeat(self, step: Callable[[], None], sooner: threading.Event) -> None:
        while not self._stopping.is_set():
            try:
                step()
            except OUTAGES as error:
                log.warning("The database is away (%s)", reason(error))
            except Exception:
                log.exception("Unexpected error in the cluster pool")
            sooner.wait(self._store.settings.node_seconds / CHECK_INS)

    def _check_in(self) -> None:
        with self._store.database.write() as db:
            cluster.check_in(db, self._row, self._store.settings.node_seconds)

    def _dispatch(self) -> None:
        self._woken.clear()
        with self._store.database.read() as db:
            is_short = cluster.has_lost_host(db)
        if is_short:  # It may have been in a transaction, whose locks would hold up its job or everyone.
            self._store.database.end_abandoned_writes(self._store.settings.node_seconds)
        sizing.catch_up(self._store, cluster.POOL)
        settings = self._store.settings
        with self._store.database.write() as db:
            if had_turn := cluster.take_turn(db):
                for id, cause in cluster.rescue(db, self._row.id):
                    log.warning("%s: taken back, as %s", id, cause)
                cluster.allocate(db, settings.lease_seconds, settings.max_running_jobs)
            seats = cluster.seats_of(db, self._row.id)
        self._seated &= set(seats)
        for seat in seats:
            if seat not in self._seated:
                self._seat(seat, seats)
        self._tend()
        if not had_turn:  # Whoever had it may have looked before the change that woke us.
            time.sleep(RETRY_SECONDS)
            self._woken.set()

    def _seat(self, seat: Seat, seats: list[Seat]) -> None:
        """Give the seat a node, unless the best is still winding up its last job and will wake us."""

        def merit(node: Node) -> tuple[int, ...]:
            # One that was this rank before may still hold the shard. Of cold ones, the same few are used.
            same_rank = node.seat is not None and node.seat.rank == seat.rank
            sharing = sum(other.gpu == node.gpu and other.seat in seats for other in self._nodes)
            return -sharing, node.process.is_running, node.seat is not None, node.thread is None, same_rank

        available = [node for node in self._nodes if node.thread is None or node.seat not in seats]
        node = max(available, key=merit, default=None)
        if node is None or node.thread is not None:
            return
        node.process.revive()
        neighbours = sum(other.job_id == seat.job_id for other in seats)
        self._seated.add(seat)
        node.seat = seat
        node.thread = threading.Thread(target=self._serve, args=(node, seat, neighbours), daemon=True)
        node.thread.start()

    def _serve(self, node: Node, seat: Seat, neighbours: int) -> None:
        try:
            if member := Member.of(self._store, seat, neighbours, node.process, self._stopping):
                with self._cores.shared_with(node.process):
                    member.run()
        except Exception as error:
            expected = isinstance(error, (*OUTAGES, LeaseLost))
            log.warning("%s: rank %d broke off", seat.job_id, seat.rank, exc_info=not expected)
            node.process.kill()
            self._stopping.wait(1)
            self._seated.discard(seat)  # If the attempt is still running, it needs this rank.
        finally:
            node.idle_since, node.thread = time.monotonic(), None
            self._woken.set()

    def _tend(self) -> None:
        for node in (node for node in self._nodes if node.thread is None):
            if not self._local:
                node.process.revive()
            elif time.monotonic() - node.idle_since > RETIRE_SECONDS:
                node.process.kill()


def _thread(name: str, target: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name=f"optserve-{name}", daemon=True)
    thread.start()
    return thread
