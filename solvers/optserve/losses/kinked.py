"""Losses made of two straight lines that meet at z = y: the largest u (z - y) over an interval of u."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from optserve.arrays import Array
from optserve.jit import formula
from optserve.losses.base import Loss
from optserve.settings import setting


class Kinked(Loss):
    smooth = False

    @abstractmethod
    def slopes(self, y: Array) -> tuple[Array, Array]:
        """Each row's slope below the kink, which is at most 0, and above it, which is at least 0."""


@formula
def _lines(y: float, z: float, low: float, high: float) -> tuple[float, float, float]:
    slope = high if z > y else low if z < y else 0.0
    return slope * (z - y), slope, 0.0


@formula
def _interval(y: float, u: float, low: float, high: float) -> float:
    return u * y if low <= u <= high else math.inf


class Hinge(Kinked):
    """max(0, 1 - y z)."""

    name = "hinge"
    target = "binary"

    @staticmethod
    def derivatives(y: float, z: float) -> tuple[float, float, float]:
        return _lines(y, z, min(-y, 0.0), max(-y, 0.0))

    @staticmethod
    def conjugate(y: float, u: float) -> float:
        return _interval(y, u, min(-y, 0.0), max(-y, 0.0))

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return np.minimum(-y, 0.0), np.maximum(-y, 0.0)


class Absolute(Kinked):
    """abs(y - z)."""

    name = "absolute"
    of_residual = True

    @staticmethod
    def derivatives(y: float, z: float) -> tuple[float, float, float]:
        return _lines(y, z, -1.0, 1.0)

    @staticmethod
    def conjugate(y: float, u: float) -> float:
        return _interval(y, u, -1.0, 1.0)

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return np.full(len(y), -1.0), np.ones(len(y))


@dataclass(frozen=True)
class Quantile(Kinked):
    """max(q r, (q - 1) r), for r = y - z and q = quantile."""

    name = "quantile"
    of_residual = True

    quantile: float = setting(
        0.5, "number", "The share of targets to lie below the fit.", exclusiveMinimum=0, exclusiveMaximum=1
    )

    @staticmethod
    def derivatives(y: float, z: float, quantile: float) -> tuple[float, float, float]:
        return _lines(y, z, -quantile, 1 - quantile)

    @staticmethod
    def conjugate(y: float, u: float, quantile: float) -> float:
        return _interval(y, u, -quantile, 1 - quantile)

    def slopes(self, y: Array) -> tuple[Array, Array]:
        return np.full(len(y), -self.quantile), np.full(len(y), 1 - self.quantile)
