"""Coordinate descent."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from optserve.methods import needs
from optserve.methods.base import Stuck
from optserve.methods.parts.lasso import Quadratic, minimise_on_columns
from optserve.methods.parts.working_sets import Course, Scope, Solved, WorkingSetMethod
from optserve.problems.base import Point
from optserve.problems.linear import LinearProblem
from optserve.settings import setting


@dataclass(frozen=True)
class CoordinateDescent(WorkingSetMethod):
    """Cyclic coordinate descent on working sets (Friedman, Hastie and Tibshirani, 2010).

    x_j = clip(soft(L_j x_j - gradient_j, l1) / L_j), on cached residuals, with Anderson's
    extrapolation after each sweep (Bertrand and others, 2022). A loss other than the squared one is
    swept through its quadratic model, which is renewed after a line search. No Hessian is formed.
    """

    name = "coordinate-descent"
    needs = (needs.convex, needs.smooth_loss, needs.scalar)

    sweeps: int = setting(1000, "integer", "The most sweeps on one quadratic model.", minimum=1)

    def minimise(
        self, scope: Scope, point: Point, model: Quadratic, accuracy: float, course: Course, rng: Generator
    ) -> Solved:
        problem = scope.problem
        assert isinstance(problem, LinearProblem)
        if problem.comm.size > 1:
            raise Stuck("it needs all the rows in one process; use prox-newton")
        curvature = problem.curvature(point, math.inf, "uniform", rng)
        return minimise_on_columns(model, problem, curvature, accuracy, self.sweeps)[0], course, None
