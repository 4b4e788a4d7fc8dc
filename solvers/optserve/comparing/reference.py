"""The reference solve, which is run only for the lower bound that it proves."""

from dataclasses import dataclass
from typing import Any

from numpy.random import Generator

from optserve.arrays import Array
from optserve.errors import InputError
from optserve.methods.base import Method, State, Stuck
from optserve.models.base import Model
from optserve.models.linear import LinearModel
from optserve.problems.base import Problem
from optserve.results import Result
from optserve.solving import solve
from optserve.spec import Shape, Traits

FINE = 1e-11  # About the least gap that rounding lets most problems prove.
_LEAST_SECONDS = 60.0


def limits(tolerance: float, max_seconds: float | None) -> dict[str, Any]:
    """Its `stop`, for runs that have these: twice their digits, in a tenth of their time."""
    return {
        "tolerance": min(max(tolerance**2, FINE), tolerance / 1000),
        "max_seconds": max_seconds and max(max_seconds / 10, _LEAST_SECONDS),
    }


def has_bound(model: Model) -> bool:
    """Whether there is a bound to prove, which does not depend on the data."""
    return model.loss.convex if isinstance(model, LinearModel) else model.traits(Shape(100, 2, 200)).convex


def look(keywords: dict[str, Any]) -> tuple[Problem, Result]:
    """The problem that `solve` makes of these keywords, and what it says of the starting point."""
    seen: list[Problem] = []
    keywords = {**keywords, "max_iterations": 0}
    try:
        result = solve(**keywords, method=_Stay(seen))
    except InputError as error:
        if error.field in keywords:
            solve(**keywords)  # Refuses an unknown keyword too, without naming the stand-in for a method.
        raise
    return seen[0], result


@dataclass(frozen=True)
class _Stay(Method[Problem, State]):
    name = "stay"

    seen: list[Problem]

    def refusal(self, traits: Traits) -> None:
        return None

    def init(self, problem: Problem, x: Array, rng: Generator) -> State:
        self.seen.append(problem)
        return State(x)

    def step(self, problem: Problem, state: State, rng: Generator) -> State:
        raise Stuck("it takes no steps")
