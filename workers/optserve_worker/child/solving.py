"""Runs one job's solve, and reports its trace in batches as it goes."""

import math
import time
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import optserve
from optserve import Metric, Progress, Result
from optserve_store.packing import pack
from optserve_worker.child.shelf import Shelf
from optserve_worker.child.thinning import Thinning
from optserve_worker.protocol import BEAT_SECONDS, Batch, Done, Setup, Solve

# Few enough that writing one batch never keeps a worker from renewing its lease.
BATCH_METRICS = 10_000


def solve(
    request: Solve, setup: Setup, shelf: Shelf, send: Callable[[Batch], None], cancelled: Callable[[], bool]
) -> Done:
    # A request waits only while this process is starting, or ending a step of its warm-up.
    warming = max(0.0, time.time() - request.sent_at)
    started = time.perf_counter()
    design = shelf.open(request.arrays).design(request.roles)
    recorder = Recorder(design.features.compact(), setup.max_iterate_bytes, send)
    loading = time.perf_counter() - started
    result = optserve.solve(
        design.X,
        design.y,
        weights=design.weights,
        offset=design.offset,
        names=optserve.Names(design.features, design.target_name, design.weights_name, design.offset_name),
        kind=request.model.name,
        method=request.method,
        start=request.start,
        seed=request.seed,
        threads=setup.threads,
        observer=recorder.observe,
        cancelled=cancelled,
        keep_metrics=False,
        **{item.name: getattr(request.model, item.name) for item in fields(request.model)},
        **vars(request.stop),
    )
    summary = result.summary()
    summary["warnings"] = [*design.warnings, *request.warnings, *result.warnings]
    summary["timings"] = {"load": loading, **result.timings, "compile": warming + result.timings["compile"]}
    return Done(_strict(summary), recorder.last_batch(result))


class Recorder:
    """The solver's observer. The solver's clock is stopped while it runs."""

    def __init__(self, features: list[str] | range, budget: int, send: Callable[[Batch], None]) -> None:
        self._batch = Batch(labels=pack({"features": features}))
        self._budget = budget
        self._send = send
        self._thinning: Thinning | None = None
        self._latest: tuple[Metric, str] | None = None
        self._due = time.monotonic() + BEAT_SECONDS

    def observe(self, progress: Progress) -> None:
        metric, self._latest = progress.metric, (progress.metric, progress.method)
        objective, scale = _strict(metric.objective), _strict(metric.scale)
        self._batch.metrics.append((metric.iteration, metric.seconds, objective, scale, metric.counters))
        self._thinning = self._thinning or Thinning(self._budget, len(pack(progress.solution())))
        if objective is not None and self._thinning.keeps(metric.iteration):
            self._batch.iterates[metric.iteration] = pack(progress.solution())
        if time.monotonic() >= self._due or len(self._batch.metrics) >= BATCH_METRICS:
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
