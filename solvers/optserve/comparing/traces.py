"""A run's every iteration, wherever it is kept. It is searched in place, and only a few points are read."""

import math
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from optserve.driver import Progress
from optserve.results import Metric

COUNTERS = ("passes", "prox_calls", "entries_read", "rounds")

Test = Callable[[Any], Any]  # From the columns `objective`, `lower_bound` and `scale` to a condition.


class Trace(ABC):
    """Iterations count from 0, without holes. `lower_bound` is the run's own, as it stood at the time."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def first(self, test: Test, since: int) -> int | None:
        """The first iteration from this one on that passes the test."""

    @abstractmethod
    def points(self, iterations: Sequence[int]) -> list[Metric]:
        """These iterations, which are in rising order."""


class MemoryTrace(Trace):
    """An observer that keeps 64 bytes an iteration, since a result's own metrics are thinned."""

    def __init__(self) -> None:
        self._columns = {
            name: array("d") for name in ("seconds", "objective", "lower_bound", "scale", *COUNTERS)
        }

    def observe(self, progress: Progress) -> None:
        metric = progress.metric
        bound = -math.inf if metric.lower_bound is None else metric.lower_bound
        counts = (metric.counters.get(name, 0) for name in COUNTERS)
        row = (metric.seconds, metric.objective, bound, metric.scale, *counts)
        for column, value in zip(self._columns.values(), row, strict=True):
            column.append(value)

    def __len__(self) -> int:
        return len(self._columns["seconds"])

    def first(self, test: Test, since: int) -> int | None:
        passed = test(
            SimpleNamespace(**{name: np.asarray(all)[since:] for name, all in self._columns.items()})
        )
        return since + int(passed.argmax()) if passed.any() else None

    def points(self, iterations: Sequence[int]) -> list[Metric]:
        return [self._point(iteration) for iteration in iterations]

    def _point(self, iteration: int) -> Metric:
        seconds, objective, bound, scale, *counts = (column[iteration] for column in self._columns.values())
        counters = dict(zip(COUNTERS, counts, strict=True))
        return Metric(iteration, seconds, objective, bound if bound > -math.inf else None, scale, counters)
