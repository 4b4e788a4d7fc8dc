"""Runs one job's solve, and reports its trace in batches as it goes."""

import math
import time
from collections.abc import Callable

import optserve
from optserve import Metric, Progress, Result
from optserve.data import Description, Design, Roles
from optserve_store.packing import pack
from optserve_worker.child.shelf import Shelf
from optserve_worker.child.thinning import Thinning
from optserve_worker.protocol import BEAT_SECONDS, Batch, Done, Setup, Solve

# Few enough that writing one batch never keeps a worker from renewing its lease.
BATCH_METRICS = 10_000


def solve(
    request: Solve, setup: Setup, shelf: Shelf, send: Callable[[Batch], None], cancelled: Callable[[], bool]
) -> Done:
    # A request waits only while this process is starting and compiling its kernels.
    warming = max(0.0, time.time() - request.sent_at)
    started = time.perf_counter()
    dataset = shelf.open(request.arrays)
    design = dataset.design(request.roles)
    recorder = Recorder(_features(dataset.description, request.roles, design), setup.max_iterate_bytes, send)
    loading = time.perf_counter() - started
    result = optserve.solve(
        design.X,
        design.y,
        weights=design.weights,
        offset=design.offset,
        names=optserve.Names(design.features, design.target_name, design.weights_name, design.offset_name),
        method=request.method,
        seed=request.seed,
        threads=setup.threads,
        observer=recorder.observe,
        cancelled=cancelled,
        keep_metrics=False,
        **vars(request.model),
        **vars(request.stop),
        **request.settings,
    )
    summary = result.summary()
    summary["warnings"] = [*design.warnings, *result.warnings]
    summary["timings"] = {"load": loading, **result.timings, "compile": warming + result.timings["compile"]}
    return Done(summary, recorder.last_batch(result))


def _features(description: Description, roles: Roles, design: Design) -> list[str] | range:
    """A wide matrix's names are a count, and spelling them out would take longer than the solve."""
    if not description.table and roles.features is None and len(design.features) == description.columns:
        return range(description.first_index, description.first_index + description.columns)
    return list(design.features)


class Recorder:
    """The solver's observer. The solver's clock is stopped while it runs."""

    def __init__(self, features: list[str] | range, budget: int, send: Callable[[Batch], None]) -> None:
        self._batch = Batch(labels=pack({"features": features}))
        self._budget = budget
        self._send = send
        self._thinning: Thinning | None = None
        self._latest: Metric | None = None
        self._due = time.monotonic() + BEAT_SECONDS

    def observe(self, progress: Progress) -> None:
        metric = self._latest = progress.metric
        objective, scale = _finite(metric.objective), _finite(metric.scale)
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
            shown = ("iteration", "seconds", "objective", "lower_bound", "gap")
            batch.progress = {name: _finite(getattr(self._latest, name)) for name in shown}
        return batch


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
