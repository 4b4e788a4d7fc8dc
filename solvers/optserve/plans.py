"""Which methods run, in what order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Method
from optserve.problems.base import Hint, Point, Problem


@dataclass(frozen=True)
class Stage:
    """A method that runs until it stalls, or for `steps` if that comes first."""

    method: Method[Any, Any]
    steps: int | None = None


@dataclass(frozen=True)
class Plan:
    """Each stage goes on from the best iterate of those before. A named method is a plan of one stage."""

    stages: tuple[Stage, ...]
    reason: str | None = None
    # Given a proven point, it may find a better one, which becomes one more iterate.
    refine: Callable[[Problem, Point | Array, Hint, Generator], Point | None] | None = None

    @property
    def name(self) -> str:
        return self.stages[0].method.name
