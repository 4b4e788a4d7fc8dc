"""The solver process as one rank of a cluster job."""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from optserve import Checkpoint, Progress, partitions
from optserve.data import Design
from optserve.data.shards import shard
from optserve_store import checkpoints
from optserve_store.blobs import Blobs
from optserve_worker.child import solving
from optserve_worker.protocol import BEAT_SECONDS, Batch, Done, Join, Ports, Reply, Setup, Share, Solve

if TYPE_CHECKING:
    from optserve.mpi import MpiComm

log = logging.getLogger(__name__)

KEEP_SECONDS = 600.0  # How long an idle rank holds on to its shard.
MOST_BETWEEN_MEETINGS = 64  # Iterations.
SAVING_SHARE = 0.05  # Of the time, at most, goes into checkpoints.


class Rank:
    """It keeps its last shard, so that the next job on the same data starts at once."""

    def __init__(self, setup: Setup, blobs: Blobs, send: Callable[[Reply], None]) -> None:
        self._setup, self._blobs, self._send = setup, blobs, send
        self.joins: queue.SimpleQueue[Join] = queue.SimpleQueue()
        self.is_busy = False
        self._comm: MpiComm | None = None
        self._due = math.inf  # As `MpiComm.due`, for the waits outside it.
        self._key: object = None
        self._shard: Design | None = None
        self._last_used = 0.0

    @property
    def is_stuck(self) -> bool:
        """Whether it has been waiting for the others for longer than the network could explain."""
        comm = self._comm
        return time.monotonic() - min(self._due, comm.due if comm else math.inf) > self._setup.node_seconds

    def solve(self, request: Solve, share: Share, cancelled: Callable[[], bool]) -> Done:
        from mpi4py import MPI

        from optserve_worker.child import joining

        self.is_busy = True
        try:
            self._comm = comm = joining.join(share.rank, share.size, self._exchange)
            self._due = math.inf
            done = self._solve(request, share, comm, cancelled)
            joining.leave(comm)
            return done
        except MPI.Exception as error:
            # The cause is on another rank, whose worker can name it. Ours will end this process.
            log.warning("Rank %d lost the others (%s)", share.rank, str(error).splitlines()[-1])
            self._due = time.monotonic()
            threading.Event().wait()
            raise
        finally:
            self.is_busy, self._comm, self._last_used = False, None, time.monotonic()

    def drop_stale(self) -> None:
        if time.monotonic() - self._last_used > KEEP_SECONDS:
            self._key = self._shard = None

    def _exchange(self, own: list[str]) -> list[list[str]]:
        self._send(Ports(own))
        ports = self.joins.get().ports
        self._due = time.monotonic()
        return ports

    def _solve(self, request: Solve, share: Share, comm: "MpiComm", cancelled: Callable[[], bool]) -> Done:
        watch = solving.Stopwatch(request)
        key = request.arrays, request.roles, request.seed, share.partition, share.rank, share.size
        # Reading takes all ranks together. With the same number of threads, they round alike.
        all_have_it, threads = comm.least(key == self._key, share.threads)
        if not all_have_it or self._shard is None:
            self._key = self._shard = None  # Frees the last one first.
            self._shard, self._key = self._read(request, share, comm), key
        design = self._shard
        comm.least(0)  # The wait for the slowest reader is no part of the solve.
        resume = None if share.resume is None else checkpoints.read(self._blobs, share.resume)
        recorder = solving.Recorder(design.encoder, self._setup.max_iterate_bytes, self._send, resume)
        saver = Saver(comm, self._blobs, share)

        def observe(progress: Progress) -> None:
            checkpoint = saver.take(progress.checkpoint)
            if comm.rank == 0:
                recorder.observe(progress, checkpoint)
            elif checkpoint:
                self._send(Batch(checkpoint=checkpoint))

        watch.loaded()
        keywords = {"threads": int(threads), "observer": observe, "cancelled": cancelled, "resume": resume}
        result = solving.fit(request, design, comm=comm, **keywords)
        if comm.rank:
            return Done({})
        summary = solving.summary(request, design, result, watch)
        return Done(summary | {"resumed_from": resume and resume.iteration}, recorder.last_batch(result))

    def _read(self, request: Solve, share: Share, comm: "MpiComm") -> Design:
        def choose(count: int, targets: Callable[[], NDArray[Any]]) -> NDArray[Any]:
            labels = targets() if share.partition == "label" else None
            return partitions.rows(share.partition, count, share.rank, share.size, request.seed, labels)

        return shard(self._blobs.ranges(request.arrays), request.roles, choose, comm)[0]


class Saver:
    """Has all ranks take their checkpoints at the same iterations.

    Agreeing at every iteration would add a round to each, so they meet about once a beat.
    """

    def __init__(self, comm: "MpiComm", blobs: Blobs, share: Share) -> None:
        self._comm, self._blobs = comm, blobs
        self._prefix, self._seconds = share.checkpoints, share.checkpoint_seconds
        self._met = time.monotonic()
        self._due = self._met + self._seconds
        self._stride = self._left = 1

    def take(self, checkpoint: Checkpoint) -> tuple[int, str] | None:
        """Call this on every rank at every iteration. If it stores this one, it says which and where."""
        self._left -= 1
        if self._left:
            return None
        now = time.monotonic()
        in_a_beat = self._stride * min(BEAT_SECONDS, self._seconds) / max(now - self._met, 1e-9)
        stride, wait = self._comm.least(
            min(in_a_beat, 2 * self._stride, MOST_BETWEEN_MEETINGS), self._due - now
        )
        self._stride = self._left = max(1, int(stride))
        self._met = now
        if wait > 0:
            return None
        blob = f"{self._prefix}-{checkpoint.iteration}"
        checkpoints.write(self._blobs, blob, checkpoint)
        self._comm.least(0)  # Waits for the slowest writer here, where the solver's clock is stopped.
        self._met = time.monotonic()
        self._due = self._met + max(self._seconds, (self._met - now) / SAVING_SHARE)
        return checkpoint.iteration, blob
