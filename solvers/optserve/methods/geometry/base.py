"""What the methods for simplex problems share."""

from dataclasses import dataclass

from optserve.methods.base import State
from optserve.problems.simplex.problem import Graded


@dataclass(frozen=True)
class Surveyed(State):
    """The pass that graded the iterate also found the rows for the next step."""

    iterate: Graded
