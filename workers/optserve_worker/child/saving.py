"""When a solve stores a checkpoint, and what it goes on from."""

import logging
import time

from obstore.exceptions import GenericError

from optserve import Checkpoint, Progress, records
from optserve_store import checkpoints
from optserve_store.blobs import Blobs
from optserve_store.settings import MIB
from optserve_worker.protocol import Saving

log = logging.getLogger(__name__)

SHARE = 0.03  # Of a solve's time, at most, goes into saving.
BYTES_PER_SECOND = 50 * MIB  # Assumed until it has been measured.
SMALL_BYTES = 2 * MIB  # The state of a job that stops short is kept up to this size, however brief the job.

Saved = tuple[int, str]  # A checkpoint's iteration and its blob.


class Saver:
    """Times are on the solver's clock, so loading and compiling bring no checkpoint nearer."""

    def __init__(self, blobs: Blobs, saving: Saving) -> None:
        self._blobs, self._saving = blobs, saving
        self._latest: Checkpoint | None = None
        self._iteration, self._seconds = 0, 0.0  # Of the last one that was stored, or tried.
        self._interval = saving.seconds
        self._bytes_per_second = float(BYTES_PER_SECOND)

    def load(self) -> Checkpoint | None:
        """None means starting over."""
        for read in (self._resumed, self._inherited):
            try:
                if checkpoint := read():
                    self._iteration, self._seconds = checkpoint.iteration, checkpoint.seconds
                    return checkpoint
            except GenericError:
                raise  # Storage is away, and the checkpoint will be there when it is back.
            except Exception as error:
                log.warning("Going on without a checkpoint that cannot be used (%r)", error)
        return None

    def take(self, progress: Progress) -> Saved | None:
        """Call this at every iteration."""
        if progress.is_last:
            return None
        self._latest = progress.checkpoint
        return self._save(self._latest) if self._is_due(self._latest) else None

    def rush(self) -> Saved | None:
        """Store the last whole iteration, whatever that costs."""
        return self._save(self._latest) if self._latest else None

    def final_state(self, most_bytes: int) -> bytes | None:
        """For a job that continues this one, if it is worth its size."""
        if (last := self._latest) is None or not last.earlier + last.iteration:
            return None
        affordable = max(SMALL_BYTES, SHARE * last.seconds * BYTES_PER_SECOND)
        fits = records.size(last) <= min(affordable, most_bytes)
        return last.to_bytes(checkpoints.RELEASE) if fits else None

    def _resumed(self) -> Checkpoint | None:
        blob = self._saving.resume
        return checkpoints.read(self._blobs, blob) if blob else None

    def _inherited(self) -> Checkpoint | None:
        state = self._saving.inherited
        return Checkpoint.from_bytes(state, checkpoints.RELEASE).continued() if state else None

    def _is_due(self, checkpoint: Checkpoint) -> bool:
        if (since := checkpoint.seconds - self._seconds) < self._interval:
            return False
        self._interval = max(self._interval, records.size(checkpoint) / self._bytes_per_second / SHARE)
        return since >= self._interval

    def _save(self, checkpoint: Checkpoint) -> Saved | None:
        if checkpoint.iteration == self._iteration:
            return None
        self._iteration, self._seconds = checkpoint.iteration, checkpoint.seconds
        blob, began = f"{self._saving.prefix}-{checkpoint.iteration}", time.perf_counter()
        try:
            checkpoints.write(self._blobs, blob, checkpoint)
        except Exception as error:
            log.warning("Going on without storing a checkpoint (%r)", error)
            self._interval = max(2 * self._interval, (time.perf_counter() - began) / SHARE)
            return None
        took = time.perf_counter() - began
        self._interval = max(self._saving.seconds, took / SHARE)
        self._bytes_per_second = max(records.size(checkpoint), 1) / took
        return checkpoint.iteration, blob
