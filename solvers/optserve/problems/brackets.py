"""Problems with no gradient, whose every iterate brackets the optimum: balls, margins and games.

The optimum is a saddle value. One half of an iterate bounds it from above, which is the `objective`,
and the other half from below, so it does not matter which of the two a user thinks of as the goal.
"""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from optserve.arrays import Array
from optserve.problems.base import Point, Problem
from optserve.spec import Traits


@dataclass(frozen=True)
class BracketTraits(Traits):
    """Only a method that lists the kind among its `kinds` takes such a problem."""


@dataclass(frozen=True)
class Bracket(Point):
    """`lower_bound` <= optimum <= `objective`, whatever the rounding. `smooth` and `gradient` are unused."""

    lower_bound: float


B = TypeVar("B", bound=Bracket)


class Bracketed(Problem, Generic[B]):
    """The result joins the iterate with the least objective to the one with the greatest lower bound."""

    has_bound = True

    # The driver sets this. A method's own checks of an iterate go in it, to be counted and timed apart.
    verifying: Callable[[], AbstractContextManager[None]] = staticmethod(nullcontext)

    @abstractmethod
    def evaluate(self, x: Array) -> B:
        """Both ends, exactly."""

    @abstractmethod
    def answer(self, upper: B, lower: B) -> dict[str, Any]:
        """The solution that attains the one's objective and the other's bound. It must not communicate."""

    def appendix(self, upper: B, lower: B) -> dict[str, Any]:
        """What the final solution has and iterates do not. Every rank is asked, so it may communicate."""
        return {}

    def remarks(self, upper: B, lower: B) -> list[str]:
        """What a user should know about that answer."""
        return []
