"""Step lengths along a descent direction. Each trial is one fused pass, so it yields a gradient too."""

import math

from optserve.arrays import Array
from optserve.methods.base import Stuck
from optserve.problems.base import Point, Problem

_DECREASE = 1e-4
_FLATTENING = 0.9
_TRIALS = 60
_LOST = 1e-28  # At this share of the objective, even the slopes are mostly rounding.
_BLIND_TRIALS = 4

# Without this slack, a step at the level of rounding error could never be accepted.
ROUNDING = 1e-14


def armijo(problem: Problem, point: Point, direction: Array, slope: float) -> tuple[Point, float]:
    """Backtrack from 1 until the objective falls by a share of what `slope` predicts."""
    length = 1.0
    for _ in range(_TRIALS if slope < 0 else 0):
        trial = problem.evaluate(point.x + length * direction)
        if _falls_enough(point, trial, length * slope):
            return trial, length
        # The parabola through both values and the slope, trusted only within limits.
        excess = trial.objective - point.objective - length * slope
        length *= min(max(-length * slope / (2 * excess), 0.1), 0.5) if math.isfinite(excess) else 0.01
    raise Stuck("the line search found no lower objective")


def strong_wolfe(problem: Problem, point: Point, direction: Array, length: float) -> Point:
    """Find a step that lowers the objective and flattens the slope, by secants inside a bracket."""
    slope = float(point.gradient @ direction)
    low, low_slope, high, high_slope, best = 0.0, slope, math.inf, math.nan, None
    for number in range(_TRIALS if slope < 0 else 0):
        if number >= _BLIND_TRIALS and -length * slope < _LOST * abs(point.objective):
            break
        trial = problem.evaluate(point.x + length * direction)
        trial_slope = float(trial.gradient @ direction)
        fell = _falls_enough(point, trial, length * slope)
        if fell and abs(trial_slope) <= -_FLATTENING * slope:
            return trial
        if fell and trial_slope < 0:
            low, low_slope, best = length, trial_slope, trial
        else:
            high, high_slope = length, trial_slope
        share = low_slope / (low_slope - high_slope) if high_slope > 0 else 0.0
        length = 4 * length if high == math.inf else low + min(max(share, 0.1), 0.9) * (high - low)
    if best is None:
        raise Stuck("the line search found no lower objective")
    return best


def _falls_enough(point: Point, trial: Point, predicted: float) -> bool:
    return trial.objective <= point.objective + _DECREASE * predicted + ROUNDING * abs(point.objective)
