"""The two ways a linear system is solved: Cholesky factors and conjugate gradients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from optserve.arrays import Array
from optserve.records import Record

Operator = Callable[[Array], Array]

# A pivot this small, as a share of its diagonal entry, is rounding error: the column repeats others.
_LEAST_PIVOT = 1e-12


@dataclass(frozen=True)
class Cholesky(Record):
    """Factors of a symmetric matrix whose diagonal was raised by the share `damping`, if it had to be."""

    lower: Array
    least_pivot: float
    damping: float

    def solve(self, right: Array) -> Array:
        solution: Array = lapack.dpotrs(self.lower, right, lower=1)[0] if len(right) else right
        return solution


def cholesky(matrix: Array) -> Cholesky:
    """Factor a positive semidefinite matrix. Every test is relative, so units do not matter."""
    diagonal = np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0)
    for damping in (0.0, 1e-11, 1e-8, 1e-5, 1e-2, 10.0):
        damped = matrix.copy().T  # LAPACK's order, at no cost.
        np.fill_diagonal(damped, diagonal * (1 + damping))
        lower, failed = lapack.dpotrf(damped, lower=1, clean=0, overwrite_a=1)
        least = float((lower.diagonal() ** 2 / diagonal).min(initial=1.0))
        if not failed and least > _LEAST_PIVOT:
            return Cholesky(lower, least, damping)
    return Cholesky(np.diag(np.sqrt(diagonal)).T, 0.0, np.inf)


def conjugate_gradients(
    product: Operator, right: Array, precondition: Operator, done: Callable[[Array], bool], limit: int
) -> Array:
    """Solve product(p) = right from p = 0, until `done(residual)` or for `limit` products."""
    solution, residual, direction, last = np.zeros_like(right), right, None, 1.0
    for _ in range(limit):
        if done(residual):
            break
        guess = precondition(residual)
        size = float(residual @ guess)
        direction = guess if direction is None else guess + size / last * direction
        image = product(direction)
        curvature = float(direction @ image)
        if not (curvature > 0 and size > 0):
            break
        solution = solution + size / curvature * direction
        residual, last = residual - size / curvature * image, size
    return solution
