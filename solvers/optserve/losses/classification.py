"""Smooth losses for two classes, which reach the formulas as -1 and +1."""

import math

import numpy as np
from scipy import special

from optserve.arrays import Array
from optserve.elementary import exp, log, log1p
from optserve.losses.base import Loss


class Logistic(Loss):
    """log(1 + exp(-y z))."""

    name = "logistic"
    target = "binary"
    link_name = "logit"
    is_likelihood = True
    attained = False
    most_curvature = 0.25

    @staticmethod
    def derivatives(y: float, z: float) -> tuple[float, float, float]:
        margin = y * z
        odds = exp(-abs(margin))  # At most 1, so nothing overflows.
        likelier = 1 / (1 + odds)
        wrong = odds * likelier if margin > 0 else likelier
        return log1p(odds) - (0.0 if margin > 0 else margin), -y * wrong, odds * likelier * likelier

    @staticmethod
    def conjugate(y: float, u: float) -> float:
        wrong = -y * u
        entropy = wrong * log(abs(wrong)) + (1 - wrong) * log1p(-min(wrong, 1.0))
        return entropy if 0 <= wrong <= 1 else math.inf

    def link(self, mean: float) -> float:
        return 2 * math.atanh(min(max(mean, -1 + 1e-15), 1 - 1e-15))

    def information(self, z: Array) -> Array:
        return np.asarray(special.expit(z) * special.expit(-z))


class SquaredHinge(Loss):
    """max(0, 1 - y z)^2."""

    name = "squared_hinge"
    target = "binary"
    most_curvature = 2.0

    @staticmethod
    def derivatives(y: float, z: float) -> tuple[float, float, float]:
        short = 0.0 if y * z >= 1 else 1 - y * z
        return short * short, -2 * y * short, 2.0 if short > 0 else 0.0

    @staticmethod
    def conjugate(y: float, u: float) -> float:
        return u * (u / 4 + y) if y * u <= 0 else math.inf

    def link(self, mean: float) -> float:
        return mean


class SigmoidSquared(Loss):
    """(y01 - sigmoid(z))^2, where y01 is 0 or 1. Not convex."""

    name = "sigmoid_squared"
    target = "binary"
    link_name = "logit"
    convex = False
    attained = False
    most_curvature = 0.1541

    @staticmethod
    def derivatives(y: float, z: float) -> tuple[float, float, float]:
        odds = exp(-abs(z))
        likelier = 1 / (1 + odds)
        wrong, spread = odds * likelier if y * z > 0 else likelier, odds * likelier * likelier
        return wrong * wrong, -2 * y * wrong * spread, 2 * wrong * spread * (2 - 3 * wrong)
