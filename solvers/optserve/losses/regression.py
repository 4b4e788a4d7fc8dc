"""Smooth losses of the residual y - z."""

import math
from dataclasses import dataclass

from optserve.losses.base import Loss
from optserve.settings import setting


class Squared(Loss):
    """(y - z)^2 / 2."""

    name = "squared"
    of_residual = True
    quadratic = True
    is_likelihood = has_dispersion = True
    most_curvature = 1.0

    @staticmethod
    def derivatives(y: float, z: float) -> tuple[float, float, float]:
        return (z - y) * (z - y) / 2, z - y, 1.0

    @staticmethod
    def conjugate(y: float, u: float) -> float:
        return u * (u / 2 + y)


@dataclass(frozen=True)
class Huber(Loss):
    """r^2 / 2 if abs(r) <= delta, and otherwise delta (abs(r) - delta / 2), for r = y - z."""

    name = "huber"
    of_residual = True
    most_curvature = 1.0

    delta: float = setting(
        1.0, "number", "The residual beyond which the loss is linear.", exclusiveMinimum=0, maximum=1e100
    )

    @staticmethod
    def derivatives(y: float, z: float, delta: float) -> tuple[float, float, float]:
        slope = min(max(z - y, -delta), delta)
        return slope * (z - y - slope / 2), slope, 1.0 if abs(z - y) <= delta else 0.0

    @staticmethod
    def conjugate(y: float, u: float, delta: float) -> float:
        return u * (u / 2 + y) if abs(u) <= delta else math.inf
