"""An interior-point method for losses that are quadratic in one piece and linear in the others.

Such a loss is the largest u r - u^2 / 2h over an interval of u, where r = z - y. Each end of the
interval is a constraint, sign * u <= bound, with some room left and a multiplier. At the minimum

    r = u / h + sum of sign * multiplier,    room * multiplier = 0,    X'(s u) + l2 w = 0.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from optserve.arrays import EPSILON, Array
from optserve.losses.regression import Huber
from optserve.methods import needs
from optserve.methods.base import Method, State, Stuck
from optserve.problems.base import Curvature, Hint, Point
from optserve.problems.linear import LinearProblem
from optserve.spec import Traits

_TO_BOUNDARY = 0.99


def _piecewise(traits: Traits) -> str | None:
    return None if traits.loss in ("huber", "squared_hinge") else "needs the huber or the squared_hinge loss"


@dataclass(frozen=True)
class BarrierState(State):
    iterate: Point
    dual: Array
    rooms: Array  # These two have a row for each end of the interval.
    multipliers: Array

    @property
    def hint(self) -> Hint:
        return self.dual * (1 - 4 * EPSILON)  # Or rounding could put it outside the interval.


class _Move(NamedTuple):
    x: Array
    dual: Array
    rooms: Array
    multipliers: Array


@dataclass(frozen=True)
class BarrierNewton(Method[LinearProblem, BarrierState]):
    """Primal-dual interior-point method for the huber and squared_hinge losses (Mehrotra, 1992).

    Newton's method crawls when few rows are in the quadratic piece: if residuals dwarf delta, or
    classes are separable. Here every row keeps some weight, and 10 to 30 steps suffice regardless.
    A step factors one Gram matrix of all the rows, and solves with it to predict and to correct.
    """

    name = "barrier-newton"
    needs = (_piecewise, *needs.SMOOTH, needs.narrow)
    pools = ("cpu", "gpu", "cluster")
    patience = 50  # It begins far from the boundary, however good the starting point.

    def init(self, problem: LinearProblem, x: Array, rng: Generator) -> BarrierState:
        _, signs, bound = _interval(problem)
        r = problem.predictors(x) - problem.targets.y
        dual = np.zeros(len(r)) if bound else -signs[0]
        multipliers = np.maximum(signs * r, 0.0) + (problem.mean(abs(r)) or 1.0)
        return BarrierState(problem.evaluate(x), dual, bound - signs * dual, multipliers)

    def step(self, problem: LinearProblem, state: BarrierState, rng: Generator) -> BarrierState:
        x, dual, rooms, multipliers = state.iterate.x, state.dual, state.rooms, state.multipliers
        level = problem.mean((rooms * multipliers).mean(axis=0))
        if not level > EPSILON / 100 * problem.scale(state.iterate.objective):
            raise Stuck("its steps are lost in rounding")
        (h, signs, _), design = _interval(problem), problem.design
        weights = 1.0 if problem.targets.weights is None else problem.targets.weights
        stiffness = 1 / (1 / h + (multipliers / rooms).sum(axis=0))
        factor = problem.newton_model(Curvature(None, weights * stiffness, 1.0)).factor
        miss = problem.predictors(x) - problem.targets.y - dual / h

        def toward(products: Array | float) -> _Move:
            """The Newton step that aims room * multiplier at these values."""
            shift = miss - (signs * products / rooms).sum(axis=0)
            pull = design.transposed_product(weights * (dual + stiffness * shift)) / problem.total_weight
            dx = -factor.solve(pull + problem.ridge * x)
            du = stiffness * (design.product(dx) + shift)
            return _Move(dx, du, -signs * du, (products + multipliers * signs * du) / rooms - multipliers)

        guess = toward(0.0)
        length = _length(problem, state, guess, 1.0)
        after = (rooms + length * guess.rooms) * (multipliers + length * guess.multipliers)
        move = toward(
            (problem.mean(after.mean(axis=0)) / level) ** 3 * level - guess.rooms * guess.multipliers
        )
        length = _length(problem, state, move, _TO_BOUNDARY)
        x, *rest = (old + length * new for old, new in zip((x, dual, rooms, multipliers), move, strict=True))
        return BarrierState(problem.evaluate(x), *rest)


def _interval(problem: LinearProblem) -> tuple[float, Array, float]:
    """h, the signs and the bound."""
    if isinstance(problem.loss, Huber):
        return 1.0, np.array([[1.0], [-1.0]]), problem.loss.delta
    return 2.0, problem.targets.y[None], 0.0


def _length(problem: LinearProblem, state: BarrierState, move: _Move, share: float) -> float:
    """The whole step, or this share of the way to the nearest boundary on any shard."""
    shares = (move.rooms / state.rooms, move.multipliers / state.multipliers)
    if not math.isfinite(fall := float(problem.comm.largest(-min(part.min(initial=0.0) for part in shares)))):
        raise Stuck("its steps are lost in rounding")
    return float(share / max(fall, share))
