"""Newton's method."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from optserve.arrays import Array
from optserve.factors import shifted_cholesky
from optserve.methods import needs
from optserve.methods.base import Method, State
from optserve.methods.parts.line_search import armijo, strong_wolfe
from optserve.problems.base import FiniteSum, Hint, NewtonModel, Point


@dataclass(frozen=True)
class NewtonState(State):
    iterate: Point
    model: NewtonModel | None  # The Hessian of the step that led here.

    @property
    def hint(self) -> Hint:
        return self.model


@dataclass(frozen=True)
class Newton(Method[FiniteSum, NewtonState]):
    """Newton's method with the exact Hessian, a Cholesky solve and Armijo backtracking.

    A step costs one Gram matrix of all the rows and one factorisation. If columns are
    dependent, it takes the shortest Newton step in standardised units. If the problem is not
    convex, the diagonal is raised until the Hessian is positive definite, so every step descends.
    """

    name = "newton"
    needs = (*needs.SMOOTH, needs.narrow)
    pools = ("cpu", "gpu", "cluster")

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> NewtonState:
        return NewtonState(problem.evaluate(x), None)

    def step(self, problem: FiniteSum, state: NewtonState, rng: Generator) -> NewtonState:
        point, model = state.iterate, state.model
        if not problem.has_bound:
            hessian = problem.hessian(problem.curvature(point, math.inf, "uniform", rng))
            direction = shifted_cholesky(hessian, problem.diagonal(point)).solve(-point.gradient)
            return NewtonState(strong_wolfe(problem, point, direction, 1.0), None)
        if model is None or not problem.quadratic:
            model = problem.newton_model(problem.curvature(point, math.inf, "uniform", rng))
        direction = model.factor.solve(-point.gradient)
        moved, _ = armijo(problem, point, direction, float(point.gradient @ direction))
        return NewtonState(moved, model)
