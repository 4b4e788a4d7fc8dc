"""The sublinear method and its deterministic twin, under the names that they have for every kind."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Method
from optserve.methods.games.primal_dual import PrimalDualGame
from optserve.methods.games.sublinear import SublinearGame
from optserve.methods.geometry.weighing import Weighing
from optserve.models.geometry import KINDS, SimplexTraits
from optserve.problems.base import Problem
from optserve.problems.game import Game
from optserve.settings import setting
from optserve.spec import Traits

_MOST_LIFTED = 20_000


def _in_memory(traits: Traits) -> str | None:
    streamed = isinstance(traits, SimplexTraits) and traits.streamed
    return "keeps a weight for every row, so it cannot take a stream" if streamed else None


def _few_if_lifted(traits: Traits) -> str | None:
    if isinstance(traits, SimplexTraits) and traits.lifted and traits.shape.rows > _MOST_LIFTED:
        return f"makes the whole kernel matrix in each step, and takes at most {_MOST_LIFTED:,} rows"
    return None


@dataclass(frozen=True)
class _Twin(Method[Problem, Any]):
    kinds = (*KINDS, "game")
    default_tolerance = 0.05
    patience = None

    step_size: float | None = setting(
        None,
        "number",
        "The learning rate, on data scaled to 1; by default it suits the tolerance.",
        exclusiveMinimum=0,
        maximum=1e6,
    )
    steps: int | None = setting(
        None,
        "integer",
        "The length of the first attempt; by default 2 ln(rows) / tolerance^2. Not for games.",
        minimum=1,
        maximum=10**12,
    )

    def init(self, problem: Problem, x: Array, rng: Generator) -> Any:
        return self._form(problem).init(problem, x, rng)

    def step(self, problem: Problem, state: Any, rng: Generator) -> Any:
        return self._form(problem).step(problem, state, rng)

    @abstractmethod
    def _form(self, problem: Problem) -> Method[Any, Any]: ...


@dataclass(frozen=True)
class PrimalDual(_Twin):
    """The deterministic twin of `sublinear`, whose exact products read all the data in each step.

    Over the simplex it is the same multiplicative weights, and takes about as many steps. For a game it
    is the primal-dual hybrid gradient method.
    """

    name = "primal-dual"
    pools = ("cpu", "gpu", "cluster")
    needs = (_in_memory, _few_if_lifted)

    def _form(self, problem: Problem) -> Method[Any, Any]:
        if isinstance(problem, Game):
            return PrimalDualGame(self.step_size)
        return Weighing(False, self.steps, self.step_size)


@dataclass(frozen=True)
class Sublinear(_Twin):
    """Multiplicative weights with l2 sampling, which reads one row and one column in each step.

    (Clarkson, Hazan and Woodruff, 2012.) It takes about 1 / tolerance^2 steps. The answer is verified
    exactly, and an attempt that fails is repeated at twice the length.
    """

    name = "sublinear"
    pools = ("cpu", "cluster")

    move_probability: float = setting(
        1.0,
        "number",
        "The chance that a step draws a row. About twice the tolerance gives a ball a smaller core-set.",
        minimum=1e-3,
        maximum=1,
    )
    kernel_columns: str = setting(
        "exact",
        "string",
        "Estimated columns of a kernel read rows + columns entries, but are very noisy unless the rows are "
        "within about one bandwidth of their middle.",
        enum=["exact", "estimated"],
    )

    def _form(self, problem: Problem) -> Method[Any, Any]:
        if isinstance(problem, Game):
            return SublinearGame(self.step_size)
        estimated = self.kernel_columns == "estimated"
        return Weighing(True, self.steps, self.step_size, self.move_probability, estimated)
