"""Measures one case at both sizes."""

import gc
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass

from optserve import threads

Action = Callable[[], object]

HEADING = f"{'ms':>8}{'x10':>9}{'growth':>8}{'need':>6}{'MB':>9}{'x10':>8}{'growth':>8}{'need':>6}"

# The larger job may no longer fit in a cache, so it is allowed this much more than its need.
TIME_SLACK, MEMORY_SLACK = 2.0, 1.3
# Less than this is noise, or buffers that stop growing at a block.
LEAST_SECONDS, LEAST_BYTES = 0.002, 2e6


@dataclass(frozen=True)
class Case:
    """`prepare` takes the scale, 1 or 10. `time` and `memory` are the growth that the job itself needs."""

    title: str
    prepare: Callable[[int], Action]
    time: float = 10
    memory: float = 10


def cost(action: Action) -> tuple[float, int]:
    """Seconds and bytes. One thread does the work, since others would add the time that they spin."""
    with threads.limit(1):
        action()  # Loads the kernels.
        times: list[float] = []
        while len(times) < 2 or (len(times) < 3 and sum(times) < 0.1):  # A collection may fall in one.
            started = time.process_time()
            action()
            times.append(time.process_time() - started)
        gc.collect(0)
        tracemalloc.start()
        action()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return min(times), peak


def report(case: Case) -> bool:
    """Print its line, and tell whether it grows no faster than it needs to."""
    (seconds, held), (later, more) = cost(case.prepare(1)), cost(case.prepare(10))
    faults = ["TIME"] * (later > TIME_SLACK * case.time * max(seconds, LEAST_SECONDS))
    faults += ["MEMORY"] * (more > MEMORY_SLACK * case.memory * max(held, LEAST_BYTES))
    print(
        f"{case.title:52}{seconds * 1e3:8.1f}{later * 1e3:9.1f}{later / seconds:8.1f}{case.time:6g}"
        f"{held / 1e6:9.1f}{more / 1e6:8.1f}{more / held:8.1f}{case.memory:6g}  {' '.join(faults)}",
        flush=True,
    )
    return not faults
