"""A cheap inverse of the Hessian, for conjugate gradients: one block for each class."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array, Operator
from optserve.factors import cholesky
from optserve.problems.sampling import draw
from optserve.problems.softmax.products import centred, gram

if TYPE_CHECKING:
    from optserve.problems.softmax.problem import SoftmaxCurvature, SoftmaxProblem

_ROWS_PER_FEATURE = 4
_LEAST_ROWS = 1000


def blocks_fit(rows: int, entries: float, height: int, classes: int) -> bool:
    """Whether a dense block for each class is small, in itself or beside the data."""
    return classes * height**2 <= max(entries / 2, 2**23)


def preconditioner(problem: "SoftmaxProblem", curvature: "SoftmaxCurvature", rng: Generator) -> Operator:
    """For a curvature on all the rows. What it returns is balanced over the classes."""
    features = np.arange(problem.height, dtype=np.uint32)
    ridge = problem.penalty.l2 * (features < problem.width)
    s = curvature.weights / problem.total_weight
    factors = []
    if not blocks_fit(
        problem.rows, problem.rows * problem.design.matrix.row_length, problem.height, problem.classes
    ):
        p = curvature.probabilities
        mean = float(s @ (p * (1 - p)).mean(axis=1)) or 1.0
        diagonal = mean * np.append(problem.design.columns.squares, 1.0)[: problem.height] + ridge
        diagonal[diagonal <= 0] = 1.0
        return lambda residual: (centred(problem.table(residual)) / diagonal[:, None]).ravel()
    for p in curvature.probabilities.T:
        weights = s * p * (1 - p)
        rows, stands_for = draw(
            problem.rows,
            max(_ROWS_PER_FEATURE * problem.height, _LEAST_ROWS),
            rng,
            weights,
            problem.importance,
        )
        block = gram(problem.design.take(rows), stands_for * weights[rows], features)
        block.flat[:: problem.height + 1] += ridge
        factors.append(cholesky(block, 1e-10))

    def solve(residual: Array) -> Array:
        columns = centred(problem.table(residual)).T.copy()
        return centred(
            np.column_stack([f.solve(column) for f, column in zip(factors, columns, strict=True)])
        ).ravel()

    return solve
