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
from optserve_store.blobs import Blobs
from optserve_worker.child import solving
from optserve_worker.child.placing import placed
from optserve_worker.child.recording import Recorder
from optserve_worker.child.saving import Saved, Saver
from optserve_worker.protocol import (
    BEAT_SECONDS,
    Batch,
    Desk,
    Done,
    Join,
    Ports,
    Reply,
    Saving,
    Setup,
    Share,
    Solve,
)

if TYPE_CHECKING:
    from optserve.mpi import MpiComm

log = logging.getLogger(__name__)

KEEP_SECONDS = 600.0  # How long an idle rank holds on to its shard.
MOST_BETWEEN_MEETINGS = 64  # Iterations.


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

    def solve(self, request: Solve, share: Share, desk: Desk) -> Done:
        from mpi4py import MPI

        from optserve_worker.child import joining

        self.is_busy = True
        try:
            self._comm = comm = joining.join(share.rank, share.size, self._exchange)
            self._due = math.inf
            done = self._solve(request, share, comm, desk)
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

    def _solve(self, request: Solve, share: Share, comm: "MpiComm", desk: Desk) -> Done:
        watch = solving.Stopwatch(request)
        key = request.arrays, request.roles, request.seed, share.partition, share.rank, share.size
        # Reading takes all ranks together. With the same number of threads, they round alike.
        all_have_it, threads = comm.least(key == self._key, share.threads)
        if not all_have_it or self._shard is None:
            self._key = self._shard = None  # Frees the last one first.
            self._shard, self._key = self._read(request, share, comm), key
        design = placed(self._shard, request, self._shard, key)
        comm.least(0)  # The wait for the slowest reader is no part of the solve.
        saver = SharedSaver(desk, request.saving, comm) if request.saving else None
        resume = saver.load() if saver else None
        recorder = Recorder(design.encoder, desk, saver, resume)

        def observe_quietly(progress: Progress) -> None:
            if saver and (saved := saver.take(progress)):
                self._send(Batch(checkpoint=saved))

        watch.loaded()
        observer = observe_quietly if comm.rank else recorder.observe
        watched = {"observer": observer, "cancelled": desk.cancelled, "resume": resume}
        with desk.pulse.calling(recorder.tick):
            result = solving.fit(request, design, comm=comm, threads=int(threads), **watched)
        if comm.rank:
            return Done({})
        return Done(solving.summary(request, design, result, watch, resume), recorder.last_batch(result))

    def _read(self, request: Solve, share: Share, comm: "MpiComm") -> Design:
        def choose(count: int, targets: Callable[[], NDArray[Any]]) -> NDArray[Any]:
            labels = targets() if share.partition == "label" else None
            return partitions.rows(share.partition, count, share.rank, share.size, request.seed, labels)

        return shard(self._blobs.ranges(request.arrays), request.roles, choose, comm)[0]


class SharedSaver(Saver):
    """Has all ranks take their checkpoints at the same iterations.

    Agreeing at every iteration would add a round to each, so they meet about once a beat.
    """

    def __init__(self, desk: Desk, saving: Saving, comm: "MpiComm") -> None:
        super().__init__(desk.blobs, saving)
        self._comm, self._pausing, self._met = comm, desk.pausing, time.monotonic()
        self._stride = self._left = 1

    def load(self) -> Checkpoint | None:
        own = super().load()
        if self._comm.least(own is not None)[0]:
            return own
        self._iteration, self._seconds = 0, 0.0
        return None

    def take(self, progress: Progress) -> Saved | None:
        """It keeps no latest state, since one rank's is of no use without the others'."""
        self._left -= 1
        if self._left or progress.is_last:
            return None
        now = time.monotonic()
        in_a_beat = self._stride * min(BEAT_SECONDS, self._saving.seconds) / max(now - self._met, 1e-9)
        stride, is_due, goes_on = self._comm.least(
            min(in_a_beat, 2 * self._stride, MOST_BETWEEN_MEETINGS),
            self._is_due(progress.checkpoint),
            not self._pausing(),
        )
        self._stride = self._left = max(1, int(stride))
        self._met = now
        if goes_on and not is_due:
            return None
        saved = self._save(progress.checkpoint)
        self._comm.least(0)  # Waits for the slowest writer here, where the solver's clock is stopped.
        self._met = time.monotonic()
        return saved
