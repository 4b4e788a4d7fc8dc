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
def _sides(penalty: Strengths, j: int) -> tuple[float, float]:
    return (penalty.lower[j], penalty.upper[j]) if len(penalty.lower) else (-math.inf, math.inf)


@inlined
@vector_kernel
def slack(penalty: Strengths, w: Array, v: Array, noise: Array, reach: Array) -> float:
    """penalty(w) + conjugate(v) - v.w, when each v_j is known only to within its noise, which may be empty.

    Without l2 the conjugate may be finite only at a single point, which no computed v would hit.
    The forgiven part is charged at its first-order cost, for coefficients as large as `reach`.
    """
    total = 0.0
    for j in range(len(w)):
        l2, l1, (low, high) = penalty.l2[j], penalty.l1[j], _sides(penalty, j)
        inside, room = min(max(v[j], -l1), l1), noise[j] if len(noise) else 0.0
        excess = v[j] - inside - l2 * w[j]
        forgiven = min(max(excess, -room), room)
        excess -= forgiven
        # With the l1 term's share of v fixed, the rest is a parabola or a line in the move from w.
        free = excess / l2 if l2 else math.copysign(math.inf, excess) if excess else 0.0
        move = min(max(free, low - w[j]), high - w[j])
        gain = move * (excess - l2 * move / 2) if l2 else move * excess
        # That share is the best one unless a bound keeps the coefficient from zero or from crossing it.
        best = w[j] + move if l2 or excess else min(max(0.0, low), high)
        held = l1 * abs(best) - inside * best if low > 0 or high < 0 else 0.0
        total += gain + l1 * abs(w[j]) - inside * w[j] - held + abs(forgiven * reach[j])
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
    fraction, move = 1.0, at.objective / (at.slope_size or 1.0)
    for j in range(len(w)):
        size, l2, l1, reach[j] = abs(w[j]), penalty.l2[j], penalty.l1[j], 0.0
        noise[j] = noise_in_v(at.slope_size, scales.noise[j], l2, size)
        if not sizes[j] and abs(v[j]) + noise[j] < l1:
            continue  # Held at zero with room to spare, it adds nothing to any of the sums.
        low, high = _sides(penalty, j)
        typical = scales.typical[j] if len(scales.typical) else 0.0
        reach[j] = max(sizes[j], move / typical if typical > 0 else 0.0)
        spread += (scales.stored[j] + abs(scales.lift[j])) * sizes[j]
        level += scales.levels[j] * size
        lost += abs(scales.lift[j]) * reach[j]
        linear += noise[j] * size if l1 or low > -math.inf or high < math.inf else 0.0
        squares += noise[j] * noise[j] / (2 * l2) if noise[j] else 0.0
        unpenalised += v[j] * w[j] - (l2 / 2 * size + l1) * size
        pull = abs(v[j]) + noise[j] if (high > 0 if v[j] > 0 else low < 0) else 0.0
        if not l1 and abs(v[j]) <= noise[j] and len(scales.typical):
            unheld += abs(v[j]) * reach[j]
        elif not pull * fraction <= l1:
            fraction = l1 / pull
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
