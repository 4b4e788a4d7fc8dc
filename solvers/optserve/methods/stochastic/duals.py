"""A linear problem in the terms of `dual_kernels`, and the way back."""

import math
from dataclasses import astuple

import numpy as np

from optserve import pointwise
from optserve.arrays import Array, frozen, optional
from optserve.losses.classification import SquaredHinge
from optserve.losses.regression import Huber, Squared
from optserve.methods.stochastic.dual_kernels import (
    AIM,
    BEND,
    COLUMNS,
    DUAL,
    HIGH,
    LOW,
    NORM,
    WEIGHT,
    Curved,
    Rule,
)
from optserve.problems.kinked import KinkedProblem
from optserve.problems.linear import LinearProblem
from optserve.problems.penalties import soft

# The intercept acts as a column whose squared entries are this share of a mean row's squared norm.
_INTERCEPT_SHARE = 0.1
_BENDS: dict[type, float] = {SquaredHinge: 0.5, Huber: 1.0, Squared: 1.0}
_NO_LOOP = (0, 0.0, 0.0, 0.0)


def has_closed_form(problem: LinearProblem) -> bool:
    return isinstance(problem, KinkedProblem) or type(problem.loss) in _BENDS


def begun(problem: LinearProblem, x: Array) -> tuple[Array, Array]:
    """The table and v with which to start from x."""
    design, targets, loss = problem.design, problem.targets, problem.loss
    table, v = np.empty((len(design), COLUMNS)), np.zeros(problem.width + 1)
    v[-1], row = design.constant(problem.start()), np.zeros(COLUMNS)
    row[[AIM, LOW, HIGH, WEIGHT, NORM]] = v[-1], -math.inf, math.inf, 1.0, -1.0
    row[BEND] = _BENDS.get(type(loss), 0.0)
    table[:] = row
    if targets.weights is not None:
        table[:, WEIGHT] = targets.weights
    if has_closed_form(problem):
        table[:, AIM] = targets.y if targets.offset is None else targets.y - targets.offset
    if isinstance(problem, KinkedProblem):
        table[:, LOW], table[:, HIGH] = problem.low, problem.high
    elif type(loss) is SquaredHinge:
        table[:, LOW], table[:, HIGH] = (
            np.where(targets.y > 0, -math.inf, 0.0),
            np.where(targets.y > 0, 0.0, math.inf),
        )
    elif type(loss) is Huber:
        table[:, LOW], table[:, HIGH] = -loss.delta, loss.delta
    if (w := x[: problem.width]).any():
        # The slopes at a start are a good dual point only if they lead back to about that start.
        z = problem.predictors(x)
        dual = pointwise.slopes(problem.loop, frozen(targets.y), z)
        sums = design.matrix.transposed_product(table[:, WEIGHT] * dual)
        design.count_pass()
        warm = np.append(sums[:-1] / -(problem.penalty.l2 * problem.total_weight), design.constant(x))
        if np.linalg.norm(coefficients(problem, warm) - w) < np.linalg.norm(w):
            table[:, DUAL], v = dual, warm
            z -= 0.0 if targets.offset is None else targets.offset
            table[:, AIM] = table[:, AIM] + row[BEND] * dual if has_closed_form(problem) else z
    return table, v


def with_bends(problem: LinearProblem, table: Array) -> Array:
    """From an earlier release's table, whose aims were those of a dual value of 0."""
    table = table.copy()
    table[:, BEND] = _BENDS.get(type(problem.loss), 0.0)
    table[:, AIM] += table[:, BEND] * table[:, DUAL]
    return table


def rule(problem: LinearProblem) -> Rule:
    penalty = problem.penalty
    return Rule(1 / (penalty.l2 * problem.total_weight), penalty.l1 / penalty.l2, intercept_norm(problem))


def curved(problem: LinearProblem) -> Curved:
    if has_closed_form(problem):
        return Curved(_NO_LOOP, _NO_LOOP, optional(None), optional(None))
    best = pointwise.bind(pointwise.dual_step_loop, problem.loss.derivatives, astuple(problem.loss))
    return Curved(problem.loop, best, frozen(problem.targets.y), optional(problem.targets.offset))


def sides(problem: LinearProblem) -> Array:
    """Each coefficient's two bounds, if there are any."""
    box = problem.penalty.box
    return np.column_stack([box.lower, box.upper]) if box else np.empty((0, 2))


def squared_norm(problem: LinearProblem) -> float:
    """Of a mean row."""
    stored = problem.design.columns.stored
    return float(stored @ stored)


def stiffness(problem: LinearProblem) -> float:
    """How far a typical row's whole dual interval moves its own z, in typical residuals."""
    residual = problem.scale(problem.null_objective) if problem.loss.of_residual else 1.0
    return squared_norm(problem) / (problem.penalty.l2 * problem.rows) / residual


def intercept_norm(problem: LinearProblem) -> float:
    # The floor keeps the intercept moving when the penalty holds the coefficients still.
    return problem.design.intercept * max(_INTERCEPT_SHARE * squared_norm(problem), 10 * problem.penalty.l2)


def variables(problem: LinearProblem, v: Array) -> Array:
    w = coefficients(problem, v)
    return np.append(w, v[-1] - problem.design.columns.lift @ w) if problem.design.intercept else w.copy()


def coefficients(problem: LinearProblem, v: Array) -> Array:
    penalty = problem.penalty
    w = soft(v[:-1], penalty.l1 / penalty.l2) if penalty.l1 else v[:-1]
    return penalty.box.clip(w) if penalty.box else w
