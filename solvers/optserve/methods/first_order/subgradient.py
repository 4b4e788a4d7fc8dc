"""The subgradient method."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Method, State, Stuck
from optserve.problems.base import FiniteSum, Hint, Point
from optserve.problems.kinked import KinkedPoint, KinkedProblem
from optserve.settings import setting

_AVERAGE_EVERY = 10  # Steps between looks at the averaged iterate, each of which costs a pass.


@dataclass(frozen=True)
class SubgradientState(State):
    iterate: Point  # The newest point, or the average if that was looked at and is better.
    newest: Point
    origin: Array
    metric: Array  # Squared lengths are weighted by this.
    radius: float
    squares: float  # The sum of the subgradients' squared lengths.
    steps: int
    average: Array
    dual: Array | None  # The rows' slopes, averaged likewise, if the loss has a kink.

    @property
    def hint(self) -> Hint:
        return self.dual


@dataclass(frozen=True)
class Subgradient(Method[FiniteSum, SubgradientState]):
    """The subgradient method (Shor, 1985), whose cost grows as 1 / tolerance^2.

    x+ = prox(x - t g), with t = radius / sqrt(sum of |g|^2 so far). The radius begins as a guess
    from the objective, and grows with the distance travelled. The answer is the better of
    the best iterate and an average that favours the later ones.
    """

    name = "subgradient"
    pools = ("cpu", "gpu", "cluster")
    default_tolerance = 0.05
    patience = 2000

    standardize: bool = setting(True, "boolean", "Scale each variable's step by its column's variance.")
    radius: float | None = setting(
        None, "number", "A fixed guess of the distance to the answer.", exclusiveMinimum=0, maximum=1e100
    )

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> SubgradientState:
        point = _with_subgradient(problem, x)
        metric = problem.diagonal(point) if self.standardize else np.ones(problem.size)
        radius = self.radius or _first_radius(problem, point, metric)
        return SubgradientState(point, point, x, metric, radius, 0.0, 0, x, None)

    def step(self, problem: FiniteSum, state: SubgradientState, rng: Generator) -> SubgradientState:
        last, metric, steps = state.newest, state.metric, state.steps + 1
        slope = problem.least_slope(last)
        if not (squares := state.squares + float(slope @ (slope / metric))):
            raise Stuck("the subgradient is zero")
        sizes = state.radius / math.sqrt(squares) / metric
        point = shown = _with_subgradient(problem, problem.prox(last.x - sizes * last.gradient, sizes))
        radius = self.radius or max(state.radius, _length(point.x - state.origin, metric) / 2)

        share, dual = 3 / (steps + 2), None
        average = state.average + share * (point.x - state.average)
        if isinstance(problem, KinkedProblem) and isinstance(last, KinkedPoint):
            dual = problem.slopes(last.residuals)
            dual = dual if state.dual is None else state.dual + share * (dual - state.dual)
        if steps % _AVERAGE_EVERY == 0:
            middle = problem.evaluate(problem.box.clip(average) if problem.box else average)
            shown = middle if middle.objective < point.objective else point
        return SubgradientState(shown, point, state.origin, metric, radius, squares, steps, average, dual)


def _with_subgradient(problem: FiniteSum, x: Array) -> Point:
    """For a loss with a kink, the point keeps its residuals too."""
    if not isinstance(problem, KinkedProblem):
        return problem.evaluate(x)
    point = problem.measure(x)
    gradient = problem.dual_gradient(x, problem.slopes(point.residuals))
    return KinkedPoint(x, point.objective, point.smooth, gradient, point.residuals)


def _first_radius(problem: FiniteSum, point: Point, metric: Array) -> float:
    """The distance over which the first subgradient would remove half the objective, within the bounds."""
    slope = _length(problem.least_slope(point), 1 / metric)
    size = problem.scale(point.objective)
    radius = min(size / slope / 2, max(size, math.sqrt(size))) if slope else 1.0
    return min(radius, _length(problem.box.upper - problem.box.lower, metric)) if problem.box else radius


def _length(vector: Array, metric: Array) -> float:
    return math.sqrt(vector @ (metric * vector))
