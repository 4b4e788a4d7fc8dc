"""The zero-sum game, as it is asked for."""

from dataclasses import dataclass

from optserve.matrices import Matrix
from optserve.models.matrix_only import MatrixOnly
from optserve.problems.base import Problem
from optserve.problems.brackets import BracketTraits
from optserve.problems.game import Game
from optserve.spec import Names, Shape, Traits


@dataclass(frozen=True)
class GameModel(MatrixOnly):
    """A zero-sum game whose payoff matrix is the data. The row player maximises."""

    name = "game"
    fills_gaps = False  # A mean in place of a payoff would make it another game.

    def traits(self, shape: Shape) -> Traits:
        self.check_nodes(shape)
        return BracketTraits(self.name, shape.rows + shape.columns, shape, convex=True)

    def bound(self, matrix: Matrix, names: Names | None) -> Problem:
        return Game(matrix, names)
