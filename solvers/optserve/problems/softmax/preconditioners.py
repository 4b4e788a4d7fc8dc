"""Cheap inverses of the Hessian, for conjugate gradients. They keep each row of the table balanced."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator
from scipy import linalg
from scipy.linalg import blas

from optserve import costs
from optserve.arrays import Array
from optserve.factors import Cholesky, cholesky
from optserve.problems.sampling import draw
from optserve.problems.softmax.products import centred, gram
from optserve.records import Record

if TYPE_CHECKING:
    from optserve.problems.softmax.problem import SoftmaxCurvature, SoftmaxProblem

_ROWS_PER_FEATURE = 4  # Twice as many would save a tenth of the products.
_SAMPLE_PASSES = 2  # A sample is at least as large as this much time allows.
_MOST_PASSES = 100  # For all the blocks.
_SMALL = 2**23  # So many numbers are never too much memory.
_DAMPING = 1e-11
_MOST_MARGINS = 1000


@dataclass(frozen=True)
class Blocks(Record):
    """The Hessian's block for each class, or one for all of them, from a sample of rows."""

    factors: tuple[Cholesky, ...]

    def solve(self, residual: Array) -> Array:
        table = centred(residual.reshape(len(self.factors[0].lower), -1))
        if len(self.factors) == 1:
            return centred(linalg.cho_solve((self.factors[0].lower, True), table, check_finite=False)).ravel()
        columns = [factor.solve(column) for factor, column in zip(self.factors, table.T.copy(), strict=True)]
        return centred(np.column_stack(columns)).ravel()


class StiffMargins:
    """For wide data: the few margins with the most curvature exactly, and a diagonal for the others.

    A row's Hessian is a sum over pairs of classes of p_a p_b (e_a - e_b)(e_a - e_b)'. On nearly
    separable data a few long rows that are in doubt between two classes make most of the large
    eigenvalues. Each is a term of rank one, which the Woodbury identity inverts.
    """

    def __init__(self, problem: "SoftmaxProblem", curvature: "SoftmaxCurvature") -> None:
        self._problem, matrix, p = problem, problem.design.matrix, curvature.probabilities
        s, every, tops = curvature.weights / problem.total_weight, np.arange(problem.rows), p.argmax(axis=1)
        pairs = p * (s * p[every, tops])[:, None]
        pairs[every, tops] = 0.0
        count = _margin_count(problem)
        rows, rivals = np.divmod(
            np.argpartition(-pairs * problem.importance[:, None], count, None)[:count], problem.classes
        )
        stiff = pairs[rows, rivals]
        pairs[rows, rivals] = 0.0
        light = 2 * pairs.sum(axis=1) / (problem.classes - 1)
        light += _DAMPING * (stiff.sum() + light.sum() or 1.0) / problem.rows

        # The columns are centred under these weights, which makes the intercepts independent of them.
        problem.design.count_pass()
        sums, self._total = matrix.power_sums(light), float(light.sum())
        self._means = sums[0] / self._total * problem.design.intercept
        diagonal = np.maximum(sums[1] - sums[0] * self._means, _DAMPING * sums[1]) + problem.penalty.l2
        self._scales = np.divide(1.0, diagonal, out=np.zeros(problem.width), where=diagonal > 1e-300)

        self._rows = matrix.take(rows.astype(np.uint32))
        self._contrasts = np.zeros((count, problem.classes))
        self._contrasts[np.arange(count), rivals] = np.sqrt(stiff)
        self._contrasts[np.arange(count), tops[rows]] = -np.sqrt(stiff)
        inner = self._rows.row_gram(self._scales)
        if problem.design.intercept:
            overlaps = self._rows.block_product((self._scales * self._means)[:, None], np.zeros(1))
            inner += 1 / self._total + self._means @ (self._scales * self._means) - overlaps - overlaps.T
        inner *= self._contrasts @ self._contrasts.T
        inner.flat[:: count + 1] += 1
        self._factor = cholesky(inner, _DAMPING)

    def solve(self, residual: Array) -> Array:
        problem, design = self._problem, self._problem.design
        design.work.read(len(self._rows) / design.pass_rows, len(self._rows) * design.matrix.row_length)
        table = problem.table(residual)
        first, constants = self._diagonal(table[: problem.width].copy(), table[-1], design.columns.lift)
        along = np.einsum("ik,ik->i", self._rows.block_product(first, constants), self._contrasts)
        image = self._rows.block_transposed_product(self._contrasts * -self._factor.solve(along)[:, None])
        second, more = self._diagonal(image[:-1], image[-1], 0.0)
        second += first
        image[-1] = centred(constants + more - design.columns.lift @ second)
        return image[: problem.height].ravel()

    def _diagonal(self, sums: Array, totals: Array, lift: Array | float) -> tuple[Array, Array]:
        """Solve in place with the diagonal part; and give what is added to the stored rows' products."""
        if self._problem.design.intercept:
            blas.dger(-1.0, totals, self._means + lift, a=sums.T, overwrite_a=1)
        sums *= self._scales[:, None]
        return sums, totals / self._total * self._problem.design.intercept - self._means @ sums


