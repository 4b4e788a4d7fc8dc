"""A solve whose seconds are the method's own."""

import gc
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from optserve.driver import Progress
from optserve.results import Result
from optserve.solving import solve

REHEARSAL_SECONDS = 0.1


def timed_solve(X: Any, y: Any, *, observer: Callable[[Progress], object], **keywords: Any) -> Result:
    """`solve`, after a rehearsal, and with the time spent on grading iterates left out of their seconds.

    A first run pays for page faults, imports and starting threads. Those matter only in a short run,
    which is rehearsed in full.
    """

    def observe(progress: Progress) -> None:
        seconds = progress.metric.seconds - progress.monitoring
        observer(replace(progress, metric=replace(progress.metric, seconds=seconds)))

    began = time.perf_counter()
    brief = dict(keywords)
    brief.update(max_seconds=min(keywords.get("max_seconds") or 1.0, REHEARSAL_SECONDS), resume=None)
    compiling = solve(X, y, **brief).timings["compile"]
    rehearsing = time.perf_counter() - began - compiling
    gc.freeze()  # Or a collection might go through all that the process has ever imported.
    try:
        result = solve(X, y, observer=observe, **keywords)
    finally:
        gc.unfreeze()
    compiling += result.timings["compile"]
    return replace(result, timings=result.timings | {"compile": compiling, "rehearsal": rehearsing})
