"""Runs one job's solve, and reports its trace in batches as it goes."""

import logging
import time
from collections.abc import Callable
from typing import Any

import optserve
from optserve import Checkpoint, InputError, Result
from optserve.comparing.timing import timed_solve
from optserve.data import Design
from optserve_store import indexes
from optserve_worker.child.placing import placed
from optserve_worker.child.recording import Recorder, strict
from optserve_worker.child.saving import Saver
from optserve_worker.protocol import Desk, Done, Solve

log = logging.getLogger(__name__)


def solve(request: Solve, desk: Desk) -> Done:
    watch = Stopwatch(request)
    dataset, design = desk.shelf.open(request.arrays), desk.shelf.design(request.arrays, request.roles)
    return recorded(request, placed(design, request, dataset), desk, watch)


def recorded(
    request: Solve, design: Design, desk: Desk, watch: "Stopwatch", *, afresh: bool = False, **keywords: Any
) -> Done:
    """Solve on this machine, going on from a checkpoint if there is one."""
    saver = Saver(desk.blobs, request.saving) if request.saving else None
    resume = saver.load() if saver and not afresh else None
    recorder = Recorder(design.encoder, desk, saver, resume)
    watch.loaded()
    try:
        with desk.pulse.calling(recorder.tick):
            watched = {"observer": recorder.observe, "cancelled": desk.cancelled, "resume": resume}
            result = fit(request, design, threads=desk.setup.threads, **watched, **keywords)
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if resume is None or (resume.iteration and recorder.has_begun):
            raise
        log.warning("Starting over, as a checkpoint does not fit this release (%r)", error)
        return recorded(request, design, desk, watch, afresh=True, **keywords)
    if result.index:
        indexes.publish(desk.blobs, request.index, result.index)
    return Done(summary(request, design, result, watch, resume), recorder.last_batch(result))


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
        device=request.device,
        relatedness=request.relatedness,
        keep_metrics=False,
        **keywords,
        **request.model.given(),
        **vars(request.stop),
    )


def summary(
    request: Solve, design: Design, result: Result, watch: Stopwatch, resume: Checkpoint | None = None
) -> dict[str, Any]:
    warnings = [*design.warnings, *request.warnings, *result.warnings]
    timings = {"load": watch.loading, **result.timings, "compile": watch.warming + result.timings["compile"]}
    found: dict[str, Any] = strict(result.summary())
    found |= {"warnings": warnings, "data": design.counts.to_json(), "timings": timings}
    if resume and resume.iteration:
        found["resumed_from"] = resume.iteration
    if resume and resume.earlier:
        found["continued_from"] = "state"
    return found
