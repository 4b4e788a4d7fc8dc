"""Cheap inverses of the Hessian, for conjugate gradients. They keep each row of the table balanced."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator
from scipy import linalg, sparse
from scipy.linalg import blas

from optserve.arrays import Array
from optserve.factors import Cholesky, InverseFactor, cholesky
from optserve.problems.sampling import draw
from optserve.problems.softmax.costs import Costs
from optserve.problems.softmax.products import centred, gram, spreads
from optserve.records import Record

if TYPE_CHECKING:
    from optserve.problems.softmax.problem import SoftmaxCurvature, SoftmaxProblem

_ROWS_PER_FEATURE = 3
_SAMPLE_PASSES = 3  # The blocks' samples are at least as large as this much time allows.
_BLOCK_PASSES = 100  # The most that building them may take.
_SMALL = 2**23  # So many numbers are never too much memory.
_MOST_MARGINS = 1500
_MARGIN_PASSES = 5
_DAMPING = 1e-11
_FLOOR = 1e-5  # Of all the curvature, for the diagonal. The Woodbury identity loses that many digits.


def preconditioner(
    problem: "SoftmaxProblem", curvature: "SoftmaxCurvature", rng: Generator
) -> "Blocks | StiffMargins | Diagonal":
    """For a curvature on all the rows."""
    if count := block_count(problem.costs):
        affordable = _SAMPLE_PASSES * problem.costs.one_pass / count / problem.costs.block_row()
        return Blocks.of(problem, curvature, count, max(_ROWS_PER_FEATURE * problem.height, affordable), rng)
    return (StiffMargins if problem.comm.size == 1 else Diagonal)(problem, curvature)


def block_count(costs: Costs) -> int:
    """One for each class if they are quick to build and small beside the data; or else one, or none."""
    most = max(costs.rows * costs.length / costs.nodes / 2, _SMALL)
    for count in (costs.classes, 1) if costs.rows > costs.width else ():
        if count * (costs.width + 1) ** 2 <= most and block_passes(costs, count) <= _BLOCK_PASSES:
            return count
    return 0


def block_passes(costs: Costs, count: int) -> float:
    return count * costs.block(_ROWS_PER_FEATURE * (costs.width + 1))


@dataclass(frozen=True)
class Blocks(Record):
    """The Hessian's block for each class, or their mean for all of them, each from its own sample of rows."""

    factors: tuple[Cholesky | InverseFactor, ...]

    @staticmethod
    def of(
        problem: "SoftmaxProblem", curvature: "SoftmaxCurvature", count: int, wanted: float, rng: Generator
    ) -> "Blocks":
        """So many blocks, each from about `wanted` of the curvature's rows."""
        design, features = problem.design, np.arange(problem.height, dtype=np.uint32)
        squares = np.append(design.columns.squares, 1.0)[: problem.height]
        table = spreads(curvature.probabilities)
        table = (table if count > 1 else table.mean(axis=1, keepdims=True)).T
        table = np.multiply(table, curvature.weights / problem.total_weight, order="C")
        totals, pool = problem.comm.all_reduce(table.sum(axis=1)), design.total(table.shape[1])
        importance, penalty = problem.importance_of(curvature.rows), np.append(problem.feature_ridge, 0.0)
        factors, rough = [], True
        for weights, total in zip(table, totals, strict=True):
            rows, ridge = curvature.rows, penalty[features] + _DAMPING * total * squares
            if wanted < pool:
                chosen, stands_for = draw(
                    len(weights), wanted * len(weights) / pool, rng, weights, importance
                )
                rows, weights = (
                    chosen if rows is None else rows.take(chosen),
                    stands_for * weights.take(chosen),
                )
            sample = design.take(rows)
            factor: Cholesky | InverseFactor | None = sample.factored_gram(weights, features, ridge, _DAMPING)
            while factor is None:
                block = gram(sample, weights, features, rough=rough)
                block.flat[:: problem.height + 1] += ridge
                factor = cholesky(block, _DAMPING)
                if rough and factor.least_pivot <= 1e-4:
                    factor, rough = None, False  # Single precision cannot resolve these columns.
            factors.append(factor)
        return Blocks(tuple(factors))

    @cached_property
    def _stacked(self) -> InverseFactor:
        """So that a device solves with all of them at once."""
        inverses = [factor.inverse for factor in self.factors if isinstance(factor, InverseFactor)]
        return InverseFactor(np.stack(inverses) if len(inverses) > 1 else inverses[0], 0.0)

    def solve(self, residual: Array) -> Array:
        if len(residual) == 0:
            return residual
        first = self.factors[0]
        if isinstance(first, InverseFactor):
            table = centred(residual.reshape(len(first.inverse), -1))
            return centred(self._stacked.solve(table.T).T).ravel()
        table = centred(residual.reshape(len(first.lower), -1))
        if len(self.factors) == 1:
            return centred(linalg.cho_solve((first.lower, True), table, check_finite=False)).ravel()
        columns = [factor.solve(column) for factor, column in zip(self.factors, table.T.copy(), strict=True)]
        return centred(np.column_stack(columns)).ravel()


