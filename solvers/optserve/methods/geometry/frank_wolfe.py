"""The Frank-Wolfe method."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Method, Stuck
from optserve.methods.geometry.base import Surveyed
from optserve.models.geometry import KINDS
from optserve.problems.simplex.problem import Graded, SimplexProblem
from optserve.problems.simplex.spaces import Mix
from optserve.settings import setting


@dataclass(frozen=True)
class FrankWolfe(Method[SimplexProblem, Surveyed]):
    """Frank-Wolfe (Clarkson, 2010), which gives weight to the row with the lowest score. One pass a step.

    The plain step takes that weight from all rows alike, and needs about 1 / tolerance steps. The
    pairwise step takes it from the supporting row with the highest score, which it can drop, and so
    converges linearly (Lacoste-Julien and Jaggi, 2015). Either has an exact line search.
    """

    name = "frank-wolfe"
    pools = ("cpu", "gpu", "cluster")
    kinds = KINDS
    patience = 1000

    away_steps: bool = setting(True, "boolean", "Take the weight from the worst row, not from all alike.")

    def init(self, problem: SimplexProblem, x: Array, rng: Generator) -> Surveyed:
        return Surveyed(problem.evaluate(x))

    def step(self, problem: SimplexProblem, state: Surveyed, rng: Generator) -> Surveyed:
        move = _pairwise if self.away_steps else _plain
        return Surveyed(problem.graded(move(problem, state.iterate)))


def _plain(problem: SimplexProblem, point: Graded) -> Mix:
    p, found, rows = point.dual, point.survey, point.survey.vertex
    part, level, least = problem.subproblem(rows, p), float(p.weights @ found.scores), found.level
    curvature = part.gram.mean() - (least - part.linear.mean()) + (level - p.weights @ found.linear) / 2
    t = _step_size(level - least, curvature, 1.0)
    return problem.moved(p.times(1 - t), rows, np.full(len(rows), t / len(rows)))


def _pairwise(problem: SimplexProblem, point: Graded) -> Mix:
    p, found, highest = point.dual, point.survey, point.survey.highest()
    slopes = found.scores[highest] - found.least
    group = slopes.argmax()
    giver, taker = p.rows[highest[group]], found.lowest[group][0]
    rows = np.unique([giver, taker])
    direction = np.where(rows == taker, 1.0, -1.0)
    curvature = float(direction @ problem.subproblem(rows, p).gram @ direction)
    return problem.moved(p, rows, direction * _step_size(slopes[group], curvature, p.weights[highest[group]]))


def _step_size(slope: float, curvature: float, most: float) -> float:
    if not slope > 0:
        raise Stuck("no row has a lower score than those that have weight")
    return most if slope >= 2 * curvature * most else slope / (2 * curvature)
