"""Step lengths along a path that may bend at zeros and bounds."""

import math
from collections.abc import Callable

import numpy as np

from optserve.arrays import Array
from optserve.methods.base import Stuck
from optserve.methods.parts.line_search import ROUNDING
from optserve.problems.base import FiniteSum, Point, Problem

_DECREASE = 1e-4
_TRIALS = 60
_FLATTENING = 0.5
_REFINEMENTS = 8

Trial = tuple[Point, float]  # A point and its length.


def backtrack(problem: Problem, point: Point, path: Callable[[float], tuple[Array, float]]) -> list[Trial]:
    """Armijo's rule from a length of 1. `path` gives the point at a length, and its predicted change.

    Returns the accepted trial, followed by the last rejected one if there was any.
    """
    length, rejected = 1.0, list[Trial]()
    for _ in range(_TRIALS):
        x, predicted = path(length)
        if not predicted < 0:
            break
        trial = problem.evaluate(x)
        rise = trial.objective - point.objective
        if rise <= _DECREASE * predicted + ROUNDING * abs(point.objective):
            return [(trial, length), *rejected]
        rejected = [(trial, length)]
        length *= min(max(-predicted / (2 * (rise - predicted)), 0.1), 0.5) if math.isfinite(rise) else 0.01
    raise Stuck("the line search found no lower objective")


def search_segment(problem: FiniteSum, point: Point, goal: Array, predicted: float) -> Trial:
    """The goal if it is lower by a share of what is predicted, and else a point near the lowest on the way.

    A Newton step is too long when it wakes rows that had no curvature. Backtracking alone would
    stop short of them, and so the next step would make the same mistake.
    """
    move = goal - point.x

    def path(length: float) -> tuple[Array, float]:
        return goal if length == 1 else point.x + length * move, length * predicted

    def slope(trial: Point) -> float:
        return float((trial.gradient + problem.thresholds * np.sign(trial.x)) @ move)

    found = backtrack(problem, point, path)
    (low, near), (high, far) = found[0], found[-1]
    if near == 1 and -predicted > 0.4 * point.objective and slope(low) < 0.2 * predicted:
        # The loss is vanishing along an exponential tail, where Newton steps fall short.
        further = goal + move
        further[(further * goal <= 0) & (problem.thresholds > 0)] = 0.0
        trial = problem.evaluate(problem.box.clip(further) if problem.box else further)
        return trial if trial.objective < low.objective else low, 1.0
    for _ in range(_REFINEMENTS if near < far else 0):
        falling, rising, width = slope(low), slope(high), far - near
        if falling >= _FLATTENING * predicted:
            break
        # Where the tangents at the two ends cross.
        share = (rising - (high.objective - low.objective) / width) / (rising - falling or 1.0)
        length = near + width * (min(max(share, 0.1), 0.9) if math.isfinite(share) else 0.3)
        trial = problem.evaluate(path(length)[0])
        if trial.objective < low.objective:
            low, near = trial, length
        else:
            high, far = trial, length
    return low, near
