"""The logistic loss for a target that is a share of successes, and not a label."""

import math
from typing import Any

import numpy as np
from scipy import special

from optserve.arrays import Array
from optserve.elementary import exp, log1p
from optserve.losses.classification import Logistic
from optserve.losses.exponential import Poisson

# A binomial deviance is the sum of two Poisson ones, of the successes and of the failures.
_count, _count_conjugate = Poisson.derivatives, Poisson.conjugate


class Binomial(Logistic):
    """log(1 + exp(z)) - y z, for y from 0 to 1. It is asked for as `logistic`."""

    target = "numbers"  # type: ignore[assignment]

    @staticmethod
    def derivatives(y: float, z: float) -> tuple[float, float, float]:
        odds = exp(-abs(z))
        likelier, excess = 1 / (1 + odds), log1p(odds)
        p, q = (likelier, odds * likelier) if z > 0 else (odds * likelier, likelier)
        value = _count(y, min(z, 0.0) - excess)[0] + _count(1 - y, min(-z, 0.0) - excess)[0]
        return value, (1 - y) * p - y * q, p * q

    @staticmethod
    def conjugate(y: float, u: float) -> float:
        return _count_conjugate(y, u) + _count_conjugate(1 - y, -u)

    def link(self, mean: float) -> float:
        mean = min(max(mean, 1e-300), 1 - 1e-16)
        return math.log(mean) - math.log1p(-mean)

    def perfect(self, y: Array) -> Array:
        return np.asarray(special.entr(y) + special.entr(1 - y))

    def outside(self, y: Array) -> tuple[Any, str]:
        return (y < 0) | (y > 1), "from 0 to 1"

    def falling_side(self, y: Array) -> Array:
        return np.where(y == 1, 1.0, np.where(y == 0, -1.0, 0.0))
