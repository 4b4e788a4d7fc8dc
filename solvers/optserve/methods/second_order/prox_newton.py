"""Proximal Newton on a working set."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from optserve import costs
from optserve.factors import factorise
from optserve.methods import needs
from optserve.methods.base import Stuck
from optserve.methods.parts.lasso import (
    Quadratic,
    minimise_by_products,
    minimise_on_columns,
    minimise_on_hessian,
)
from optserve.methods.parts.working_sets import Course, Scope, Solved, WorkingSetMethod
from optserve.problems.base import FiniteSum, NewtonModel, Point
from optserve.problems.linear import LinearProblem

_LARGEST_HESSIAN = 6000
_ROWS_PER_VARIABLE = 50
_EXACT_PASSES = 8
_SMALL = 200  # A factorisation of so many variables takes no time to speak of.


@dataclass(frozen=True)
class ProxNewton(WorkingSetMethod):
    """Proximal Newton (Lee, Sun and Saunders, 2014), for l1 penalties and bounds.

    A step minimises the quadratic model plus the l1 term on a working set, then searches along the
    line. The model is solved exactly, on its Hessian, which on tall data comes from a row sample
    that grows if steps are slow. Where that would cost more, coordinate descent runs on the columns,
    or on a GPU accelerated proximal gradient on the model.
    """

    name = "prox-newton"
    needs = (needs.convex, needs.smooth_loss)
    pools = ("cpu", "gpu", "cluster")

    def takes_all(self, problem: FiniteSum) -> bool:
        return problem.size <= problem.rows and _exact_pays(problem, problem.size)

    def minimise(
        self, scope: Scope, point: Point, model: Quadratic, accuracy: float, course: Course, rng: Generator
    ) -> Solved:
        problem, size = scope.problem, len(model.variables)
        rows = course.effort * max(_ROWS_PER_VARIABLE * size, problem.affordable_rows(1 / scope.share, size))
        rows = problem.rows if rows > problem.rows / 2 or _exact_pays(problem, size) else rows
        if isinstance(problem, LinearProblem) and problem.comm.size == 1:
            sweeps = _sweeps_for_a_hessian(problem, rows, size)
            # One Hessian seldom gives many digits, as the working set changes meanwhile.
            if sweeps > course.sweeps * min(0.5 - math.log10(accuracy), 4):
                curvature = problem.curvature(point, math.inf, "uniform", rng)
                iterate = minimise_on_columns if problem.device == "cpu" else minimise_by_products
                goal, pace = iterate(model, problem, curvature, accuracy, sweeps)
                return goal, replace(course, sweeps=pace), None
        if size > _LARGEST_HESSIAN:
            raise Stuck(
                f"more than {_LARGEST_HESSIAN:,} coefficients are in play, too many for a dense Hessian"
            )
        curvature = problem.curvature(point, rows, "row-norm", rng)
        hessian = problem.hessian(curvature, model.variables)
        goal = minimise_on_hessian(model, hessian, accuracy / 10, problem.late)
        course = replace(
            course, sweeps=max(0.7 * course.sweeps, 4.0)
        )  # In time, the columns get another try.
        if not (scope.unproven or (scope.share == 1 and (size <= _SMALL or rows < problem.rows))):
            return goal, course, None
        free = model.free(goal)
        variables = model.variables[free]
        factor = factorise(hessian[np.ix_(free, free)], problem.restricted_product(curvature, variables))
        return goal, course, NewtonModel(curvature, factor, variables)


def _exact_pays(problem: FiniteSum, size: int) -> bool:
    """A quadratic is solved by one Hessian of all the rows, in place of several steps on samples."""
    return problem.quadratic and problem.affordable_rows(_EXACT_PASSES, size) >= problem.rows


def _sweeps_for_a_hessian(problem: LinearProblem, rows: float, size: int) -> float:
    """How many sweeps, or on a GPU products, take as long as building and factoring the Hessian."""
    if size > _LARGEST_HESSIAN:
        return math.inf
    if size <= _SMALL:
        return 0.0
    length = problem.design.matrix.row_length
    if problem.device != "cpu":  # The Hessian is factored on the host.
        product = costs.one_pass(problem.rows, length, problem.width, problem.device)
        return rows / problem.affordable_rows(1, size) + 2 * costs.factor(size) / product - 20
    dense, kept = length >= problem.width, length * size / problem.size
    hessian = rows * costs.gram_row(size, length if dense else kept, problem.width) + 2 * costs.factor(size)
    sweep = problem.rows * ((0.4 if dense else 2.5) * kept + 3) + 30 * size
    return hessian / sweep - (10 if dense else 4)  # Less what copying the columns takes.
