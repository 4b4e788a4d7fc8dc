"""Stochastic gradient descent, plain and with momentum, and the schedule of its family."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Stuck
from optserve.methods.stochastic import batches
from optserve.methods.stochastic.base import Stochastic, StochasticState, observed
from optserve.methods.stochastic.batches import UNUSED
from optserve.methods.stochastic.kernels import Rule, Vectors
from optserve.problems.base import FiniteSum
from optserve.problems.linear import LinearProblem
from optserve.settings import setting

_FIRST_EPOCHS = 30
_ROUNDS = 4
_WORTHWHILE = 1e-4  # The relative gain for which a round earns another.


@dataclass(frozen=True)
class SgdState(StochasticState):
    round: int = 0  # Of the schedule, from 0.
    epoch: int = 0  # Passes made in this round.
    opening: float = math.inf  # The objective when the round began.
    taken: int = 0  # Steps that the moments have seen.
    mean: Array | None = None
    squares: Array | None = None
    units: Array | None = None
    floors: Array | None = None


@dataclass(frozen=True)
class Sgd(Stochastic[SgdState]):
    """Stochastic gradient descent (Robbins and Monro, 1951).

    x+ = prox(x - rate * steps * g), where g is a batch's gradient, or subgradient, and the rate falls
    from 1 to 0 over `epochs` passes. By default there are up to four such rounds, from 30 passes,
    each twice as long and with steps shorter by the root of 2, for as long as they pay.
    """

    name = "sgd"
    patience = 1000
    reach = 0.5
    may_be_lazy: ClassVar[bool] = True

    epochs: int | None = setting(
        None,
        "integer",
        "Passes in the schedule, after which the run ends. By default 30, and more while they help.",
        minimum=1,
        maximum=1_000_000,
    )
    decay: bool = setting(True, "boolean", "Lower the step size in a straight line to zero over the epochs.")

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> SgdState:
        point, size = problem.evaluate(x), self.batch_size or batches.usual_size(problem)
        cut = batches.cut(problem, size, rng, may_be_lazy=self.may_be_lazy)
        state = SgdState(point, cut, self.measure(problem, point, cut, rng), 1.0, opening=point.objective)
        return self._with_moments(problem, state)

    def step(self, problem: FiniteSum, state: SgdState, rng: Generator) -> SgdState:
        if state.epoch == self._epochs(state):
            state = self._next_round(problem, state)
        rule, at, order = self._rule(state), self._vectors(problem, state), self.rows(problem, state, rng)
        if isinstance(problem, LinearProblem):
            batches.linear_pass(problem, state.batches, order, rule, at)
        else:
            parts = np.array_split(order, state.batches.count)
            batches.general_pass(problem, parts, problem.batch_gradient, rule, at)
        point, state = observed(problem, at.x), replace(state, epoch=state.epoch + 1)
        if self.set_back(state, point):
            return replace(state, caution=state.caution / 2)
        taken = state.taken + state.batches.count
        return replace(state, iterate=point, taken=taken, mean=at.mean, squares=at.squares)

    def _epochs(self, state: SgdState) -> int:
        return self.epochs or _FIRST_EPOCHS << state.round

    def _next_round(self, problem: FiniteSum, state: SgdState) -> SgdState:
        objective = state.iterate.objective
        paid = abs(state.opening - objective) > _WORTHWHILE * problem.scale(objective)
        if self.epochs or state.round + 1 == _ROUNDS or not (paid or state.round == 0):
            raise Stuck("its schedule of step sizes ended")
        state = replace(state, round=state.round + 1, epoch=0, opening=objective)
        return state if self.step_size else self._with_moments(problem, replace(state, taken=0))

    def _rule(self, state: SgdState) -> Rule:
        if not self.decay:
            return Rule(state.caution, taken=state.taken)
        peak, epochs = state.caution / math.sqrt(2**state.round), self._epochs(state)
        return Rule(peak * (1 - state.epoch / epochs), peak / (epochs * state.batches.count), state.taken)

    def _with_moments(self, problem: FiniteSum, state: SgdState) -> SgdState:
        return state

    def _vectors(self, problem: FiniteSum, state: SgdState) -> Vectors:
        steps = self.steps(problem, state.iterate, state.smoothness) if state.units is None else state.units
        moments = (
            UNUSED if vector is None else vector for vector in (state.mean, state.squares, state.floors)
        )
        return batches.vectors(problem, state.iterate.x, steps, *moments)


@dataclass(frozen=True)
class Momentum(Sgd):
    """Stochastic gradient descent along a moving average of the gradients (Polyak, 1964).

    m+ = momentum * m + (1 - momentum) g, and m takes the place of g in the step of `sgd`.
    """

    name = "momentum"
    may_be_lazy = False

    momentum: float = setting(
        0.9, "number", "The share of the average kept at each step.", exclusiveMaximum=1
    )

    def _rule(self, state: SgdState) -> Rule:
        return super()._rule(state)._replace(momentum=self.momentum)

    def _with_moments(self, problem: FiniteSum, state: SgdState) -> SgdState:
        return replace(state, mean=np.zeros(problem.size))
