"""The diagonal that a matrix-free method takes for the inverse Hessian."""

import numpy as np

from optserve.arrays import Array
from optserve.problems.base import FiniteSum, Point
from optserve.problems.linear import LinearProblem


def diagonal_scales(problem: FiniteSum, point: Point, standardize: bool) -> Array:
    """The inverse of the Hessian's diagonal, or else one number for all the coefficients."""
    diagonal = problem.diagonal(point)
    if standardize:
        return 1 / diagonal
    scales = np.full(problem.size, 1 / diagonal.mean())
    if isinstance(problem, LinearProblem) and problem.design.intercept and problem.width:
        # The intercept's curvature has nothing to do with the columns' units, so it is put amid theirs.
        l2 = problem.penalty.mean_l2
        scales[:] = 1 / (l2 + (diagonal[:-1] - l2).sum() / min(problem.rows, problem.width))
        scales[-1] = 1 / diagonal[-1]
    return scales
