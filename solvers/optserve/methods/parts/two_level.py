"""A Hessian of sparse data that is whole on few variables, and diagonal on the rest.

The coarse variables are the commonest columns, the intercept, and sums of the other columns: one for
each category's levels, and one for all that are left. Raising all the levels of a category and lowering
the intercept changes no prediction. Such directions have next to no curvature, which a diagonal
misses, and here they are exact.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.factors import Cholesky, cholesky
from optserve.matrices import SparseMatrix
from optserve.problems.base import Curvature
from optserve.problems.linear import LinearPoint, LinearProblem
from optserve.records import Record

_LEAST_ALONE = 1 / 64  # A sample says less of a rarer column than the diagonal does.
_LEAST_CATEGORY = 0.05  # The share of the rows that a run of columns must cover to count as a category.


@dataclass(frozen=True)
class Coarse(Record):
    """Each column's coarse variable, or -1 for the last; and how many there are, before the intercept."""

    places: NDArray[np.int32]
    count: int

    @property
    def merges(self) -> bool:
        return self.count < len(self.places)

    @classmethod
    def of(cls, problem: LinearProblem, count: int) -> "Coarse":
        """With at most this many variables."""
        design, width = problem.design, problem.width
        if count >= width:
            return cls(np.arange(width, dtype=np.int32), width)
        assert isinstance(design.matrix, SparseMatrix)
        design.count_pass()
        shares = np.where(design.columns.stored > 0, 1 / design.columns.peaks, 0.0)
        runs = design.matrix.runs()
        covered = np.bincount(runs, shares) * (np.bincount(runs) > 1)
        categories = _largest(covered, count // 2)
        categories &= covered >= _LEAST_CATEGORY
        alone = _largest(shares, count - 1 - int(categories.sum())) & (shares >= _LEAST_ALONE)
        merged = np.flatnonzero(categories[runs] & ~alone)
        # A category's sum takes the place of its first column, which keeps every row's places rising.
        firsts = merged[np.diff(runs[merged], prepend=-1) > 0]
        alone[firsts] = True
        places = np.where(alone, alone.cumsum() - 1, -1).astype(np.int32)
        places[merged] = places[firsts[np.searchsorted(firsts, merged, "right") - 1]]
        return cls(places, int(alone.sum()) + 1)

    def triangle(self, problem: LinearProblem, curvature: Curvature) -> Array:
        """The upper half of the coarse variables' Gram matrix."""
        design = problem.design.take(curvature.rows)
        assert isinstance(design.matrix, SparseMatrix)
        design.count_pass()
        return design.matrix.triangle(curvature.weights, self.places, self.count + 1, self.merges)


def _largest(values: NDArray[Any], count: int) -> NDArray[np.bool_]:
    chosen = np.zeros(len(values), bool)
    chosen[np.argpartition(-values, min(count, len(values) - 1))[:count]] = True
    return chosen


@dataclass(frozen=True)
class Fine(Record):
    """The diagonal, which answers only for what differs among the columns of one sum."""

    owners: NDArray[np.intp]  # Each column's coarse variable, and then the intercept's.
    inverse: Array
    merged_inverse: Array  # Of the diagonal's sum over each coarse variable.


@dataclass(frozen=True)
class TwoLevel(Cholesky):
    """The factor is of the coarse Hessian, on the columns as they are stored, which spares centring it."""

    lift: Array | None  # None without an intercept, whose place in the factor is then idle.
    weight: float  # The rows' total, by which the factored matrix was not divided.
    fine: Fine | None

    def solve(self, right: Array) -> Array:
        if self.lift is None:
            return self._uncentered(np.append(right, 0.0))[:-1]
        right = right.copy()
        right[:-1] -= self.lift * right[-1]
        step = self._uncentered(right)
        step[-1] -= self.lift @ step[:-1]
        return step

    def _uncentered(self, right: Array) -> Array:
        right *= self.weight
        if not (fine := self.fine):
            return super().solve(right)
        sums = np.asarray(np.bincount(fine.owners, right, len(self.lower)), np.float64)
        return (super().solve(sums) - sums * fine.merged_inverse).take(fine.owners) + right * fine.inverse


def diagonal(problem: LinearProblem, point: LinearPoint, *, rough: bool) -> Array:
    """The Hessian's, on the stored columns and times the total weight. A `rough` one takes no pass."""
    design = problem.design
    assert isinstance(design.matrix, SparseMatrix)
    if rough:
        squares = design.columns.stored**2 * (point.mean_curvature * problem.total_weight)
    else:
        design.count_pass()
        squares = design.matrix.square_sums(point.curvatures)
    return squares + problem.ridge[: problem.width] * problem.total_weight


def two_level(problem: LinearProblem, coarse: Coarse, upper: Array, whole: Array | None) -> TwoLevel:
    """From a `triangle`, which is overwritten; and if columns are merged, the `whole` Hessian's diagonal."""
    design, size = problem.design, coarse.count + 1
    ridge, fine = np.append(problem.ridge[: problem.width] * problem.total_weight, 0.0), None
    if whole is not None:
        owners, whole = np.append(coarse.places % coarse.count, coarse.count), np.append(whole, 1.0)
        ridge = np.bincount(owners, ridge, size)
        fine = Fine(owners, 1 / whole, 1 / np.maximum(np.bincount(owners, whole, size), 1e-300))
    if not design.intercept:
        upper[:, -1], upper[-1, -1] = 0.0, 1.0
    upper.flat[:: size + 1] += ridge
    factor, lift = cholesky(upper), design.columns.lift if design.intercept else None
    return TwoLevel(factor.lower, factor.least_pivot, lift, problem.total_weight, fine)
