"""Consensus ADMM."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Method, State
from optserve.methods.distributed.local import NEEDS, Anchored, averaged, minimise, on_own_rows
from optserve.methods.stochastic.base import observed
from optserve.problems.base import FiniteSum, NewtonModel, Point
from optserve.problems.linear import LinearProblem
from optserve.problems.softmax import SoftmaxProblem
from optserve.settings import setting

_BALANCED_STEPS = 50
_POWER_STEPS = 20


@dataclass(frozen=True)
class AdmmState(State):
    iterate: Point  # z.
    own: Array  # These three are this rank's: w, u, and the factor of a quadratic.
    dual: Array
    model: NewtonModel | None
    rho: float
    moved: float = 0.0  # rho |z - the z before|.
    steps: int = 0


@dataclass(frozen=True)
class Admm(Method[LinearProblem | SoftmaxProblem, AdmmState]):
    """Consensus ADMM (Boyd, Parikh, Chu, Peleato and Eckstein, 2011).

    Each rank finds w = argmin F_i(w) + rho/2 |w - z + u|^2. Then z = prox(mean of w + u), in one
    round, and u += w - z. A second round only watches the objective. It converges on any partition,
    but no faster for larger shards, and slowly if the columns' sizes differ widely.
    """

    name = "admm"
    needs = NEEDS
    pools = ("cpu", "gpu", "cluster")
    patience = 500

    rho: float | None = setting(
        None,
        "number",
        "By default the root of l2 times the largest curvature. With l2 = 0 it begins at a tenth of that "
        "curvature, and is adjusted in the first steps to balance the two residuals.",
        exclusiveMinimum=0,
        maximum=1e100,
    )

    def init(self, problem: LinearProblem | SoftmaxProblem, x: Array, rng: Generator) -> AdmmState:
        if (rho := self.rho) is None:
            own = _largest_curvature(problem.local(), x, rng) if problem.own_share else 0.0
            largest, l2 = float(averaged(problem, np.array([own]))[0]) or 1.0, problem.penalty.mean_l2
            rho = math.sqrt(l2 * largest) if l2 else largest / 10
        return AdmmState(observed(problem, x), x, np.zeros(problem.size), None, rho)

    def step(self, problem: LinearProblem | SoftmaxProblem, state: AdmmState, rng: Generator) -> AdmmState:
        last, rho, stiffness = state.iterate.x, state.rho, np.full(problem.size, state.rho)
        own, model = on_own_rows(
            problem,
            lambda local: minimise(
                Anchored(local, last - state.dual, stiffness), state.own, state.model, rng
            ),
        )
        # The last step's primal residual rides along.
        message = averaged(problem, np.append(own + state.dual, np.sum((state.own - last) ** 2)))
        z, apart = problem.prox(message[:-1], 1 / rho), math.sqrt(message[-1])
        change = 1.0
        if not (self.rho or problem.penalty.mean_l2) and state.steps <= _BALANCED_STEPS:
            change = 2.0 if apart > 10 * state.moved else 0.5 if state.moved > 10 * apart else 1.0
        dual, moved = (state.dual + own - z) / change, rho * float(np.linalg.norm(z - last))
        model = model if change == 1 else None
        return AdmmState(observed(problem, z), own, dual, model, rho * change, moved, state.steps + 1)


def _largest_curvature(local: FiniteSum, x: Array, rng: Generator) -> float:
    """By the power method."""
    curvature = local.curvature(local.evaluate(x), math.inf, "uniform", rng)
    vector = np.sin(np.arange(1.0, local.size + 1) ** 2)
    for _ in range(_POWER_STEPS):
        vector = local.hessian_product(curvature, vector / (np.linalg.norm(vector) or 1.0))
    return float(np.linalg.norm(vector))
