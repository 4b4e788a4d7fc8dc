"""The lower bound that a feasible dual point proves. It is compiled, so that kernels prove by the same rules.

`duality` has the argument. Here v is -X'(s u), and each coefficient has its own penalty.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from optserve.arrays import EPSILON, Array
from optserve.jit import formula, inlined, vector_kernel


class Strengths(NamedTuple):
    """The penalty on each coefficient. With no bounds, `lower` and `upper` may be empty."""

    l2: Array
    l1: Array
    lower: Array
    upper: Array


class Scales(NamedTuple):
    """What the data's rounding errors depend on. See `Columns` and `rounding`."""

    noise: Array  # `column_noise`
    stored: Array
    lift: Array
    levels: Array
    typical: Array  # `typical_entries`. If it is empty, no part of v is forgiven.
    sum_error: float


class Evidence(NamedTuple):
    """What is known at the point."""

    objective: float
    slack: float  # The rows' total.
    slope_size: float
    mean_curvature: float
    constant: float  # The size of what is added to the product with w.


@formula
def noise_in_v(slope_size: float, column_noise: Any, l2: Any, size: Any) -> Any:
    """The rounding error to expect in an entry of v, or in each."""
    return slope_size * column_noise + 4 * EPSILON * l2 * size


@formula
def _within(value: float, low: float, high: float) -> float:
    value = low if value < low else value
    return high if value > high else value


@formula
def _slack(
    l2: float, l1: float, low: float, high: float, w: float, v: float, room: float, reach: float
) -> float:
    inside = _within(v, -l1, l1)
    excess = v - inside - l2 * w
    forgiven = _within(excess, -room, room)
    excess -= forgiven
    # With the l1 term's share of v fixed, the rest is a parabola or a line in the move. l2 may be -0.0.
    move = _within(excess / abs(l2) if excess else 0.0, low - w, high - w)
    gain = move * (excess - (l2 * move / 2 if l2 else 0.0))
    # That share is the best one unless a bound keeps the coefficient from zero or from crossing it.
    best = w + move if (l2 != 0) | (excess != 0) else _within(0.0, low, high)
    held = l1 * abs(best) - inside * best if (low > 0) | (high < 0) else 0.0
    return gain + l1 * abs(w) - inside * w - held + abs(forgiven * reach)


@inlined
@vector_kernel
def slack(penalty: Strengths, w: Array, v: Array, noise: Array, reach: Array) -> float:
    """penalty(w) + conjugate(v) - v.w, when each v_j is known only to within its noise, which may be empty.

    Without l2 the conjugate may be finite only at a single point, which no computed v would hit.
    The forgiven part is charged at its first-order cost, for coefficients as large as `reach`.
    """
    total, (l2, l1, lower, upper) = 0.0, penalty
    for j in range(len(w)):
        low, high = (lower[j], upper[j]) if len(lower) else (-math.inf, math.inf)
        total += _slack(l2[j], l1[j], low, high, w[j], v[j], noise[j] if len(noise) else 0.0, reach[j])
    return total


@inlined
@vector_kernel
def proven(
    w: Array, sizes: Array, v: Array, penalty: Strengths, scales: Scales, at: Evidence, target: float
) -> tuple[float, float]:
    """The best bound, or one within `target`; and about the most that forgiving v's noise could make it.

    `sizes` are those of the coefficients, here and at the minimum.
    """
    noise, reach = np.empty(len(w)), np.empty(len(w))
    spread = level = linear = squares = unpenalised = lost = unheld = 0.0
    (ridge, thresholds, lower, upper), (noises, stored, lifts, levels, typicals, _) = penalty, scales
    # So that the loop runs in vectors, it has no jumps, and compares the ratios by their bits.
    steepest, move = np.float64(1.0).view(np.int64), at.objective / (at.slope_size or 1.0)
    for j in range(len(w)):
        size, l2, l1, lift = abs(w[j]), ridge[j], thresholds[j], abs(lifts[j])
        low, high = (lower[j], upper[j]) if len(lower) else (-math.inf, math.inf)
        typical = typicals[j] if len(typicals) else 0.0
        error = noise_in_v(at.slope_size, noises[j], l2, size)
        is_held = (sizes[j] == 0) & (abs(v[j]) + error < l1)  # At zero, with room to spare.
        far = 0.0 if is_held else _within(move / typical if typical > 0 else 0.0, sizes[j], math.inf)
        spread += (stored[j] + lift) * sizes[j]
        level += levels[j] * size
        lost += lift * far
        linear += error * size if (l1 != 0) | (low > -math.inf) | (high < math.inf) else 0.0
        squares += 0.0 if is_held | (error == 0) else error * error / abs(2 * l2)
        unpenalised += v[j] * w[j] - (l2 / 2 * size + l1) * size
        pull = abs(v[j]) + error if (high > 0 if v[j] > 0 else low < 0) else 0.0
        is_noise = (l1 == 0) & (abs(v[j]) <= error) & (len(typicals) > 0)
        unheld += abs(v[j]) * far if is_noise else 0.0
        steepest = max(steepest, np.float64(0.0 if is_noise | (pull == 0) else abs(pull / l1)).view(np.int64))
        noise[j], reach[j] = error, far
    fraction = 1 / np.int64(steepest).view(np.float64)
    # The objective's rounding error: from the sum, each z and the user's intercept.
    reached = at.objective - max(at.slack, 0.0) - scales.sum_error * at.objective
    reached -= (
        at.slope_size * 4 * EPSILON * (spread + at.constant) + at.mean_curvature * (EPSILON * level) ** 2
    )
    lost *= EPSILON * at.slope_size
    # The dual is concave and 0 at u = 0, so shrinking u until v is free shrinks it no faster.
    bound = _better(0.0, fraction * (reached + unpenalised - (unheld + lost if unheld else 0.0)))
    if squares < math.inf:
        # The root of this slack moves by at most the noise's norm over sqrt(2 l2).
        root = math.sqrt(max(slack(penalty, w, v, noise[:0], reach), 0.0)) + math.sqrt(squares)
        bound = _better(bound, reached - root * root - linear)
    if at.objective - bound <= target:
        return bound, bound
    # Take v to be anywhere within its noise, and pay for that at a credible size of each coefficient.
    forgiving = reached - lost - slack(penalty, w, v, noise, reach)
    return _better(bound, forgiving) if len(scales.typical) else bound, _better(bound, forgiving)


@formula
def _better(bound: float, other: float) -> float:
    return other if bound < other < math.inf else bound
