"""The interfaces fit an unlike thing: a new kind of problem, with a method of its own."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from optserve.comm import Alone
from optserve.driver import Driver
from optserve.matrices import DenseMatrix
from optserve.methods.base import Method, State
from optserve.plans import Plan, Stage
from optserve.problems.base import Certificate, Point, Problem
from optserve.spec import Stop
from optserve.work import Work


class NearestInHull(Problem):
    """The least |A'p|^2 over the simplex."""

    def __init__(self, A):
        self.matrix, self.comm, self.work = DenseMatrix(A), Alone(), Work()

    def start(self):
        return np.eye(len(self.matrix))[0]

    def evaluate(self, x):
        point = self.matrix.transposed_product(x)[:-1]
        return Point(x, point @ point, point @ point, 2 * self.matrix.product(point))

    def certify(self, point, hint, target, budget, rng):
        return Certificate(point.objective + point.gradient.min() - point.gradient @ point.x)

    def scale(self, objective):
        return objective

    def solution(self, x):
        return {"weights": x}


@dataclass(frozen=True)
class StepCount(State):
    steps: int


class FrankWolfe(Method):
    name, patience = "frank-wolfe", 1000

    def init(self, problem, x, rng):
        return StepCount(problem.evaluate(x), 0)

    def step(self, problem, state, rng):
        share = 2 / (state.steps + 2)
        x = (1 - share) * state.iterate.x
        x[state.iterate.gradient.argmin()] += share
        return StepCount(problem.evaluate(x), state.steps + 1)


def test_the_driver_runs_another_kind_of_problem():
    A = np.random.default_rng(0).standard_normal((40, 3)) + 3
    result = Driver(NearestInHull(A), Plan((Stage(FrankWolfe()),)), Stop(tolerance=1e-3)).run()
    nearest = A.T @ optimize.nnls(np.vstack([A.T, np.full(40, 1e5)]), [0, 0, 0, 1e5])[0]
    assert result.outcome == "optimal"
    assert result.lower_bound - 1e-7 <= nearest @ nearest <= result.objective
