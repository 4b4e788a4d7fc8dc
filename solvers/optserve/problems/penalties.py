"""The penalty on the coefficients, with its proximal map and its share of the duality gap."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, optional
from optserve.problems import bounds
from optserve.problems.box import Box


def soft(values: Array, threshold: Array | float) -> Array:
    """Move each value toward zero by the threshold, stopping at zero."""
    return values - np.minimum(np.maximum(values, -threshold), threshold)


@dataclass(frozen=True)
class Penalty:
    """The sum of l2 f_j w_j^2 / 2 + l1 g_j |w_j|, for w in the box. Factors f and g of None are all 1.

    The l2 term belongs to the smooth part of the objective.
    """

    l2: float
    l1: float
    box: Box | None = None
    l2_factors: Array | None = None
    l1_factors: Array | None = None

    @property
    def ridge(self) -> Any:
        """The l2 strength of every coefficient, or an array with that of each."""
        return self.l2 if self.l2_factors is None else self.l2 * self.l2_factors

    @property
    def thresholds(self) -> Any:
        """Likewise for l1."""
        return self.l1 if self.l1_factors is None else self.l1 * self.l1_factors

    @property
    def least_l2(self) -> float:
        return self.l2 if self.l2_factors is None else float(self.ridge.min(initial=math.inf))

    @property
    def least_l1(self) -> float:
        return self.l1 if self.l1_factors is None else float(self.thresholds.min(initial=math.inf))

    @property
    def mean_l2(self) -> float:
        return self.l2 if self.l2_factors is None else float(self.ridge.mean())

    def spares(self, count: int) -> NDArray[np.bool_]:
        """Which of the coefficients have no penalty at all."""
        return np.broadcast_to(self.ridge + self.thresholds == 0, count)

    @property
    def spares_some(self) -> bool:
        spared = self.ridge + self.thresholds == 0
        return spared if isinstance(spared, bool) else bool(spared.any())

    def take(self, chosen: NDArray[np.integer]) -> Self:
        """The penalty on these coefficients, which may repeat."""
        l2, l1 = (None if each is None else each[chosen] for each in (self.l2_factors, self.l1_factors))
        box = self.box and Box(self.box.lower[chosen], self.box.upper[chosen])
        return replace(self, box=box, l2_factors=l2, l1_factors=l1)

    def smooth(self, w: Array) -> float:
        if not self.l2:
            return 0.0
        return self.l2 / 2 * float(w @ (w if self.l2_factors is None else self.l2_factors * w))

    def nonsmooth(self, w: Array) -> float:
        """Infinite outside the box, so that no method can hand back such a point."""
        if self.box and ((w < self.box.lower) | (w > self.box.upper)).any():
            return math.inf
        if not self.l1:
            return 0.0
        return self.l1 * float(abs(w).sum() if self.l1_factors is None else abs(w) @ self.l1_factors)

    def slack(self, w: Array, v: Array, noise: Array | None = None, reach: Array | None = None) -> float:
        """See `bounds.slack`."""
        sides = (self.box.lower, self.box.upper) if self.box else (np.empty(0), np.empty(0))
        strengths = bounds.Strengths(np.full(len(w), self.ridge), np.full(len(w), self.thresholds), *sides)
        return float(bounds.slack(strengths, *map(optional, (w, v, noise, w if reach is None else reach))))

    def free_fraction(self, v: Array) -> float:
        """The largest t <= 1 for which the conjugate at t v is sure to be at most zero."""
        if self.box:
            v = np.where(np.where(v > 0, self.box.upper > 0, self.box.lower < 0), v, 0.0)
        thresholds = np.broadcast_to(self.thresholds, len(v))
        over = ~(abs(v) <= thresholds)
        return float((thresholds[over] / abs(v[over])).min(initial=1.0))


def absorbing(penalty: Penalty, width: int, size: int) -> Array:
    """For each variable, the l2 that makes up for an error in its gradient. It is never quite 0."""
    ridge = np.full(size, penalty.least_l2)
    ridge[:width] = penalty.ridge
    return ridge.clip(min=1e-300)
