"""Moves of the dual point whose slack follows from the rows' curvatures alone.

Let a row's u = loss'(z) move by h t, where h is its curvature. The conjugate's curvature is 1 / h, so
while the loss is quadratic the slack is h t^2 / 2. That holds for a piecewise quadratic loss as long
as z + t stays short of a kink. If instead |loss'''| <= loss'', h changes by no more than u does. Then a
move with |t| <= 1 stays in the conjugate's domain, and its slack is at most h t^2 (1 + |t|) / 2.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from optserve import pointwise
from optserve.arrays import Array
from optserve.jit import formula
from optserve.losses.base import Loss
from optserve.losses.classification import Logistic, SquaredHinge
from optserve.losses.exponential import Gamma, Poisson, Tweedie
from optserve.losses.proportions import Binomial
from optserve.losses.regression import Huber, Squared
from optserve.matrices import Targets
from optserve.problems import rounding
from optserve.problems.base import Curvature

if TYPE_CHECKING:
    from optserve.problems.linear import LinearPoint, LinearProblem

# These are tested by exact type, since a subclass may have other formulas.
_CURVED = Logistic, Binomial, Poisson, Gamma, Tweedie
_PIECEWISE = SquaredHinge, Huber
_FOR_STEP = 0.9  # Of a row's room. The intercept's repair may take the rest.
_TINY = 1e-300


def takes(loss: Loss) -> bool:
    return type(loss) in (Squared, *_CURVED, *_PIECEWISE)


class Mover:
    """Adds c * (X step) to s u on a curvature's rows, as far as each has room."""

    def __init__(self, problem: "LinearProblem", point: "LinearPoint", curvature: Curvature) -> None:
        rows, self._problem = curvature.rows, problem
        self._design = problem.design.take(rows)
        own = point.curvatures if rows is None else point.curvatures.take(rows)
        self._own = np.maximum(own, _TINY)
        limits = own / curvature.weights
        limits *= _FOR_STEP * _room(problem, point, curvature)
        self._targets = Targets(limits, curvature.weights)

    def moved(self, step: Array) -> tuple[Array, float, bool]:
        """The change in X'(s u), the slack, and whether a kink stopped any row.

        It is one fused pass, with `_clipped` for the loss.
        """
        problem, design = self._problem, self._design
        loop, changes = pointwise.bind(pointwise.derivatives_loop, _clipped, ()), design.matrix.row_buffer()
        change, (stopped, _, _) = design.sweep(loop, self._targets, step, changes)
        t = changes / self._own
        slack = changes.dot(t)
        if type(problem.loss) in _CURVED:
            changes *= t
            slack += changes.dot(np.abs(t, out=t))
        is_kinked = stopped > 0 and type(problem.loss) in _PIECEWISE
        return change / problem.total_weight, design.total(slack) / (2 * problem.total_weight), is_kinked


def _room(problem: "LinearProblem", point: "LinearPoint", curvature: Curvature) -> Array | float:
    """The largest |t|, in the rows that have curvature."""
    loss, rows = problem.loss, curvature.rows
    if type(loss) not in _PIECEWISE:
        return 1.0 if type(loss) in _CURVED else math.inf
    y = problem.targets.y if rows is None else problem.targets.y.take(rows)
    z = problem.predictors(point.x, rows)
    return loss.delta - abs(y - z) if isinstance(loss, Huber) else 1 - y * z


@formula
def _clipped(limit: float, wanted: float) -> tuple[float, float, float]:
    """Times the row's c, the move is both added up and written out. A limit that is NaN allows none."""
    move = min(max(wanted, -limit), limit) if limit > 0 else 0.0
    return 0.0 if move == wanted else 1.0, move, move


def balanced(
    problem: "LinearProblem", point: "LinearPoint", imbalance: float, slack: float
) -> tuple[float, float]:
    """Move each u by a share of its room, so that they sum to zero: the slack then, and the doubt in v.

    The columns are centred, so only the spread of the moves changes v. By Cauchy and Schwarz, an entry
    changes by at most the doubt times its column's standard deviation, and no pass need measure it.
    """
    if type(problem.loss) is Squared:
        return _joined(slack, imbalance * imbalance / 2), 0.0
    mean, squares = _rooms(problem, point)
    if not (mean > 0 and (share := abs(imbalance) / mean) <= 1 - _FOR_STEP):
        return math.inf, 0.0
    doubt = abs(imbalance) * math.sqrt(abs(squares - 1) + 8 * rounding.sum_error(problem.rows) * squares)
    if type(problem.loss) in _CURVED:
        return (1 + share) * _joined(slack, share**2 * mean), doubt
    return _joined(slack, imbalance * imbalance * squares / 4), doubt


def _rooms(problem: "LinearProblem", point: "LinearPoint") -> tuple[float, float]:
    """The mean of how far each u may move, or 0 if that is unknown; and their mean square, in its units."""
    weights, w = problem.targets.weights, point.x[: problem.width]
    if type(problem.loss) in _CURVED and (mean := point.mean_curvature) > 1e-100:
        own = point.curvatures
        squares = problem.design.total(own.dot(own if weights is None else own / weights))
        return mean, squares / problem.total_weight / (mean * mean)
    if type(problem.loss) is SquaredHinge and problem.targets.offset is None:
        # The room is |u|, which is u^2 / 2 - u z. Its mean is taken at the least that rounding allows.
        squares = point.slope_size * point.slope_size
        mean = squares / 2 - float(point.gradient.dot(point.x)) + 2 * problem.penalty.smooth(w)
        mean -= point.slope_size * float(problem.column_noise.dot(abs(w)))
        if mean > 1e-100:
            return mean, squares / (mean * mean)
    return 0.0, math.inf


def _joined(first: float, second: float) -> float:
    """The slack of two moves at once, by the triangle inequality."""
    root = math.sqrt(first) + math.sqrt(second)
    return root * root
