"""Refinement that stops at the tolerance, for large and well-conditioned problems with l2."""

import math

from numpy.linalg import norm
from scipy.linalg import blas

from optserve.factors import Cholesky, Factor
from optserve.methods.least_squares.refinement import RefinedState
from optserve.methods.least_squares.systems import Fit, System, Tall
from optserve.problems.base import NewtonModel
from optserve.problems.linear import LinearProblem

_FREE_ENTRIES = 400_000  # On fewer, a round of refinement costs next to nothing.
_WELL_CONDITIONED = 1e-5  # The least pivot.
_COEFFICIENTS = 10  # On tall data, their relative error may be so many times the tolerance.
_ROUNDS = 4


def refined(system: System, factor: Factor, fit: Fit, *, rough: bool) -> RefinedState | Fit:
    """The answer; or else a fit from which to refine in full. The factor may be of a `rough` Gram matrix."""
    problem = system.problem
    is_large = problem.rows * problem.row_length > _FREE_ENTRIES
    if not (is_large and problem.penalty.l2 and factor.least_pivot > _WELL_CONDITIONED):
        return fit
    if isinstance(system, Tall):
        return _tall(system, factor, fit)
    return _wide(system, factor, fit, rough) if isinstance(factor, Cholesky) else fit


def _tall(system: Tall, factor: Factor, fit: Fit) -> RefinedState | Fit:
    """The next move measures the error that is left, in the coefficients and in the objective."""
    problem, move = system.problem, factor.solve(fit.residual)
    for _ in range(_ROUNDS):
        fit = system.first(point := system.reached(fit, move))
        move = factor.solve(fit.residual)
        is_close = system.norm(move) <= _COEFFICIENTS * problem.stop.tolerance * system.norm(point.x)
        if is_close and fit.residual @ move <= _target(problem, point.objective):
            return RefinedState(point, factor, None, NewtonModel(system.curvature, factor))
    return fit


def _wide(system: System, factor: Cholesky, fit: Fit, rough: bool) -> RefinedState | Fit:
    """The proof needs a gradient T r whose square is below 2 l2 times the target, where r is the residual.

    The factor gives its length with no pass, so only a point that is expected to do is evaluated.
    """
    problem, l2 = system.problem, system.problem.penalty.l2
    move = factor.solve(fit.residual)
    enough, last = 2 * l2 * _target(problem, l2 / 2 * float(fit.residual @ move)), 0.0 if rough else math.inf
    for _ in range(_ROUNDS):
        length = float(norm(blas.dtrmv(factor.lower, fit.residual, lower=1, trans=1)))
        if length * length <= last * math.sqrt(enough):  # The move should gain as much as the last did.
            point = system.reached(fit, move)
            slopes = point.gradient[: problem.width]
            if slopes @ (slopes / problem.penalty.ridge) <= 2 * _target(problem, point.objective):
                return RefinedState(point, factor, fit)
        fit, last = system.moved(fit, move), length
        move = factor.solve(fit.residual)
    return fit


def _target(problem: LinearProblem, objective: float) -> float:
    return 0.8 * problem.stop.tolerance * problem.scale(objective)
