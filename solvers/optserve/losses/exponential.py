"""Losses with a log link. The formulas give half the deviance, which is the loss less its least value."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from optserve.arrays import Array
from optserve.elementary import exp, exp_excess, log, log1p
from optserve.losses.base import Loss
from optserve.settings import setting


class LogLink(Loss):
    link_name = "log"
    is_likelihood = True
    attained = False

    def link(self, mean: float) -> float:
        return math.log(max(mean, 1e-300))

    def outside(self, y: Array) -> tuple[Any, str]:
        return y < 0, "0 or more"

    def falling_side(self, y: Array) -> Array:
        return np.asarray(0.0 - (y == 0))


class Poisson(LogLink):
    """exp(z) - y z."""

    name = "poisson"

    @staticmethod
    def derivatives(y: float, z: float) -> tuple[float, float, float]:
        miss, mean = z - log(y), exp(z)
        value = y * exp_excess(miss) if y > 0 and abs(miss) < 0.25 else mean - y * (1 + miss)
        return value, mean - y, mean

    @staticmethod
    def conjugate(y: float, u: float) -> float:
        mean = y + u
        near = mean * log1p(u / y) + u * log(y) if abs(u) < y else mean * log(abs(mean)) - y * log(y)
        return near - u if mean >= 0 else math.inf

    def perfect(self, y: Array) -> Array:
        return np.asarray(y * (1 - np.log(np.maximum(y, sys.float_info.min))))

    def information(self, z: Array) -> Array:
        return np.exp(z)


class Gamma(LogLink):
    """y exp(-z) + z."""

    name = "gamma"
    attained = has_dispersion = True

    @staticmethod
    def derivatives(y: float, z: float) -> tuple[float, float, float]:
        miss = log(y) - z
        value = exp_excess(miss)
        return value, -(value + miss), exp(miss)

    @staticmethod
    def conjugate(y: float, u: float) -> float:
        return u * log(y) + u + (1 - u) * log(abs(1 - u)) if u <= 1 else math.inf

    def outside(self, y: Array) -> tuple[Any, str]:
        return y <= 0, "above 0 (the tweedie loss takes zeros)"

    def perfect(self, y: Array) -> Array:
        return np.asarray(1 + np.log(y))


@dataclass(frozen=True)
class Tweedie(LogLink):
    """exp((2 - p) z) / (2 - p) - y exp((1 - p) z) / (1 - p), for p = power."""

    name = "tweedie"
    has_dispersion = True

    power: float = setting(
        1.5, "number", "The variance is the mean to this power.", exclusiveMinimum=1, exclusiveMaximum=2
    )

    @staticmethod
    def derivatives(y: float, z: float, power: float) -> tuple[float, float, float]:
        up, down, level = 2 - power, power - 1, log(y)
        rise, fall = exp(up * z), y * exp(-down * z) if y > 0 else 0.0
        miss = z - level
        value = exp(up * level) * (exp_excess(up * miss) / up + exp_excess(-down * miss) / down)
        return value if y > 0 else rise / up, rise - fall, up * rise + down * fall

    def perfect(self, y: Array) -> Array:
        return np.asarray(y ** (2 - self.power) / ((2 - self.power) * (self.power - 1)))

    def information(self, z: Array) -> Array:
        return np.exp((2 - self.power) * z)
