"""The penalty on the coefficients, with its proximal map and its share of the duality gap."""

import math
from dataclasses import dataclass

import numpy as np

from optserve.arrays import Array


def soft(values: Array, threshold: Array | float) -> Array:
    """Move each value toward zero by the threshold, stopping at zero."""
    return values - np.minimum(np.maximum(values, -threshold), threshold)


@dataclass(frozen=True)
class Penalty:
    """l2/2 |w|^2 + l1 |w|_1. The l2 term belongs to the smooth part of the objective."""

    l2: float
    l1: float

    def smooth(self, w: Array) -> float:
        return self.l2 / 2 * float(w @ w) if self.l2 else 0.0

    def nonsmooth(self, w: Array) -> float:
        return self.l1 * float(abs(w).sum()) if self.l1 else 0.0

    def slack(self, w: Array, v: Array, noise: Array) -> float:
        """penalty(w) + conjugate(v) - v.w, when each v_j is known only to within its noise.

        Without l2 the conjugate is finite only inside a box, or at a single point, which no
        computed v would hit. The forgiven part is charged at its first-order cost.
        """
        inside = np.clip(v, -self.l1, self.l1)
        excess = v - inside - self.l2 * w
        counted = soft(excess, noise)
        linear = self.nonsmooth(w) - float(inside @ w) + float(abs(excess - counted) @ abs(w))
        if not counted.any():
            return linear
        return linear + float(counted @ counted) / (2 * self.l2) if self.l2 else math.inf

    def free_fraction(self, v: Array) -> float:
        """The largest t <= 1 for which the conjugate at t v is zero."""
        largest = float(abs(v).max(initial=0.0))
        return 1.0 if largest <= self.l1 else self.l1 / largest
