"""The normal equations as `auto` runs them."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from optserve.factors import Factor, cholesky
from optserve.methods.least_squares.normal_equations import NormalEquations
from optserve.methods.least_squares.refinement import RefinedState
from optserve.methods.least_squares.systems import Fit, System, Tall
from optserve.problems.base import NewtonModel, Point
from optserve.problems.linear import LinearProblem

_FREE_ENTRIES = 400_000  # On fewer, a round of refinement costs next to nothing.
_WELL_CONDITIONED = 1e-5  # The least pivot.
_COEFFICIENTS = 10  # Their relative error may be so many times the tolerance.
_MOST_ROUNDS = 6
_ROWS_PER_VARIABLE = 4  # In a sample for the proof.


@dataclass(frozen=True)
class BriefNormalEquations(NormalEquations):
    """On large, well-conditioned data it refines only if the coefficients or the proof need that."""

    single_from = (24, 150)

    def step(self, problem: LinearProblem, state: RefinedState, rng: Generator) -> RefinedState:
        is_first = state.model is None and state.fit is None
        return (super() if is_first else NormalEquations()).step(problem, state, rng)

    def solved(self, system: System, factor: Factor, fit: Fit, rng: Generator) -> RefinedState:
        problem = system.problem
        is_large = problem.rows * problem.row_length > _FREE_ENTRIES
        if not (is_large and factor.least_pivot > _WELL_CONDITIONED):
            return super().solved(system, factor, fit, rng)
        if not isinstance(system, Tall) and self.tries_single(system):
            fit = _one_round_short(system, factor, fit)
        point = system.reached(fit, factor.solve(fit.residual))
        target = problem.stop.tolerance * problem.scale(point.objective) / 4
        is_proven = min(point.objective, _ridge_gap(problem, point)) <= target
        if not isinstance(system, Tall):
            return RefinedState(point, factor, fit) if is_proven else super().solved(system, factor, fit, rng)
        error = system.norm(factor.solve(point.gradient))
        if error <= _COEFFICIENTS * problem.stop.tolerance * system.norm(point.x):
            if is_proven or not self.tries_single(system):
                return RefinedState(point, factor, None, NewtonModel(system.curvature, factor))
            if model := _sampled_model(problem, point, target, rng):
                return RefinedState(point, factor, None, model)
        return super().solved(system, factor, system.first(point), rng)


def _one_round_short(system: System, factor: Factor, fit: Fit) -> Fit:
    """Refine the dual equations until the next round looks set to leave a gradient that proves the fit."""
    problem, l2 = system.problem, system.problem.penalty.l2
    right = fit.residual
    # The gradient's gap is the residual's square times the Gram matrix's eigenvalues, over l2.
    stretch = float(system.units @ system.units) / math.sqrt(system.size) / l2 if l2 else 1.0
    for _ in range(_MOST_ROUNDS):
        last, fit = float(fit.residual @ fit.residual), system.moved(fit, factor.solve(fit.residual))
        left, scale = float(fit.residual @ fit.residual), problem.scale(l2 * float(right @ fit.unknown) / 2)
        if not 10 * stretch * left * left > problem.stop.tolerance * scale * last:
            break
    return fit


def _ridge_gap(problem: LinearProblem, point: Point) -> float:
    """About the gap that the gradient alone can prove."""
    slopes, l2 = point.gradient[: problem.width], problem.penalty.least_l2
    return float(slopes @ slopes) / (2 * l2) if l2 else math.inf


def _sampled_model(problem: LinearProblem, point: Point, target: float, rng: Generator) -> NewtonModel | None:
    """A few rows on which the certificate can correct its dual point, if they cost less than a pass."""
    rows = _ROWS_PER_VARIABLE * problem.size
    if problem.rows * problem.size < 8 * _FREE_ENTRIES or rows > problem.affordable_rows(0.3, problem.size):
        return None
    sample = problem.curvature(point, rows, "uniform", rng)
    model = NewtonModel(sample, cholesky(problem.hessian(sample)))
    decrement = float(point.gradient @ model.factor.solve(point.gradient)) * sample.thinning
    return model if model.factor.least_pivot > _WELL_CONDITIONED and decrement <= target else None
