"""The losses: one scalar formula each, with its derivatives and its conjugate."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from optserve.elementary import exp, log, log1p
from optserve.jit import formula


@dataclass(frozen=True)
class Loss(ABC):
    """A convex function of the linear predictor z, given the target y, whose infimum is 0."""

    name: ClassVar[str]
    binary: ClassVar[bool] = False  # The target is two labels, passed to the formulas as -1 and +1.
    of_residual: ClassVar[bool] = False  # It depends on y - z alone.
    quadratic: ClassVar[bool] = False
    attained: ClassVar[bool] = True  # False if it only tends to its infimum, as y z grows.

    @staticmethod
    @abstractmethod
    def derivatives(y: float, z: float) -> tuple[float, float, float]:
        """The loss, and its first and second derivatives in z."""

    @staticmethod
    @abstractmethod
    def conjugate(y: float, u: float) -> float:
        """The supremum over z of u z - loss(y, z), which may be infinite."""

    @staticmethod
    @abstractmethod
    def link(mean: float) -> float:
        """The best constant z for targets with this mean."""


class Squared(Loss):
    """(y - z)^2 / 2."""

    name = "squared"
    of_residual = True
    quadratic = True

    @staticmethod
    @formula
    def derivatives(y: float, z: float) -> tuple[float, float, float]:
        return (z - y) * (z - y) / 2, z - y, 1.0

    @staticmethod
    @formula
    def conjugate(y: float, u: float) -> float:
        return u * (u / 2 + y)

    @staticmethod
    def link(mean: float) -> float:
        return mean


class Logistic(Loss):
    """log(1 + exp(-y z)), for y of -1 or +1."""

    name = "logistic"
    binary = True
    attained = False

    @staticmethod
    @formula
    def derivatives(y: float, z: float) -> tuple[float, float, float]:
        margin = y * z
        odds = exp(-abs(margin))  # At most 1, so nothing overflows.
        likelier = 1 / (1 + odds)
        wrong = odds * likelier if margin > 0 else likelier
        return log1p(odds) - (0.0 if margin > 0 else margin), -y * wrong, odds * likelier * likelier

    @staticmethod
    @formula
    def conjugate(y: float, u: float) -> float:
        wrong = -y * u
        entropy = wrong * log(abs(wrong)) + (1 - wrong) * log1p(-min(wrong, 1.0))
        return entropy if 0 <= wrong <= 1 else math.inf

    @staticmethod
    def link(mean: float) -> float:
        return 2 * math.atanh(min(max(mean, -1 + 1e-15), 1 - 1e-15))


LOSSES: dict[str, type[Loss]] = {loss.name: loss for loss in (Logistic, Squared)}
