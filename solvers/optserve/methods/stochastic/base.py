"""What the stochastic gradient methods share: their settings, and the guard on their default steps."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array, Indices
from optserve.methods import needs
from optserve.methods.base import Method, S, State
from optserve.methods.needs import Need
from optserve.methods.parts.row_order import order_setting, visits
from optserve.methods.stochastic import step_sizes
from optserve.methods.stochastic.batches import Batches
from optserve.methods.stochastic.step_sizes import Smoothness
from optserve.problems.base import FiniteSum, Point
from optserve.settings import setting

SETBACK = 2.0  # A pass that multiplies the objective by more is undone, and the step sizes cut.


@dataclass(frozen=True)
class StochasticState(State):
    iterate: Point
    batches: Batches
    smoothness: Smoothness | None  # None if the step size was given.
    caution: float  # The share of the default step sizes that has not been lost to setbacks.


@dataclass(frozen=True)
class Stochastic(Method[FiniteSum, S]):
    """A method whose iteration is one pass over the rows, in batches."""

    needs: ClassVar[tuple[Need, ...]] = (needs.rows,)
    reach: ClassVar[float]  # The default step sizes, as a share of the safe ones.

    step_size: float | None = setting(
        None,
        "number",
        "One step size for every variable. By default each gets its own, measured from the data.",
        exclusiveMinimum=0,
    )
    batch_size: int | None = setting(
        None, "integer", "Rows in each step. By default it follows from the shape of the data.", minimum=1
    )
    order: str = order_setting()

    def measure(
        self, problem: FiniteSum, point: Point, batches: Batches, rng: Generator
    ) -> Smoothness | None:
        return None if self.step_size else step_sizes.measure(problem, point, batches, rng)

    def steps(self, problem: FiniteSum, point: Point, smoothness: Smoothness | None) -> Array:
        if smoothness is None:
            return np.full(problem.size, self.step_size)
        return self.reach * step_sizes.safe_steps(problem, point, smoothness)

    def rows(self, problem: FiniteSum, state: StochasticState, rng: Generator) -> Indices:
        return visits(self.order, problem.rows, state.batches.key, rng)

    def set_back(self, state: StochasticState, point: Point) -> bool:
        """Whether to undo the pass that led here. A step size that was given is never corrected."""
        return not (self.step_size or point.objective <= SETBACK * state.iterate.objective)


def observed(problem: FiniteSum, x: Array) -> Point:
    """The full objective after a pass, which a method does not need for its steps."""
    with problem.work.monitoring():
        return problem.evaluate(x)
