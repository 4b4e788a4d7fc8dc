"""How far a point with an l1 penalty is from optimal, and which variables would help most."""

import math

import numpy as np

from optserve.arrays import Array
from optserve.jit import bare_formula, vector_kernel
from optserve.methods.parts.lasso_kernels import Positions


@vector_kernel
def survey(
    x: Array, v: Array, l2: Array, l1: Array, units: Array, objective: float, near: float, room: int
) -> tuple[Positions, int, float, float]:
    """For v = minus the loss's gradient, and `units` the inverse roots of the Hessian's usual diagonal.

    Gives, in rising order, the free variables and about `room` others: the most eager of those whose
    slope is over `near` times their threshold. Then the number of violators among those at zero; the
    least slope's standardised length; and about the gap that v would prove.
    """
    found, scores, count, free, violators = np.empty(len(x), np.int64), np.empty(len(x)), 0, 0, 0
    residual = worst = linear = squares = low = high = 0.0
    for j in range(len(x)):
        if abs(v[j]) <= near * l1[j] and not x[j] and l1[j]:
            continue
        excess, found[count] = abs(v[j]) - l1[j], j
        if x[j] or not l1[j]:
            slope, scores[count], free = v[j] - l2[j] * x[j] - math.copysign(l1[j], x[j]), math.inf, free + 1
            linear += (l2[j] / 2 * abs(x[j]) + l1[j]) * abs(x[j]) - v[j] * x[j]
        else:
            slope, scores[count], violators = max(excess, 0.0), excess * units[j], violators + (excess > 0)
            low, high = min(low, scores[count]), max(high, scores[count])
        count, residual = count + 1, residual + (slope * units[j]) ** 2
        if excess > worst * l1[j] and l1[j]:
            worst = excess / l1[j]
        if squares < math.inf and slope and l1[j]:
            squares += slope * slope / (2 * l2[j])
    if count > free + room:
        count = _keep_best(found, scores[:count], free + room, room // 8, low, high)
    gap = min((worst * objective + abs(linear)) / (1 + worst), squares) + residual
    return found[:count], violators, math.sqrt(residual), gap


@bare_formula
def _keep_best(found: Positions, scores: Array, wanted: int, spare: int, low: float, high: float) -> int:
    """Bisect for a score that so many reach, or up to `spare` more, and move those to the front."""
    for _ in range(50):
        middle, reached = (low + high) / 2, 0
        for k in range(len(scores)):
            reached += scores[k] >= middle
        low, high = (middle, high) if reached >= wanted else (low, middle)
        if wanted <= reached <= wanted + spare:
            break
    count, ties = 0, wanted + spare
    for k in range(len(scores)):
        ties -= scores[k] > high
    for k in range(len(scores)):
        is_tied = (low <= scores[k]) & (scores[k] <= high) & (ties > 0)
        found[count] = found[k]
        count, ties = count + (is_tied | (scores[k] > high)), ties - is_tied
    return count
