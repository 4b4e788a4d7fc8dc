"""Runs a job that has a path or a validation set, in the solver process."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from optserve.tracing.crew import Tally
from optserve.tuning.tables import encoded, path_of
from optserve_store import paths
from optserve_store.tuning import PathSpec
from optserve_worker.child.recording import Recorder
from optserve_worker.child.solving import Stopwatch, recorded, summary
from optserve_worker.protocol import BEAT_SECONDS, Batch, Desk, Done, Errand, Solve


class Teller:
    """Passes on how many fits have been made, once a beat and when all are."""

    def __init__(self, send: Callable[[Batch], None], **others: Any) -> None:
        self._send, self._others, self._due = send, others, 0.0
        self.latest: dict[str, Any] = {}

    def __call__(self, tally: Tally) -> None:
        self.latest = vars(tally)
        if time.monotonic() >= self._due:
            self._send(Batch(progress=self._others | self.latest))
            self._due = time.monotonic() + BEAT_SECONDS

    def added_to(self, batch: Batch) -> Batch:
        batch.progress = batch.progress and self.latest | batch.progress
        return batch


def each_fit(request: Solve, desk: Desk) -> dict[str, Any]:
    """The keywords that paths and batches share."""
    stop = {name: getattr(request.stop, name) for name in ("tolerance", "max_seconds", "max_iterations")}
    return {
        "method": request.method,
        "seed": request.seed,
        "threads": desk.setup.threads,
        "cancelled": desk.cancelled,
        **stop,
    }


@dataclass(frozen=True)
class Tune(Errand):
    solve: Solve
    path: PathSpec | None
    validation: str | None  # That dataset's arrays.

    def run(self, desk: Desk) -> Done:
        request, watch = self.solve, Stopwatch(self.solve)
        dataset = desk.shelf.open(request.arrays)
        design, held = dataset.design(request.roles), None
        if self.validation is not None:
            held, warnings = encoded(design, desk.shelf.open(self.validation))
            request = replace(request, warnings=[*request.warnings, *warnings])
        if self.path is None:
            return recorded(request, design, desk, watch, validation=held)
        # Until the refit begins there is no iterate to speak of.
        teller = Teller(
            desk.send, method=request.method.name, iteration=0, objective=None, lower_bound=None, gap=None
        )
        recorder = Recorder(
            design.encoder, replace(desk, send=lambda batch: desk.send(teller.added_to(batch)))
        )
        keywords = each_fit(request, desk) | vars(self.path.to_settings())
        keywords |= {"validation": held, "observer": recorder.observe, "progress": teller}
        watch.loaded()
        with desk.pulse.calling(recorder.tick):
            found = path_of(dataset, design, request.model, self.path.group_by, **keywords)
        batch = teller.added_to(recorder.last_batch(found.refit))
        batch.path = paths.packed(found, desk.setup.max_iterate_bytes)
        return Done(summary(request, design, found.refit, watch) | {"path": found.summary()}, batch)
