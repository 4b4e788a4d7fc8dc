"""SVRG and SAGA, which take from a batch's gradient an earlier one, and add the mean of all such."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from optserve import pointwise
from optserve.arrays import Array, Indices, frozen
from optserve.methods import needs
from optserve.methods.parts.row_order import visits
from optserve.methods.stochastic import batches
from optserve.methods.stochastic.base import Stochastic, StochasticState, observed
from optserve.methods.stochastic.batches import UNUSED
from optserve.methods.stochastic.kernels import Rule, Vectors
from optserve.problems.base import FiniteSum, Point
from optserve.problems.linear import LinearProblem
from optserve.spec import Traits

_IDLE_PASSES = 3  # With no new best objective, after which the default step sizes are halved.
_USUAL_TABLE = 2**22  # Numbers that SAGA stores, where a row's gradient is more than one of them.
_LARGEST_TABLE = 2**27
_FEWEST_BLOCKS = 8


@dataclass(frozen=True)
class ReducedState(StochasticState):
    least: float  # The best objective so far.
    idle: int
    table: Array  # SAGA's earlier gradients.
    drift: Array  # Their mean.


@dataclass(frozen=True)
class VarianceReduced(Stochastic[ReducedState]):
    """Steps need no decay, and converge linearly where the objective is strongly convex."""

    needs = (needs.rows, needs.smooth_loss)
    patience = 40

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> ReducedState:
        point = problem.evaluate(x)
        size = self.batch_size or (1 if isinstance(problem, LinearProblem) else self._general_size(problem))
        cut = batches.cut(problem, size, rng, may_be_lazy=True)
        smoothness = self.measure(problem, point, cut, rng)
        return ReducedState(point, cut, smoothness, 1.0, point.objective, 0, UNUSED, UNUSED)

    def step(self, problem: FiniteSum, state: ReducedState, rng: Generator) -> ReducedState:
        at = batches.vectors(problem, state.iterate.x, self.steps(problem, state.iterate, state.smoothness))
        new = self._pass(problem, state, Rule(state.caution), at, rng)
        if self.set_back(state, new.iterate):
            return replace(state, caution=state.caution / 2, idle=0)
        if self.step_size or new.iterate.objective <= state.least * (1 + 1e-14):
            return replace(new, least=min(new.iterate.objective, state.least), idle=0)
        if state.idle + 1 < _IDLE_PASSES:
            return replace(new, idle=state.idle + 1)
        return replace(new, caution=state.caution / 2, least=new.iterate.objective, idle=0)

    def _general_size(self, problem: FiniteSum) -> int:
        return batches.usual_size(problem)

    @abstractmethod
    def _pass(
        self, problem: FiniteSum, state: ReducedState, rule: Rule, at: Vectors, rng: Generator
    ) -> ReducedState: ...


@dataclass(frozen=True)
class Svrg(VarianceReduced):
    """Stochastic variance-reduced gradient (Johnson and Zhang, 2013).

    Each iteration anchors at its start a, and steps through the rows along g(x) - g(a) + gradient(a).
    With the anchor's gradients that is three passes. The next anchor is the last iterate.
    """

    name = "svrg"
    reach = 0.5

    def _pass(
        self, problem: FiniteSum, state: ReducedState, rule: Rule, at: Vectors, rng: Generator
    ) -> ReducedState:
        anchor, order = state.iterate, self.rows(problem, state, rng)

        def gradient(x: Array, rows: Indices) -> Array:
            return problem.batch_gradient(x, rows) - problem.batch_gradient(anchor.x, rows) + anchor.gradient

        if isinstance(problem, LinearProblem):
            batches.linear_pass(problem, state.batches, order, rule, at, *_slopes(problem, anchor))
        else:
            batches.general_pass(problem, np.array_split(order, state.batches.count), gradient, rule, at)
        return replace(state, iterate=problem.evaluate(at.x))


@dataclass(frozen=True)
class Saga(VarianceReduced):
    """Stochastic steps corrected by each row's last gradient (Defazio, Bach and Lacoste-Julien, 2014).

    A linear model stores one slope for each row. Any other sum is dealt into fixed batches, which
    take the place of rows, and stores a whole gradient for each of them.
    """

    name = "saga"
    reach = 1 / 3

    def refusal(self, traits: Traits) -> str | None:
        least = traits.shape.rows * traits.variables // _LARGEST_TABLE
        if self.batch_size and not traits.scalar and self.batch_size < min(least, traits.shape.rows):
            return (
                f"stores a gradient for each batch of this problem, so batch_size must be {least:,} or more"
            )
        return super().refusal(traits)

    def _general_size(self, problem: FiniteSum) -> int:
        blocks = max(_USUAL_TABLE // problem.size, _FEWEST_BLOCKS)
        return max(batches.usual_size(problem), -(-problem.rows // blocks))

    def _pass(
        self, problem: FiniteSum, state: ReducedState, rule: Rule, at: Vectors, rng: Generator
    ) -> ReducedState:
        table, drift = state.table.copy(), state.drift.copy()
        if isinstance(problem, LinearProblem):
            if not len(table):
                table, drift = _slopes(problem, state.iterate)
            order = self.rows(problem, state, rng)
            batches.linear_pass(problem, state.batches, order, rule, at, table, drift, remember=True)
        else:
            table, drift = self._block_pass(problem, state, table, rule, at, rng), UNUSED
        return replace(state, iterate=observed(problem, at.x), table=table, drift=drift)

    def _block_pass(
        self, problem: FiniteSum, state: ReducedState, table: Array, rule: Rule, at: Vectors, rng: Generator
    ) -> Array:
        count, key = state.batches.count, state.batches.key
        blocks = np.array_split(visits("shuffled-once", problem.rows, key, rng), count)

        def weighted(x: Array, block: int) -> Array:
            return problem.batch_gradient(x, blocks[block]) * (len(blocks[block]) * count / problem.rows)

        if not len(table):
            table = np.zeros((count, problem.size))
            for block in range(count):
                if block % 16 == 15 and problem.late():
                    break
                table[block] = weighted(state.iterate.x, block)
        drift = table.mean(axis=0)

        def gradient(x: Array, block: int) -> Array:
            change = weighted(x, block) - table[block]
            estimate: Array = change + drift
            table[block] += change
            drift[:] += change / count
            return estimate

        batches.general_pass(problem, visits(self.order, count, key, rng).tolist(), gradient, rule, at)
        return table


def _slopes(problem: LinearProblem, point: Point) -> tuple[Array, Array]:
    """The loss's slope in each row, and the mean gradient that they give."""
    slopes = pointwise.slopes(problem.loop, frozen(problem.targets.y), problem.predictors(point.x))
    return slopes, point.gradient - problem.ridge * point.x
