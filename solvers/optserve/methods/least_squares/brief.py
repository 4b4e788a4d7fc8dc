"""The normal equations as `auto` runs them."""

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
_WIDE_ROUNDS = 2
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
        if isinstance(system, Tall):
            point = system.reached(fit, factor.solve(fit.residual))
            model = self._proof(system, factor, point, rng)
            if model:
                return RefinedState(point, factor, None, model)
            return super().solved(system, factor, system.first(point), rng)
        for number in range(_WIDE_ROUNDS):
            if number or self.tries_single(system):
                fit = system.moved(fit, factor.solve(fit.residual))
            point = system.reached(fit, factor.solve(fit.residual))
            if _gradient_suffices(problem, point):
                return RefinedState(point, factor, fit)
        return super().solved(system, factor, fit, rng)

    def _proof(self, system: Tall, factor: Factor, point: Point, rng: Generator) -> NewtonModel | None:
        """The Hessian to offer the certificate; None if the point needs refining."""
        problem = system.problem
        error = system.norm(factor.solve(point.gradient))
        if not error <= _COEFFICIENTS * problem.stop.tolerance * system.norm(point.x):
            return None
        if _gradient_suffices(problem, point) or not self.tries_single(system):
            return NewtonModel(system.curvature, factor)
        return _sampled_model(problem, point, rng)


def _target(problem: LinearProblem, point: Point) -> float:
    return 0.8 * problem.stop.tolerance * problem.scale(point.objective)


def _gradient_suffices(problem: LinearProblem, point: Point) -> bool:
    """Whether the fit is exact, or l2 turns so small a gradient into a proof."""
    slopes, target = point.gradient[: problem.width], _target(problem, point)
    return point.objective <= target or float(slopes @ slopes) < 2 * problem.penalty.least_l2 * target


def _sampled_model(problem: LinearProblem, point: Point, rng: Generator) -> NewtonModel | None:
    """A few rows on which the certificate can correct its dual point, if they cost less than a pass."""
    rows = _ROWS_PER_VARIABLE * problem.size
    if problem.rows * problem.size < 8 * _FREE_ENTRIES or rows > problem.affordable_rows(0.3, problem.size):
        return None
    sample = problem.curvature(point, rows, "uniform", rng)
    model = NewtonModel(sample, cholesky(problem.hessian(sample)))
    decrement = float(point.gradient @ model.factor.solve(point.gradient)) * sample.thinning
    return (
        model
        if model.factor.least_pivot > _WELL_CONDITIONED and decrement <= _target(problem, point)
        else None
    )
