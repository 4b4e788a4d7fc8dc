"""The zero-sum game, as it is asked for."""

from dataclasses import dataclass
from typing import Any

from optserve.comm import Comm
from optserve.errors import InputError
from optserve.matrices import Matrix
from optserve.models.base import Model
from optserve.problems.base import Problem
from optserve.problems.brackets import BracketTraits
from optserve.problems.entries import refuse_roles
from optserve.problems.game import Game
from optserve.spec import Names, Shape, Traits


@dataclass(frozen=True)
class GameModel(Model):
    """A zero-sum game whose payoff matrix is the data. The row player maximises."""

    name = "game"

    @classmethod
    def examples(cls) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        return [({}, {})]

    @property
    def target(self) -> None:
        return None

    def traits(self, shape: Shape) -> Traits:
        if shape.nodes > 1:
            raise InputError("a game is solved on one node; use the cpu pool", field="nodes")
        return BracketTraits(self.name, shape.rows + shape.columns, shape, convex=True)

    def problem(
        self,
        matrix: Matrix,
        y: Any,
        *,
        weights: Any = None,
        offset: Any = None,
        names: Names | None = None,
        comm: Comm | None = None,
    ) -> Problem:
        refuse_roles(self.name, y=y, weights=weights, offset=offset)
        return Game(matrix, names)