class Diagonal:
    """For wide data on shards, where the stiff margins' rows are out of reach."""

    def __init__(self, problem: "SoftmaxProblem", curvature: "SoftmaxCurvature") -> None:
        own = curvature.weights @ spreads(curvature.probabilities).sum(axis=1)
        self._diagonal = problem.diagonal_at(problem.design.total(own))

    def solve(self, residual: Array) -> Array:
        return residual / self._diagonal


class StiffMargins:
    """For wide data: the margins with the most curvature exactly, and a diagonal for the others.

    A row's Hessian is a sum over pairs of classes of p_a p_b (e_a - e_b)(e_a - e_b)'. On nearly
    separable data a few long rows that are in doubt between two classes make most of the large
    eigenvalues. Each is a term of rank one, which the Woodbury identity inverts.
    """

    def __init__(self, problem: "SoftmaxProblem", curvature: "SoftmaxCurvature") -> None:
        self._problem, p, every = problem, curvature.probabilities, np.arange(problem.rows)
        tops, count = p.argmax(axis=1), _MOST_MARGINS
        while count > 50 and problem.costs.margins(count) > _MARGIN_PASSES:
            count = count * 4 // 5
        count = min(count, problem.rows * (problem.classes - 1))
        # The weight of each class's pair with the row's likeliest.
        pairs = p * (curvature.weights / problem.total_weight * p[every, tops])[:, None]
        pairs[every, tops] = 0.0
        ranked = np.argpartition(pairs * -problem.importance[:, None], count, axis=None)
        rows, rivals = np.divmod(ranked[:count], problem.classes)
        roots, floor = np.sqrt(pairs[rows, rivals]), _FLOOR * (pairs.sum() or 1.0) / problem.rows
        pairs[rows, rivals] = 0.0
        self._set_diagonal(2 * pairs.sum(axis=1) / (problem.classes - 1) + floor)

        distinct, places = np.unique(rows, return_inverse=True)
        self._rows = problem.design.matrix.take(distinct.astype(np.uint32))
        # A row for each margin, which reads it from the flattened predictors of `_rows`.
        columns = places[:, None] * problem.classes + np.column_stack([rivals, tops[rows]])
        self._margins = sparse.csr_array(
            (np.outer(roots, [1, -1]).ravel(), columns.ravel(), 2 * np.arange(count + 1)),
            shape=(count, len(distinct) * problem.classes),
        )
        contrasts = np.zeros((count, problem.classes))
        contrasts[np.arange(count), rivals], contrasts[np.arange(count), tops[rows]] = roots, -roots
        inner = self._row_products()[np.ix_(places, places)] * (contrasts @ contrasts.T)
        inner.flat[:: count + 1] += 1
        self._factor = cholesky(inner, 1e-14)

    def _set_diagonal(self, weights: Array) -> None:
        """The columns are centred under these weights, which makes the intercepts independent of them."""
        design = self._problem.design
        design.count_pass()
        sums = design.matrix.power_sums(weights)
        self._of_intercept = design.intercept / float(weights.sum())
        self._means = sums[0] * self._of_intercept
        diagonal = (
            np.maximum(sums[1] - sums[0] * self._means, _DAMPING * sums[1]) + self._problem.feature_ridge
        )
        self._scales = np.divide(1.0, diagonal, out=np.zeros(design.width), where=diagonal > 1e-300)

    def _row_products(self) -> Array:
        """Of the centred rows with each other, through the diagonal's inverse."""
        scaled = self._scales * self._means
        overlaps = self._rows.product(scaled)
        products = self._rows.row_gram(self._scales)
        products += self._of_intercept + self._means @ scaled - overlaps - overlaps[:, None]
        return products

    def solve(self, residual: Array) -> Array:
        problem, design = self._problem, self._problem.design
        design.work.read(len(self._rows) / design.pass_rows, len(self._rows) * design.matrix.row_length)
        table = problem.table(residual)
        first, constants = self._diagonal_solve(table[: problem.width].copy(), table[-1], design.columns.lift)
        moves = self._margins @ self._rows.block_product(first, constants).ravel()
        pulls = self._margins.T @ -self._factor.solve(moves)
        image = self._rows.block_transposed_product(pulls.reshape(-1, problem.classes))
        second, more = self._diagonal_solve(image[:-1], image[-1], 0.0)
        second += first
        image[-1] = centred(constants + more - design.columns.lift @ second)
        return image[: problem.height].ravel()

    def _diagonal_solve(self, sums: Array, totals: Array, lift: Array | float) -> tuple[Array, Array]:
        """In place. It also gives the constants that go with the stored rows' products."""
        if self._problem.design.intercept and len(sums):
            blas.dger(-1.0, totals, self._means + lift, a=sums.T, overwrite_a=1)
        sums *= self._scales[:, None]
        return sums, totals * self._of_intercept - self._means @ sums
