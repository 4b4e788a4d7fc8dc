"""Orthant-wise limited-memory quasi-Newton."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.iterative import scaling
from optserve.methods import needs
from optserve.methods.base import Method
from optserve.methods.parts.paths import backtrack
from optserve.methods.parts.secants import initial_size, remember, two_loop
from optserve.methods.second_order.lbfgs import LbfgsState
from optserve.problems.base import FiniteSum
from optserve.settings import setting


@dataclass(frozen=True)
class Owlqn(Method[FiniteSum, LbfgsState]):
    """Orthant-wise L-BFGS, for l1 penalties (Andrew and Gao, 2007).

    The direction is L-BFGS's for the least subgradient, with pairs from the smooth gradient alone. A
    penalised variable may move only against that subgradient, and stops at zero instead of changing
    sign. A step usually costs one pass.
    """

    name = "owlqn"
    needs = (needs.smooth_loss, needs.no_bounds)
    pools = ("cpu", "gpu", "cluster")
    patience = 30

    memory: int = setting(10, "integer", "How many past steps shape the direction.", minimum=1, maximum=1000)
    standardize: bool = setting(True, "boolean", "Start from the columns' variances instead of the identity.")

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> LbfgsState:
        point = problem.evaluate(x)
        return LbfgsState(
            point, (), 1 / problem.diagonal(point) if self.standardize else np.ones(problem.size)
        )

    def step(self, problem: FiniteSum, state: LbfgsState, rng: Generator) -> LbfgsState:
        point, scales, penalised = state.iterate, state.scales, problem.thresholds > 0
        slope = problem.least_slope(point)
        size = initial_size(state.secants, replace(point, gradient=slope), scales)
        direction = two_loop(state.secants, -slope, scaling(size * scales))
        direction[penalised & (direction * slope >= 0)] = 0.0

        def path(length: float) -> tuple[Array, float]:
            x = point.x + length * direction
            x[penalised & (x * point.x < 0)] = 0.0
            return x, float(slope @ (x - point.x))

        moved, _ = backtrack(problem, point, path)[0]
        return LbfgsState(moved, remember(state.secants, point, moved, self.memory), scales)
