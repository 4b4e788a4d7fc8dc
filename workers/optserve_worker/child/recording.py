"""Gathers a solve's trace, and sends it in batches."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

from optserve import Checkpoint, Metric, Progress, Result
from optserve.data import Encoder
from optserve.jit import compile_clock
from optserve_store import predictors
from optserve_store.packing import pack, size
from optserve_worker.child.saving import Saved, Saver
from optserve_worker.child.thinning import SMALL_BYTES, Pacing, Thinning
from optserve_worker.protocol import BEAT_SECONDS, Batch, Desk

# Few enough that writing one batch never keeps a worker from renewing its lease.
BATCH_METRICS = 10_000
# A solve that is still going this many ticks after a cancellation is likely to be killed.
_TICKS_TO_OBEY = 3
_STOPPED_SHORT = ("iteration_limit", "time_limit", "cancelled")


class Recorder:
    """The solver calls `observe`, with its clock stopped, and the desk's pulse calls `tick`."""

    def __init__(
        self, encoder: Encoder, desk: Desk, saver: Saver | None = None, resume: Checkpoint | None = None
    ) -> None:
        self._batch = Batch()
        if resume is None or resume.iteration == 0:
            self._batch.labels = pack({"features": encoder.features.compact()}), predictors.pack(encoder)
        self._desk, self._saver = desk, saver
        self._budget = desk.setup.max_iterate_bytes
        self._thinning: Thinning | None = None
        self._pacing: Pacing | None = None  # Only for large iterates.
        # These go into the batch together, since one at a time, after an iteration, they meet a cold cache.
        self._metrics: list[Metric] = []
        self._unpacked: dict[int, dict[str, Any]] = {}
        self._latest: tuple[Metric, str] | None = None
        self._unstored_best: tuple[int, Callable[[], dict[str, Any]]] | None = None
        self._cancelled_ticks = 0
        self._is_compiling = False
        self._due = time.monotonic() + BEAT_SECONDS
        self._lock = threading.Lock()

    @property
    def has_begun(self) -> bool:
        return self._latest is not None

    def observe(self, progress: Progress) -> None:
        with self._lock:
            self._add(progress)
            self._send_if_due(self._saver.take(progress) if self._saver else None)

    def tick(self) -> None:
        """Sends what cannot wait for the end of a long iteration."""
        with self._lock:
            self._cancelled_ticks += self._desk.cancelled()
            if self._cancelled_ticks >= _TICKS_TO_OBEY and self._unstored_best:
                (iteration, solution), self._unstored_best = self._unstored_best, None
                self._batch.iterates[iteration], self._due = pack(solution()), 0.0
            if self._cancelled_ticks and self.has_begun and self._is_compiling != compile_clock.is_running:
                self._is_compiling = not self._is_compiling
                self._desk.send(self._take())
            self._send_if_due(self._saver.rush() if self._saver and self._desk.pausing() else None)

    def last_batch(self, result: Result) -> Batch:
        self._batch.iterates[result.best_iteration] = pack(result.solution)
        if self._saver and result.outcome in _STOPPED_SHORT:
            self._batch.state = self._saver.final_state(self._budget // 4)
        return self._take()

    def _add(self, progress: Progress) -> None:
        self._metrics.append(metric := progress.metric)
        self._latest, iteration = (metric, progress.method), metric.iteration
        is_kept = math.isfinite(metric.objective) and self._keeps(progress)
        if progress.checkpoint.best.iteration == iteration:
            self._unstored_best = None if is_kept else (iteration, progress.solution)

    def _keeps(self, progress: Progress) -> bool:
        """Add its iterate to the batch, if it is one to store."""
        iteration, seconds = progress.metric.iteration, progress.metric.seconds
        if self._thinning is None:
            whole = size(progress.solution())
            self._thinning = Thinning(self._budget, whole, iteration)
            self._pacing = Pacing(seconds) if whole > SMALL_BYTES else None
        if not self._thinning.wants(iteration):
            return False
        if self._pacing is None or iteration == 0:
            self._unpacked[iteration] = progress.solution()
        elif packed := self._pacing.afforded(lambda: pack(progress.solution()), seconds):
            self._batch.iterates[iteration] = packed
        else:
            return False
        return self._thinning.keeps(iteration)

    def _send_if_due(self, saved: Saved | None) -> None:
        """A checkpoint is sent at once, together with the trace that leads up to it."""
        batch = self._batch
        is_due = time.monotonic() >= self._due or len(self._metrics) >= BATCH_METRICS
        if saved or (is_due and (self._metrics or batch.iterates)):
            batch.checkpoint = saved
            self._desk.send(self._take())
            self._due = time.monotonic() + BEAT_SECONDS

    def _take(self) -> Batch:
        batch, self._batch = self._batch, Batch()
        batch.iterates = {k: pack(solution) for k, solution in self._unpacked.items()} | batch.iterates
        for metric in self._metrics:
            objective, scale = strict(metric.objective), strict(metric.scale)
            batch.metrics.append((metric.iteration, metric.seconds, objective, scale, metric.counters))
            batch.bounds.append(strict(metric.lower_bound))
        self._metrics, self._unpacked = [], {}
        batch.is_compiling = self._is_compiling
        if self._latest is not None:
            metric, method = self._latest
            shown = ("iteration", "seconds", "objective", "lower_bound", "gap")
            batch.progress = {"method": method, **{name: strict(getattr(metric, name)) for name in shown}}
        return batch


def strict(value: Any) -> Any:
    """With None for each number that JSON cannot hold."""
    if isinstance(value, dict):
        return {key: strict(part) for key, part in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
