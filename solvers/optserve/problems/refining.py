"""Newton steps after the proof, until the coefficients stop moving.

A gap says little of a coefficient that few rows carry: with a million rows, one that is wrong by 1 in
a single row's predictor changes the objective by about a millionth.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array, Indices, Operator
from optserve.factors import singular
from optserve.features import Features
from optserve.iterative import conjugate_gradients, scaling
from optserve.problems import rounding
from optserve.problems.base import Curvature, Hint, NewtonModel, Point, Problem
from optserve.problems.linear import LinearProblem
from optserve.problems.softmax import SoftmaxProblem
from optserve.spec import Stop

Linear = LinearProblem | SoftmaxProblem

# These three are of how far a step moves the predictors of the rows that carry a column.
_SETTLED = 1e-7
_LAST = 1e-4  # The error after a Newton step is about the square of its length.
_SAME_HESSIAN = 0.05
_FORCING = 1e-3  # Of the residual of an inexact step.
_MOST_STEPS, _MOST_PRODUCTS, _MOST_FACTORED = 20, 50, 2048
_HESSIAN_PASSES = 12
_THIN = 100  # The kurtosis of a column that one row in a hundred carries.
_WEAK = 0.1  # An l2 that holds a coefficient with this share of one row's weight.


def refined(
    wanted: bool | None, problem: Problem, start: Point | Array, hint: Hint, rng: Generator
) -> Point | None:
    """A point nearer the minimum, or None if this one is near enough."""
    assert isinstance(problem, Linear)
    if not (_is_worth_it(problem) if wanted is None else wanted):
        return None
    first = point = start if isinstance(start, Point) else problem.evaluate(start)
    reach = _reach(problem, point)
    if abs(problem.least_slope(point) / problem.diagonal(point) * reach).max(initial=0.0) <= _SETTLED / 100:
        return None
    system, length = None, math.inf
    for _ in range(_MOST_STEPS):
        if problem.late():
            break
        slope = problem.least_slope(point)
        free = np.flatnonzero(problem.free(point.x) | (slope != 0)).astype(np.uint32)
        is_fresh = system is None or length > _SAME_HESSIAN or not np.array_equal(free, system.free)
        system = _System.at(problem, point, free, hint, rng) if is_fresh or system is None else system
        step, last = system.step(problem, slope), length
        length = abs(step * reach).max(initial=0.0)
        if length <= _SETTLED or (last <= _LAST and length > last / 2):
            break
        if (moved := _moved(problem, point, slope, step)) is None:
            break
        point = moved
        if length <= _LAST and (is_fresh or length <= 1e-6 * last / length):
            break
    return None if point is first else point


def _is_worth_it(problem: Linear) -> bool:
    """For a table, whose coefficients are read; and for thin columns that no penalty holds."""
    features = problem.names.features
    if problem.stop.tolerance > Stop.tolerance:
        return False
    if isinstance(features, Features) and features.is_of_table:
        return True
    is_weak = not problem.penalty.l1 and problem.penalty.l2 * problem.rows <= _WEAK
    return is_weak and problem.size <= _MOST_FACTORED and problem.design.columns.peaks.max(initial=0) > _THIN


def _reach(problem: Linear, point: Point) -> Array:
    """How far a unit of each variable moves a predictor, beside the residuals if those have units."""
    columns = problem.design.columns
    entries: Array = np.append(np.sqrt(columns.squares * columns.peaks), 1.0)
    if isinstance(problem, SoftmaxProblem):
        return entries[: problem.height].repeat(problem.classes)
    unit = math.sqrt(2 * problem.scale(point.objective)) if problem.loss.of_residual else 1.0
    return entries[: problem.size] / unit


@dataclass(frozen=True)
class _System:
    """The Hessian on the free variables. Unless it `is_exact`, `solve` only preconditions."""

    free: Indices
    curvature: Curvature
    solve: Operator
    is_exact: bool

    @classmethod
    def at(cls, problem: Linear, point: Point, free: Indices, hint: Hint, rng: Generator) -> "_System":
        curvature = problem.curvature(point, math.inf, "uniform", rng)
        rows = problem.affordable_rows(_HESSIAN_PASSES, len(free))
        if len(free) > _MOST_FACTORED:
            return cls(free, curvature, scaling(1 / problem.diagonal(point)[free]), False)
        is_exact = rows >= problem.rows or problem.rows <= 50 * len(free)
        if is_exact:
            factor = problem.newton_model(curvature, free).factor
        elif isinstance(hint, NewtonModel) and hint.variables is None and len(free) == problem.size:
            factor = hint.factor
        else:
            sample = problem.curvature(point, max(rows, 20 * len(free)), "row-norm", rng)
            factor = problem.newton_model(sample, free).factor
        # Along aliased columns there is nothing to gain, and rounding errors would be magnified.
        solve = replace(factor, flat_step=0.0).solve if singular(factor) else factor.solve
        return cls(free, curvature, solve, is_exact)

    def step(self, problem: Linear, slope: Array) -> Array:
        step, right = np.zeros(problem.size), -slope[self.free]
        if self.is_exact:
            step[self.free] = self.solve(right)
            return step
        enough = _FORCING**2 * float(right @ self.solve(right))

        def done(residual: Array) -> bool:
            return float(residual @ self.solve(residual)) <= enough or problem.late()

        product = problem.restricted_product(self.curvature, self.free)
        step[self.free] = conjugate_gradients(product, right, self.solve, done, _MOST_PRODUCTS)
        return step


def _moved(problem: Linear, point: Point, slope: Array, step: Array) -> Point | None:
    """The last steps gain less than the objective's rounding error, so that much is allowed."""
    signs = np.where(point.x == 0, -np.sign(slope), np.sign(point.x))
    for length in (1.0, 0.25, 0.05):
        x = point.x + length * step
        x[(problem.thresholds > 0) & (np.sign(x) != signs)] = 0.0
        trial = problem.evaluate(problem.box.clip(x) if problem.box else x)
        if trial.objective <= point.objective * (1 + rounding.sum_error(problem.rows)):
            return trial
    return None
