"""The five interfaces fit unlike things: a new kind of problem and sharded rows."""

import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize

from optserve import catalog
from optserve.comm import Alone, Comm
from optserve.driver import Driver
from optserve.matrices import DenseMatrix
from optserve.methods.base import Method, State
from optserve.models.linear import LinearModel
from optserve.plans import Plan, Stage
from optserve.problems.base import Certificate, Point, Problem
from optserve.problems.inputs import linear_problem
from optserve.spec import Shape, Stop
from optserve.work import Work
from tests.core.oracle import generated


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


class Threads(Comm):
    def __init__(self, rank, slots, barrier):
        self.rank, self.size, self.slots, self.barrier = rank, len(slots), slots, barrier

    def _exchange(self, values):
        self.rounds += 1
        self.slots[self.rank] = values.copy()
        self.barrier.wait()
        everyones = list(self.slots)
        self.barrier.wait()
        return everyones

    def all_reduce(self, values):
        return sum(self._exchange(values))

    def broadcast(self, values, root=0):
        return self._exchange(values)[root].copy()


def on_shards(case, plan, shards=3):
    slots, barrier = [None] * shards, threading.Barrier(shards, timeout=60)

    def rank(number):
        own = np.array_split(np.arange(len(case.y)), shards)[number]
        model, comm = LinearModel(case.loss, case.l2, case.l1), Threads(number, slots, barrier)
        rows = {"weights": case.weights[own], "offset": case.offset[own]}
        problem = linear_problem(DenseMatrix(case.X[own]), case.y[own], model, comm=comm, **rows)
        return Driver(problem, plan, Stop(tolerance=1e-9)).run()

    with ThreadPoolExecutor(shards) as pool:
        runs = [pool.submit(rank, number) for number in range(shards)]
        ended = wait(runs, return_when=FIRST_EXCEPTION).done
        if failures := [run.exception() for run in ended if run.exception()]:
            barrier.abort()
            raise failures[0]
        return [run.result() for run in runs]


class Dane(Method):
    """Each rank minimises its own objective, tilted to have the global gradient; the answers are averaged."""

    name = "dane"

    def init(self, problem, x, rng):
        return State(problem.evaluate(x))

    def step(self, problem, state, rng):
        local = problem.local()
        point = local.evaluate(state.iterate.x)
        tilt = point.gradient - state.iterate.gradient
        for _ in range(3):
            hessian = local.hessian(local.curvature(point, np.inf, "uniform", rng))
            point = local.evaluate(point.x - np.linalg.solve(hessian, point.gradient - tilt))
        return State(problem.evaluate(problem.comm.all_reduce(point.x) / problem.comm.size))


@pytest.mark.parametrize("loss", ["logistic", "squared"])
@pytest.mark.parametrize("method", ["auto", "fista", "lbfgs", "newton", "prox-newton", Dane()])
def test_sharded_rows_give_the_one_machine_optimum_on_every_rank(method, loss):
    case = generated(0, 10_000, 6, loss, weighted=True, l2=1e-3)
    chosen = catalog.configure(method, {}) if isinstance(method, str) else method
    first, *others = on_shards(
        case, catalog.plan(chosen, LinearModel(loss, case.l2).traits(Shape(10_000, 6, 60_000)))
    )
    assert (first.outcome, first.nodes) == ("optimal", 3)
    assert first.lower_bound <= case.minimum()
    assert first.objective == pytest.approx(case.objective(first.coefficients, first.intercept), rel=1e-12)
    assert all((other.coefficients == first.coefficients).all() for other in others)
