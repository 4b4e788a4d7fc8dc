"""Runs one job's solve, and reports its trace in batches as it goes."""

import math
import time
from collections.abc import Callable
from typing import Any

import optserve
from optserve import Checkpoint, Metric, Progress, Result
from optserve.comparing.timing import timed_solve
from optserve.data import Design, Encoder
from optserve_store import indexes, predictors
from optserve_store.packing import pack
from optserve_worker.child.thinning import Thinning
from optserve_worker.protocol import BEAT_SECONDS, Batch, Desk, Done, Solve

# Few enough that writing one batch never keeps a worker from renewing its lease.
BATCH_METRICS = 10_000


def solve(request: Solve, desk: Desk) -> Done:
    watch, setup = Stopwatch(request), desk.setup
    design = desk.shelf.open(request.arrays).design(request.roles)
    recorder = Recorder(design.encoder, setup.max_iterate_bytes, desk.send)
    watch.loaded()
    result = fit(request, design, threads=setup.threads, observer=recorder.observe, cancelled=desk.cancelled)
    if result.index:
        indexes.publish(desk.blobs, request.index, result.index)
    return Done(summary(request, design, result, watch), recorder.last_batch(result))


class Stopwatch:
    """Times what comes before the solve. Make it when the request is taken up."""

    def __init__(self, request: Solve) -> None:
        # A request waits only while a process is starting, or ending a step of its warm-up.
        self.warming = max(0.0, time.time() - request.sent_at)
        self._started = time.perf_counter()

    def loaded(self) -> None:
        self.loading = time.perf_counter() - self._started


def fit(request: Solve, design: Design, **keywords: Any) -> Result:
    solve: Callable[..., Result] = timed_solve if request.timed else optserve.solve
    return solve(
        design.X,
        design.y,
        weights=design.weights,
        offset=design.offset,
        names=design.names,
        kind=request.model.name,
        method=request.method,
        start=request.start,
        seed=request.seed,
        relatedness=request.relatedness,
        keep_metrics=False,
        **keywords,
        **request.model.given(),
        **vars(request.stop),
    )


def summary(request: Solve, design: Design, result: Result, watch: Stopwatch) -> dict[str, Any]:
    warnings = [*design.warnings, *request.warnings, *result.warnings]
    timings = {"load": watch.loading, **result.timings, "compile": watch.warming + result.timings["compile"]}
    return {key: _strict(value) for key, value in result.summary().items()} | {
        "warnings": warnings,
        "data": design.counts.to_json(),
        "timings": timings,
    }


class Recorder:
    """The solver's observer. The solver's clock is stopped while it runs."""

    def __init__(
        self,
        encoder: Encoder,
        budget: int,
        send: Callable[[Batch], None],
        resume: Checkpoint | None = None,
    ) -> None:
        self._batch = Batch()
        if resume is None:
            self._batch.labels = pack({"features": encoder.features.compact()}), predictors.pack(encoder)
        self._budget = budget
        self._send = send
        self._thinning: Thinning | None = None
        self._latest: tuple[Metric, str] | None = None
        self._due = time.monotonic() + BEAT_SECONDS

    def observe(self, progress: Progress, checkpoint: tuple[int, str] | None = None) -> None:
        """A checkpoint is sent at once, together with the trace that leads up to it."""
        metric, self._latest = progress.metric, (progress.metric, progress.method)
        objective, scale = _strict(metric.objective), _strict(metric.scale)
        self._batch.metrics.append((metric.iteration, metric.seconds, objective, scale, metric.counters))
        self._batch.bounds.append(_strict(metric.lower_bound))
        self._thinning = self._thinning or Thinning(
            self._budget, len(pack(progress.solution())), metric.iteration
        )
        if objective is not None and self._thinning.keeps(metric.iteration):
            self._batch.iterates[metric.iteration] = pack(progress.solution())
        self._batch.checkpoint = checkpoint
        if checkpoint or time.monotonic() >= self._due or len(self._batch.metrics) >= BATCH_METRICS:
            self._send(self._take())
            self._due = time.monotonic() + BEAT_SECONDS

    def last_batch(self, result: Result) -> Batch:
        self._batch.iterates[result.best_iteration] = pack(result.solution)
        return self._take()

    def _take(self) -> Batch:
        batch, self._batch = self._batch, Batch()
        if self._latest is not None:
            metric, method = self._latest
            shown = ("iteration", "seconds", "objective", "lower_bound", "gap")
            batch.progress = {"method": method, **{name: _strict(getattr(metric, name)) for name in shown}}
        return batch


def _strict(value: Any) -> Any:
    """With None for each number that JSON cannot hold."""
    if isinstance(value, dict):
        return {key: _strict(part) for key, part in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
