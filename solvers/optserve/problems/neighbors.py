"""Building an index of nearest neighbours, as a problem for the driver."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.errors import InputError
from optserve.neighbors import Index
from optserve.neighbors.building import Builder
from optserve.neighbors.metrics import Metric
from optserve.problems.base import Undecided
from optserve.problems.brackets import Bracket, Bracketed, BracketTraits
from optserve.work import Work


@dataclass(frozen=True)
class NeighborTraits(BracketTraits):
    function: bool = False  # The metric is the user's own.


class Indexing(Bracketed[Bracket]):
    """The objective is the number of indexes left to build: 1, and then 0.

    The index stays out of the iterates, which are stored and copied, and so a build cannot be resumed.
    """

    index: Index | None = None

    def __init__(self, points: NDArray[Any], metric: Metric, device: str = "cpu") -> None:
        self.builder, self.work, self.rows = Builder(points, metric, self._watch, device), Work(), len(points)
        self.work.prepare(points.size)
        self._about: dict[str, Any] = {"structure": None, "intrinsic_dimension": None}

    def _watch(self) -> None:
        if self.late():
            raise Undecided

    @cached_property
    def intrinsic_dimension(self) -> float | None:
        """The same whatever the seed, since it describes the data."""
        return self.builder.intrinsic_dimension(np.random.default_rng(0))

    def built(self, index: Index) -> Bracket:
        self._about = {"structure": index.structure, "intrinsic_dimension": self.intrinsic_dimension}
        self.index = index
        self.work.read_entries(self.builder.entries_read, index.points.size)
        return self.evaluate(self.start())

    def start(self) -> Array:
        return np.empty(0)

    def evaluate(self, x: Array) -> Bracket:
        return Bracket(x, 0.0, 0.0, x, 0.0) if self.index else Bracket(x, 1.0, 0.0, x, -math.inf)

    def answer(self, upper: Bracket, lower: Bracket) -> dict[str, Any]:
        metric, (sites, dimensions) = self.builder.metric, self.builder.points.shape
        named = "function" if callable(metric) else metric
        return {"metric": named, "sites": sites, "dimensions": dimensions, **self._about}

    def variables(self, solution: Mapping[str, Any]) -> Array:
        raise InputError("an index is built afresh, and takes no start", field="start")
