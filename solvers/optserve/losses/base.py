"""The Loss interface: one scalar formula, which is compiled into every kernel."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numba.core.errors import TypingError

from optserve import pointwise
from optserve.arrays import Array
from optserve.errors import InputError
from optserve.jit import formula
from optserve.settings import Settings


@dataclass(frozen=True)
class Loss(Settings, ABC):
    """A function of the linear predictor z, given the target y, that is never negative.

    `derivatives` and `conjugate` are compiled by Numba. A loss may have up to three numeric fields,
    whose values both get as further arguments.
    """

    # Two labels reach the formulas as -1 and +1.
    target: ClassVar[Literal["numbers", "binary", "classes"]] = "numbers"
    link_name: ClassVar[Literal["identity", "log", "logit"]] = "identity"  # z is this of a prediction.
    convex: ClassVar[bool] = True
    smooth: ClassVar[bool] = True  # It has a first derivative everywhere.
    quadratic: ClassVar[bool] = False
    of_residual: ClassVar[bool] = False  # It depends on y - z alone.
    attained: ClassVar[bool] = True  # False if, for some y, it keeps falling as z goes to one side.
    is_likelihood: ClassVar[bool] = False  # `derivatives` gives half a deviance, and `information` is right.
    has_dispersion: ClassVar[bool] = False  # The likelihood has a scale, which is estimated.
    most_curvature: ClassVar[float] = math.inf  # The largest size of the second derivative.

    # Optional: (y, u) -> the supremum over z of u z - loss(y, z). It is otherwise found numerically.
    conjugate: ClassVar[Any] = None

    def __init_subclass__(cls) -> None:
        for name in ("derivatives", "conjugate"):
            if vars(cls).get(name) is not None:
                formula(getattr(cls, name))

    @staticmethod
    @abstractmethod
    def derivatives(y: float, z: float, /, *args: Any, **kwargs: Any) -> tuple[float, float, float]:
        """The loss, and its first and second derivatives in z."""

    def link(self, mean: float) -> float:
        """A good constant z for targets with this mean."""
        return mean if self.of_residual else 0.0

    def perfect(self, y: Array) -> Array | None:
        """Each row's loss at a perfect fit, if `derivatives` has taken that off to keep its digits."""
        return None

    def outside(self, y: Array) -> tuple[Any, str] | None:
        """If targets are limited: which of these break the limit, and the limit in words."""
        return None

    def falling_side(self, y: Array) -> Array:
        """If not `attained`: for each row, the sign of the z toward which the loss falls for ever, or 0."""
        return y

    def information(self, z: Array) -> Array:
        """If it `is_likelihood`: the second derivative's expected value, with a dispersion of 1."""
        return np.ones(len(z))

    @property
    def _parameters(self) -> tuple[float, ...]:
        return tuple(getattr(self, name) for name in self.keywords())

    def loop(self) -> pointwise.Loop:
        """The compiled `derivatives`."""
        try:
            return pointwise.bind(pointwise.derivatives_loop, self.derivatives, self._parameters)
        except TypingError as error:
            raise InputError(
                f"Numba cannot compile {type(self).__name__}.derivatives; it must take y, z and the loss's "
                "settings, use only arithmetic and math, and return the loss and its two derivatives",
                field="loss",
            ) from error

    def slack_loop(self) -> pointwise.Loop:
        if self.conjugate is None:
            return pointwise.bind(pointwise.numeric_slack_loop, self.derivatives, self._parameters)
        return pointwise.bind(pointwise.slack_loop, self.derivatives, self._parameters, self.conjugate)
