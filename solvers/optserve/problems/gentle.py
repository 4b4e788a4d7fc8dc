"""Moves of the dual point whose slack follows from the rows' curvatures alone, with no look at z.

Call a loss gentle if |loss'''| <= growth * loss''. As u = loss'(z) moves, its curvature h then changes
by at most `growth` times as much, and the conjugate's curvature is 1 / h. So a move of h t with
growth |t| <= 1 stays in the conjugate's domain, and its slack is at most h t^2 (1 + growth |t|) / 2.
"""

import math
from typing import TYPE_CHECKING

from optserve import pointwise
from optserve.arrays import Array
from optserve.jit import formula
from optserve.losses.base import Loss
from optserve.losses.classification import Logistic
from optserve.losses.exponential import Gamma, Poisson, Tweedie
from optserve.losses.proportions import Binomial
from optserve.matrices import Targets
from optserve.problems import rounding
from optserve.problems.base import Curvature

if TYPE_CHECKING:
    from optserve.problems.linear import LinearPoint, LinearProblem

# Of the room for growth |t|, a Newton step may take this much, and the intercept's repair the rest.
_FOR_STEP = 0.9


def growth(loss: Loss) -> float | None:
    """None unless the loss is known to be gentle. A subclass may have other formulas."""
    if loss.quadratic:
        return 0.0
    return 1.0 if type(loss) in (Logistic, Binomial, Poisson, Gamma, Tweedie) else None


def stepped(
    problem: "LinearProblem", point: "LinearPoint", curvature: Curvature, step: Array, growth: float
) -> tuple[Array, float]:
    """Add c * (X step) to s u, as far as each row has room: the change in X'(s u), and the slack.

    It is one fused pass over the curvature's rows, in which `_move` stands for the loss.
    """
    design = problem.design.take(curvature.rows)
    own = point.curvatures if curvature.rows is None else point.curvatures.take(curvature.rows)
    loop = pointwise.bind(pointwise.derivatives_loop, _move, (growth,))
    targets = Targets(own / curvature.weights, curvature.weights)
    change, sums = design.sweep(loop, targets, step, design.matrix.row_buffer())
    return change / problem.total_weight, float(sums[0]) / problem.total_weight


@formula
def _move(room: float, wanted: float, growth: float) -> tuple[float, float, float]:
    """The slack and the move, both for a unit of c, in a row whose s h is `room` times c."""
    t = wanted / room if room > 0 else 0.0
    cut = _FOR_STEP / max(growth * abs(t), _FOR_STEP)
    move, t = wanted * cut if room > 0 else 0.0, t * cut
    return move * t * (1 + growth * abs(t)) / 2, move, 0.0


def balanced(
    problem: "LinearProblem", point: "LinearPoint", imbalance: float, slack: float, growth: float
) -> tuple[float, float]:
    """Move every u by the same t, so that they sum to zero: the slack then, and how far v may have moved.

    The columns are centred, so only the spread of h moves v. By Cauchy and Schwarz, an entry moves by at
    most the second result times its column's root mean square, and no pass need measure it.
    """
    mean = point.mean_curvature
    t = abs(imbalance) / mean if mean > 0 else math.inf
    if not growth * t <= 1 - _FOR_STEP:
        return math.inf, 0.0
    slack = (1 + growth * t) * (math.sqrt(slack) + t * math.sqrt(mean)) ** 2
    if not growth:
        return slack, 0.0
    relative, weights = point.curvatures / mean, problem.targets.weights
    squares = problem.design.total(relative @ (relative if weights is None else relative / weights))
    spread = squares / problem.total_weight - 1 + 4 * rounding.sum_error(problem.rows)
    return slack, abs(imbalance) * math.sqrt(abs(spread))
