"""The penalty on the coefficients, with its proximal map and its share of the duality gap."""

import math
from dataclasses import dataclass

import numpy as np

from optserve.arrays import Array, optional
from optserve.jit import vector_kernel
from optserve.problems.box import Box


def soft(values: Array, threshold: Array | float) -> Array:
    """Move each value toward zero by the threshold, stopping at zero."""
    return values - np.minimum(np.maximum(values, -threshold), threshold)


@dataclass(frozen=True)
class Penalty:
    """l2/2 |w|^2 + l1 |w|_1, for w in the box. The l2 term belongs to the smooth part of the objective."""

    l2: float
    l1: float
    box: Box | None = None

    def smooth(self, w: Array) -> float:
        return self.l2 / 2 * float(w @ w) if self.l2 else 0.0

    def nonsmooth(self, w: Array) -> float:
        """Infinite outside the box, so that no method can hand back such a point."""
        if self.box and ((w < self.box.lower) | (w > self.box.upper)).any():
            return math.inf
        return self.l1 * float(abs(w).sum()) if self.l1 else 0.0

    def slack(self, w: Array, v: Array, noise: Array | None = None, reach: Array | None = None) -> float:
        """penalty(w) + conjugate(v) - v.w, when each v_j is known only to within its noise.

        Without l2 the conjugate may be finite only at a single point, which no computed v would hit.
        The forgiven part is charged at its first-order cost, for coefficients as large as `reach`.
        """
        sides = (self.box.lower, self.box.upper) if self.box else (None, None)
        vectors = (w, v, noise, w if reach is None else reach, *sides)
        return _slack(self.l2, self.l1, *map(optional, vectors))

    def free_fraction(self, v: Array) -> float:
        """The largest t <= 1 for which the conjugate at t v is sure to be at most zero."""
        if self.box:
            v = np.where(np.where(v > 0, self.box.upper > 0, self.box.lower < 0), v, 0.0)
        largest = float(abs(v).max(initial=0.0))
        return 1.0 if largest <= self.l1 else self.l1 / largest


@vector_kernel
def _slack(
    l2: float, l1: float, w: Array, v: Array, noise: Array, reach: Array, lower: Array, upper: Array
) -> float:
    total = 0.0
    for j in range(len(w)):
        low, high = (lower[j], upper[j]) if len(lower) else (-math.inf, math.inf)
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
