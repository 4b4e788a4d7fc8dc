"""Least squares sees only its rows' means and covariances, so a few rows can stand in for many.

One pass gives each fold's sums of products. Those of a training set are then a sum of small matrices.
"""

import math
from dataclasses import dataclass, replace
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

    def stand_ins(self) -> tuple[Matrix, Targets]:
        """Rows of equal weight that have the same means and covariances."""
        means, units = self.sums[-1, :-1] / self.sums[-1, -1], np.where(self._sizes > 0, self._sizes, 1.0)
        spread = (self.sums[:-1, :-1] / self.sums[-1, -1] - np.outer(means, means)) / np.outer(units, units)
        constant = spread.diagonal() <= rounding.sum_error(self.rows)
        spread[constant], spread[:, constant] = 0.0, 0.0
        upper, order, rank, _ = lapack.dpstrf(spread)
        count = len(means) + 1
        table = np.zeros((count, len(means)))
        table[:rank, order - 1] = np.triu(upper[:rank])
        # The reflection that swaps the last row, which is zero, with the direction of equal rows.
        mirror = np.full(count, 1 / math.sqrt(count))
        mirror[-1] -= 1
        table -= np.outer(mirror, mirror @ table * (2 / (mirror @ mirror)))
        table = table * (units * math.sqrt(count)) + means
        return DenseMatrix(table[:, :-1] + self.shift), Targets(table[:, -1].copy())

    def allowed(self, trace: Trace, floor: float) -> Trace:
        """A trace of the stand-ins, with bounds that allow for how they differ from the rows by rounding."""
        sizes, magnitudes = self._sizes, abs(trace.coefficients)
        error = 2 * rounding.sum_error(self.rows) + EPSILON * len(sizes)
        blur = error * (magnitudes @ sizes[:-1] + sizes[-1]) ** 2
        blur += 4 * EPSILON * np.sqrt(2 * trace.objectives) * (magnitudes @ abs(self.shift))
        bounds = np.maximum(trace.lower_bounds - blur, 0.0)
        gaps = (trace.objectives + blur - bounds) / np.maximum(trace.objectives, floor)
        return replace(trace, lower_bounds=bounds, gaps=gaps)
