"""The classical perceptron."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Method, Stuck
from optserve.methods.geometry.base import Surveyed
from optserve.problems.simplex.problem import SimplexProblem


@dataclass(frozen=True)
class PerceptronState(Surveyed):
    updates: int


@dataclass(frozen=True)
class Perceptron(Method[SimplexProblem, PerceptronState]):
    """The perceptron (Novikoff, 1962). It separates the classes, but does not widen the margin.

    While some row is on the wrong side, add the worst one to x; with an intercept, the worst of each
    class. One pass a step. After t steps the mean of the rows added is no longer than the longest over
    sqrt(t), so in 1 / tolerance^2 steps it either separates or proves that no margin is above the tolerance.
    """

    name = "perceptron"
    pools = ("cpu", "gpu", "cluster")
    kinds = ("max_margin",)
    default_tolerance = 0.05
    patience = 10_000

    def init(self, problem: SimplexProblem, x: Array, rng: Generator) -> PerceptronState:
        return PerceptronState(problem.evaluate(x), 1)

    def step(self, problem: SimplexProblem, state: PerceptronState, rng: Generator) -> PerceptronState:
        point, share = state.iterate, 1 / (state.updates + 1)
        if point.lower_bound > 0:
            raise Stuck("it has separated the classes (to widen the margin, use auto or frank-wolfe)")
        worst = point.survey.vertex
        mean = problem.moved(point.dual.times(1 - share), worst, np.full(len(worst), share / len(worst)))
        return PerceptronState(problem.graded(mean), state.updates + 1)
