"""What the least-squares methods share: factor the system, then refine until only rounding is left."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from numpy.random import Generator

from optserve.arrays import EPSILON, Array
from optserve.factors import Factor, singular
from optserve.methods import needs
from optserve.methods.base import Method, State, Stuck
from optserve.methods.least_squares.systems import Fit, OutOfTime, System, Tall, system_of
from optserve.problems.base import Hint, NewtonModel, Point
from optserve.problems.linear import LinearProblem
from optserve.spec import Traits

_MOST_ROUNDS = 30
_DELICATE = 1e-11  # A relative error that is worth a last, more careful round.


def _squared_loss(traits: Traits) -> str | None:
    return None if traits.loss == "squared" and traits.scalar else "needs the squared loss"


@dataclass(frozen=True)
class RefinedState(State):
    iterate: Point
    factor: Factor | None = None
    fit: Fit | None = None
    model: NewtonModel | None = None
    dual: Array | None = None

    @property
    def hint(self) -> Hint:
        return self.model or self.dual


class Refinement(Method[LinearProblem, RefinedState]):
    """Iterative refinement: each round takes the residual from the data, and corrects with a factor.

    The accuracy is then set by that residual and not by the factor, and is that of Householder QR.
    A gap within tolerance says little of the coefficients of ill-conditioned data, so a step does
    not stop short of that.
    """

    needs = (_squared_loss, needs.no_l1, needs.no_bounds)
    pools = ("cpu", "gpu", "cluster")
    patience = 2

    largest_side: ClassVar[int]
    # A round that leaves this share of the squared error has reached the level of rounding.
    exhausted: ClassVar[float]

    def refusal(self, traits: Traits) -> str | None:
        side = traits.short_side
        if (refusal := super().refusal(traits)) or side <= self.largest_side:
            return refusal
        return f"stores a dense factor and takes at most {self.largest_side:,} rows or columns, not {side:,}"

    @abstractmethod
    def factor(self, system: System, state: RefinedState, rng: Generator) -> Factor:
        """An approximate inverse of the system, which may be that of the last step."""

    @abstractmethod
    def correction(self, system: System, factor: Factor, residual: Array, guess: Array) -> Array:
        """Solve the system roughly for this residual. `guess` is the factor's own answer."""

    def init(self, problem: LinearProblem, x: Array, rng: Generator) -> RefinedState:
        return RefinedState(problem.evaluate(x))

    def step(self, problem: LinearProblem, state: RefinedState, rng: Generator) -> RefinedState:
        if not state.iterate.gradient.any():
            raise Stuck("the gradient is zero")
        system = system_of(problem)
        try:
            return self.solved(system, self.factor(system, state, rng), state)
        except OutOfTime:
            return state

    def solved(self, system: System, factor: Factor, state: RefinedState) -> RefinedState:
        return self.finished(system, factor, state.fit or system.first(state.iterate))

    def finished(self, system: System, factor: Factor, fit: Fit) -> RefinedState:
        """Refined until only rounding is left, with a hint for the certificate."""
        problem, fit = system.problem, self._refined(system, factor, fit)
        point = fit.iterate if isinstance(fit.iterate, Point) else problem.evaluate(fit.iterate)
        if isinstance(system, Tall):
            return RefinedState(point, factor, None, NewtonModel(system.curvature, factor))
        if not singular(factor) or problem.penalty.l2:
            return RefinedState(point, factor, fit)
        # What no fit can explain is the dual point. The rounding of z is cleaned from it, at its own size.
        rest = fit.residual
        for _ in range(2):
            rest = rest - self._solve(system, factor, system.product(rest))
        return RefinedState(point, factor, fit, dual=-rest / system.roots)

    def _solve(self, system: System, factor: Factor, right: Array) -> Array:
        return self.correction(system, factor, right, factor.solve(right))

    def _refined(self, system: System, factor: Factor, fit: Fit) -> Fit:
        # QR's own error grows with the size of the data, where a further round would cost the most.
        negligible = EPSILON * min(math.sqrt(system.problem.rows) / 8, 32)
        shortened, guess = system.shortening(factor), factor.solve(fit.residual)
        error, left, expected = float(fit.residual @ guess), system.norm(guess), math.inf
        for _ in range(_MOST_ROUNDS):
            fit = system.moved(fit, shortened(self.correction(system, factor, fit.residual, guess)))
            guess, last_error, last_left = factor.solve(fit.residual), error, left
            error, left, whole = float(fit.residual @ guess), system.norm(guess), system.norm(fit.unknown)
            # Whatever is left beyond what the rate so far would leave is rounding.
            if min(left, 10 * expected) <= negligible * whole or not 0 < error < self.exhausted * last_error:
                break
            expected = left * left / last_left
        solved = partial(self._solve, system, factor)
        if isinstance(system, Tall) and left > _DELICATE * whole:
            return system.moved(fit, shortened(solved(system.careful_residual(fit))))
        if not isinstance(system, Tall) and singular(factor):
            # What no fit can explain leaks through the factor's null space, but not through the data.
            return system.moved(fit, solved(solved(system.product(fit.residual))))
        return fit
