"""Least squares sees only its rows' means and covariances, so a few rows can stand in for many.

One pass gives each fold's sums of products. Those of a training set are then a sum of small matrices.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from optserve.arrays import EPSILON, Array, Indices
from optserve.matrices import DenseMatrix, Matrix, Targets
from optserve.problems import rounding
from optserve.problems.linear import LinearProblem
from optserve.tracing.traces import Penalised, Trace

_MOST_COLUMNS = 2000
_MOST_KEPT = 2**26  # Entries, over all the folds.
_FAINTEST = 1e-6  # A variance, as a share of the mean square.
_NEGLIGIBLE = 1e-9  # As a share of the objective.


def pays(problem: Penalised, folds: int) -> bool:
    side, matrix = problem.width + 2, problem.design.matrix
    small = 4 * side <= len(matrix) and side**2 <= min(len(matrix) * matrix.row_length, _MOST_KEPT / folds)
    return problem.loss.name == "squared" and small and side <= _MOST_COLUMNS


@dataclass(frozen=True)
class Moments:
    """Weighted sums of the products of the shifted columns, y and a column of ones, in that order."""

    sums: Array
    shift: Array
    rows: int

    @classmethod
    def of(cls, problem: LinearProblem, rows: Indices) -> Self:
        matrix, targets = problem.design.matrix.take(rows), problem.targets.take(rows)
        weights, width = np.ones(len(rows)) if targets.weights is None else targets.weights, matrix.width
        sums, others = np.empty((width + 2, width + 2)), np.delete(np.arange(width + 2), width)
        sums[np.ix_(others, others)] = matrix.gram(weights, np.arange(width, dtype=np.uint32))
        sums[width, others] = sums[others, width] = matrix.transposed_product(weights * targets.y)
        sums[width, width] = weights @ targets.y**2
        return cls(sums, matrix.shift, len(rows))

    def __add__(self, other: Self) -> Self:
        return replace(self, sums=self.sums + other.sums, rows=self.rows + other.rows)

    @property
    def _sizes(self) -> Array:
        """Root mean squares of the shifted columns and of y."""
        return np.sqrt(self.sums.diagonal()[:-1] / float(self.sums[-1, -1]))

    @property
    def _means(self) -> Array:
        return np.asarray(self.sums[-1, :-1] / self.sums[-1, -1])

    @property
    def _error(self) -> float:
        """In an entry of `_spread`, as the stand-ins have it."""
        return 2 * rounding.sum_error(self.rows) + EPSILON * len(self._sizes)

    @cached_property
    def _spread(self) -> Array:
        """The covariances, in units of the sizes. A constant column's are exactly 0."""
        units = np.where(self._sizes > 0, self._sizes, 1.0)
        spread: Array = self.sums[:-1, :-1] / self.sums[-1, -1] - np.outer(self._means, self._means)
        spread /= np.outer(units, units)
        constant = (abs(spread) <= rounding.sum_error(self.rows)).all(axis=0)
        spread[constant], spread[:, constant] = 0.0, 0.0
        return spread

    @property
    def are_clear(self) -> bool:
        """Whether each column's variance, which may set its penalty, stands well above the rounding."""
        return bool(((self._spread.diagonal() > _FAINTEST) | ~self._spread.any(axis=0))[:-1].all())

    def stand_ins(self) -> tuple[Matrix, Targets]:
        """Rows of equal weight that have the same means and covariances."""
        means = self._means
        upper, order, rank, _ = lapack.dpstrf(self._spread)
        count = len(means) + 1
        table = np.zeros((count, len(means)))
        table[:rank, order - 1] = np.triu(upper[:rank])
        # The reflection that swaps the last row, which is zero, with the direction of equal rows.
        mirror = np.full(count, 1 / math.sqrt(count))
        mirror[-1] -= 1
        table -= np.outer(mirror, mirror @ table * (2 / (mirror @ mirror)))
        table = table * (self._sizes * math.sqrt(count)) + means
        return DenseMatrix(table[:, :-1] + self.shift), Targets(table[:, -1].copy())

    def blur(self, trace: Trace) -> Array:
        """How far the stand-ins' mean loss may be from the rows', at each point."""
        blur = self._error * self._reach(trace) ** 2
        return np.asarray(
            blur + 4 * EPSILON * np.sqrt(2 * trace.objectives) * (abs(trace.coefficients) @ abs(self.shift))
        )

    def allowed(self, trace: Trace, small: Penalised, l2s: Array, l1s: Array) -> Trace:
        """A trace of the stand-ins, with bounds that allow for how they differ from the rows by rounding."""
        blur, objectives = self.blur(trace), trace.objectives
        bounds = np.maximum(trace.lower_bounds - blur - self._hidden(trace, small, l2s, l1s), 0.0)
        gaps = (objectives + blur - bounds) / np.maximum(objectives, small.scale(0.0))
        return replace(trace, lower_bounds=bounds, gaps=gaps)

    def _reach(self, trace: Trace) -> Array:
        return np.asarray(abs(trace.coefficients) @ self._sizes[:-1] + self._sizes[-1])

    def _hidden(self, trace: Trace, small: Penalised, l2s: Array, l1s: Array) -> Array:
        """What the rounding error in the slopes may be worth, if the rows' minimiser lies elsewhere.

        The penalties limit that, and so does the least curvature, unless that too is lost in rounding.
        """
        used, count = np.flatnonzero(self._sizes[:-1]), len(trace)
        unit, sizes, noise = small.penalised(1.0, 1.0), self._sizes[used], self._error * self._reach(trace)
        by_l1 = trace.objectives * noise / l1s[:count] * (sizes / unit.thresholds[used]).max(initial=0.0)
        by_l2 = noise**2 / l2s[:count] * (sizes**2 / unit.ridge[used]).sum()
        hidden = np.fmin(np.fmin(by_l1, by_l2), np.inf)
        if len(used) and (hidden > _NEGLIGIBLE * trace.objectives).any():
            least = np.linalg.eigvalsh(self._spread[np.ix_(used, used)])[0]
            if least > 4 * self._error * len(used):
                hidden = np.fmin(hidden, noise**2 * len(used) / least)
        return np.asarray(hidden)
