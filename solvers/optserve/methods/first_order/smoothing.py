"""Nesterov's smoothing."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Method, State, Stuck
from optserve.methods.first_order.fista import Fista, FistaState
from optserve.methods.parts import kinks
from optserve.problems.base import Hint, Point
from optserve.problems.kinked import KinkedPoint, KinkedProblem
from optserve.settings import setting

_SHRINK = 3.0


@dataclass(frozen=True)
class SmoothedPoint(Point):
    true: KinkedPoint
    dual: Array


class _Smoothed(KinkedProblem):
    """The same problem with each loss replaced by its Moreau envelope, which is at most mu / 2 below it."""

    def __init__(self, problem: KinkedProblem, mu: float) -> None:
        vars(self).update(vars(problem), mu=mu)

    mu: float

    def evaluate(self, x: Array) -> SmoothedPoint:  # type: ignore[override]
        true = self.measure(x)
        dual = np.clip(true.residuals / self.mu, self.low, self.high)
        smooth = self.mean(dual * (true.residuals - self.mu / 2 * dual)) + self.penalty.smooth(
            x[: self.width]
        )
        objective = smooth + self.penalty.nonsmooth(x[: self.width])
        return SmoothedPoint(x, objective, smooth, self.dual_gradient(x, dual), true, dual)

    def diagonal(self, point: Point) -> Array:
        return np.asarray(self.units**2 / self.mu + self.ridge)


@dataclass(frozen=True)
class SmoothingState(State):
    inner: FistaState
    mu: float

    @property
    def hint(self) -> Hint:
        assert isinstance(self.inner.iterate, SmoothedPoint)
        return self.inner.iterate.dual


@dataclass(frozen=True)
class Smoothing(Method[KinkedProblem, SmoothingState]):
    """FISTA on the loss with its kinks rounded (Nesterov, 2005), whose cost grows as 1 / tolerance.

    The rounding narrows whenever the error that it causes outweighs what the steps still gain.
    Objectives are always those of the true loss.
    """

    name = "smoothing"
    needs = (kinks.two_lines,)
    pools = ("cpu", "gpu", "cluster")
    patience = 5000

    mu: float | None = setting(
        None,
        "number",
        "A fixed width of rounding, which may cost mu / 2 in the objective.",
        minimum=1e-100,
        maximum=1e100,
    )

    def init(self, problem: KinkedProblem, x: Array, rng: Generator) -> SmoothingState:
        return _stage(problem, x, self.mu or problem.scale(problem.measure(x).smooth), rng)

    def step(self, problem: KinkedProblem, state: SmoothingState, rng: Generator) -> SmoothingState:
        try:
            inner = Fista().step(_Smoothed(problem, state.mu), state.inner, rng)
        except Stuck:
            if self.mu or state.mu < 1e-16 * problem.scale(state.inner.iterate.objective):
                raise
            return _stage(problem, state.inner.iterate.x, state.mu / _SHRINK, rng)
        point = inner.iterate
        assert isinstance(point, SmoothedPoint)
        # What is left to gain is at most the gradient times the distance to go, which is guessed generously.
        distance = np.linalg.norm(problem.units * point.x) + point.objective
        left = np.linalg.norm(problem.least_slope(point) / problem.units) * distance
        if not self.mu and left < 3 * problem.slack(point.true.residuals, point.dual):
            return _stage(problem, point.x, state.mu / _SHRINK, rng)
        return SmoothingState(point.true, inner, state.mu)


def _stage(problem: KinkedProblem, x: Array, mu: float, rng: Generator) -> SmoothingState:
    inner = Fista().init(_Smoothed(problem, mu), x, rng)
    assert isinstance(inner.iterate, SmoothedPoint)
    return SmoothingState(inner.iterate.true, inner, mu)
