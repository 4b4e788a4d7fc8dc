"""Fits a batch and writes its file, in the solver process."""

from dataclasses import dataclass

import numpy as np

from optserve import BatchResult
from optserve.batching.tables import batch_of
from optserve_worker.child.solving import Stopwatch
from optserve_worker.child.tuning import Teller, each_fit
from optserve_worker.protocol import Desk, Done, Errand, Solve

_MOST_TOLD = 100


@dataclass(frozen=True)
class FitBatch(Errand):
    each: Solve
    group_by: str | int
    folder: str

    def run(self, desk: Desk) -> Done:
        from pyarrow.parquet import write_table

        each, watch, key = self.each, Stopwatch(self.each), f"{self.folder}/models.parquet"
        dataset, keywords = desk.shelf.open(each.arrays), each_fit(each, desk)
        found = batch_of(
            dataset, each.roles, each.model, self.group_by, progress=Teller(desk.send), **keywords
        )
        watch.loaded()
        path = desk.blobs.path(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            write_table(found.to_arrow(), path)
            desk.blobs.publish(self.folder)
            output = {"output": key, "output_bytes": path.stat().st_size}
        finally:
            desk.blobs.evict(self.folder)
        timings = {"load": max(watch.loading - sum(found.timings.values()), 0.0), **found.timings}
        timings["compile"] += watch.warming
        reached = len(found) - sum(found.counts.get(cut, 0) for cut in ("cancelled", "time_limit"))
        progress = {"done": reached, "total": len(found), "seconds": timings["solve"]}
        return Done({"result": _summary(found) | {"timings": timings}, "progress": progress, **output})


def _summary(found: BatchResult) -> dict[str, object]:
    counts, others = found.counts, np.flatnonzero(found.messages.astype(np.bool_))
    # Failures come first, since only so many are told.
    told = others[np.argsort(found.outcomes[others] != "failed", kind="stable")][:_MOST_TOLD].tolist()
    return {
        "groups": len(found),
        "counts": counts,
        "converged": counts.keys() <= {"optimal", "stationary"},
        "remarks": [
            {"group": found.groups[at], "outcome": found.outcomes[at], "message": found.messages[at]}
            for at in told
        ],
        "warnings": list(found.warnings),
        "classes": found.classes,
    }
