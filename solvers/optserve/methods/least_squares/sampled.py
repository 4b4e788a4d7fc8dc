"""The normal equations of a sample of the rows, for data whose whole Gram matrix would cost many passes."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Method, State, Stuck
from optserve.methods.parts.line_search import armijo
from optserve.methods.parts.secants import Secants, remember, two_loop
from optserve.problems.base import Hint, NewtonModel, Point
from optserve.problems.linear import LinearPoint, LinearProblem

_MEMORY = 20
_SLOW = 0.1  # Four steps must leave less than this share of the decrease.


@dataclass(frozen=True)
class SampledState(State):
    iterate: Point
    model: NewtonModel
    secants: Secants = ()

    @property
    def hint(self) -> Hint:
        return self.model


@dataclass(frozen=True)
class SampledEquations(Method[LinearProblem, SampledState]):
    """It begins at the sample's own solution, and the sample's factor then preconditions L-BFGS.

    A pass leaves about columns / `rows` of what is left to gain, whatever the conditioning.
    """

    rows: int = 0

    def init(self, problem: LinearProblem, x: Array, rng: Generator) -> SampledState:
        weights = problem.targets.weights
        # The curvature is the same at every point, so none need be evaluated.
        anywhere = LinearPoint(
            x, 0.0, 0.0, x, np.ones(len(problem.design)) if weights is None else weights, 1.0, 0.0
        )
        sample = problem.curvature(anywhere, self.rows, "row-norm", rng)
        model = problem.newton_model(sample, rough=True)
        if sample.rows is not None and np.array_equal(x, problem.start()):
            misses = sample.weights * (problem.targets.y.take(sample.rows) - problem.design.constant(x))
            pull = problem.design.take(sample.rows).transposed_product(misses) / problem.total_weight
            x = x + model.factor.solve(pull)
        return SampledState(problem.evaluate(x), model)

    def step(self, problem: LinearProblem, state: SampledState, rng: Generator) -> SampledState:
        point, secants = state.iterate, state.secants
        if len(secants) > 4 and secants[-1].curvature > _SLOW * secants[-5].curvature:
            raise Stuck("its sample was a poor guide")
        direction = two_loop(secants, -point.gradient, state.model.factor.solve)
        moved, _ = armijo(problem, point, direction, float(point.gradient @ direction))
        return SampledState(moved, state.model, remember(secants, point, moved, _MEMORY))