def _margin_count(problem: "SoftmaxProblem") -> int:
    """As many as can be multiplied together and factored in the time of a few passes."""
    length, count = problem.design.matrix.row_length, _MOST_MARGINS
    product = length / 50 if length >= problem.width else length / 2
    while count > 50 and count**2 * product + costs.factor(count) > 4 * problem.pass_cost:
        count = count * 4 // 5
    return min(count, problem.rows * (problem.classes - 1))


def block_count(problem: "SoftmaxProblem") -> int:
    """One for each class if they are quick to build and small beside the data; or else one, or none."""
    entries = problem.rows * problem.design.matrix.row_length
    for count in (problem.classes, 1) if problem.rows >= problem.height else ():
        if (
            count * problem.height**2 <= max(entries / 2, _SMALL)
            and block_passes(problem, count) <= _MOST_PASSES
        ):
            return count
    return int(problem.width == 0)


def block_passes(problem: "SoftmaxProblem", count: int) -> float:
    """The time that so many blocks take to build."""
    each = min(_ROWS_PER_FEATURE * problem.height, problem.rows) * _row_cost(problem) + costs.factor(
        problem.height
    )
    return count * each / problem.pass_cost


def _row_cost(problem: "SoftmaxProblem") -> float:
    return costs.gram_row(problem.height, problem.design.matrix.row_length, problem.width)


def preconditioner(
    problem: "SoftmaxProblem", curvature: "SoftmaxCurvature", rng: Generator
) -> Blocks | StiffMargins:
    """For a curvature on all the rows."""
    if not (count := block_count(problem)):
        return StiffMargins(problem, curvature)
    p, s = curvature.probabilities, curvature.weights / problem.total_weight
    features, design = np.arange(problem.height, dtype=np.uint32), problem.design
    squares = np.append(design.columns.squares, 1.0)[: problem.height]
    wanted = max(
        _ROWS_PER_FEATURE * problem.height, _SAMPLE_PASSES * problem.pass_cost / count / _row_cost(problem)
    )
    factors, rough = [], True
    for spread in (column * (1 - column) for column in p.T) if count > 1 else [(p * (1 - p)).mean(axis=1)]:
        weights, rows = s * spread, None
        ridge = problem.penalty.l2 * (features < problem.width) + _DAMPING * weights.sum() * squares
        if wanted < problem.rows:
            rows, stands_for = draw(problem.rows, wanted, rng, weights, problem.importance)
            weights = stands_for * weights[rows]
        while True:
            block = gram(design.take(rows), weights, features, rough=rough)
            block.flat[:: problem.height + 1] += ridge
            factor = cholesky(block, _DAMPING)
            if factor.least_pivot > 1e-4 or not rough:
                break
            rough = False
        factors.append(factor)
    return Blocks(tuple(factors))
