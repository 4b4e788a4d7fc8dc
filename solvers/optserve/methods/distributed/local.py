"""Work that a rank does on its own rows, without a round."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array, Indices, Operator
from optserve.iterative import conjugate_gradients, scaling
from optserve.methods import needs
from optserve.methods.base import Method, Stuck
from optserve.methods.parts.line_search import ROUNDING
from optserve.methods.second_order.newton import Newton, NewtonState
from optserve.methods.second_order.newton_cg import NewtonCg
from optserve.methods.second_order.prox_newton import ProxNewton
from optserve.problems.base import Curvature, FiniteSum, NewtonModel, Point, Sampling
from optserve.spec import Traits

_MOST_FACTORED = 1000  # Variables. Past this, local systems are left to conjugate gradients.
_MOST_PRODUCTS = 1000
_RESIDUAL = 1e-6  # A preconditioner must be all but exactly linear.


def _linear_model(traits: Traits) -> str | None:
    return None if traits.kind == "linear" else "needs a linear model"


NEEDS = (_linear_model, needs.convex, needs.smooth_loss)


class Anchored(FiniteSum):
    """A problem's smooth part, plus tilt.(x - centre) + stiffness (x - centre)^2 / 2."""

    has_bound = True  # It is convex.

    def __init__(self, local: FiniteSum, centre: Array, stiffness: Array, tilt: Array | float = 0.0) -> None:
        self._local, self._centre, self._stiffness, self._tilt = local, centre, stiffness, tilt
        self.work, self.rows, self.size, self.quadratic = local.work, local.rows, local.size, local.quadratic
        self.seconds_left = local.seconds_left

    def start(self) -> Array:
        return self._centre

    def evaluate(self, x: Array) -> Point:
        point, move = self._local.evaluate(x), x - self._centre
        pull = self._stiffness * move
        value = point.smooth + float((self._tilt + pull / 2) @ move)
        return replace(point, objective=value, smooth=value, gradient=point.gradient + self._tilt + pull)

    def diagonal(self, point: Point) -> Array:
        return self._local.diagonal(point) + self._stiffness

    def curvature(self, point: Point, rows: float, sampling: Sampling, rng: Generator) -> Curvature:
        return self._local.curvature(point, rows, sampling, rng)

    def hessian_product(self, curvature: Curvature, direction: Array) -> Array:
        return self._local.hessian_product(curvature, direction) + self._stiffness * direction

    def hessian(
        self, curvature: Curvature, variables: Indices | None = None, *, rough: bool = False
    ) -> Array:
        hessian = self._local.hessian(curvature, variables, rough=rough)
        hessian.flat[:: len(hessian) + 1] += (
            self._stiffness if variables is None else self._stiffness[variables]
        )
        return hessian


Solved = tuple[Array, NewtonModel | None]
"""A rank's answer; and, on a quadratic, a factor that will serve again for the same stiffness."""


def minimise(
    problem: FiniteSum,
    x: Array,
    kept: NewtonModel | None,
    rng: Generator,
    accuracy: float = 1e-4,
    steps: int = 30,
) -> Solved:
    """Take Newton steps from x until one gains less than the share `accuracy` of what all have gained."""
    method: Method[Any, Any] = Newton() if problem.size <= _MOST_FACTORED else NewtonCg()
    if problem.box or problem.thresholds.any():
        method = ProxNewton()
    state = method.init(problem, x, rng)
    exact = problem.quadratic and isinstance(state, NewtonState)
    state, first = replace(state, model=kept) if exact else state, state.iterate.objective
    with suppress(Stuck):
        for _ in range(1 if exact else steps):
            before, state = state.iterate.objective, method.step(problem, state, rng)
            after = state.iterate.objective
            if not before - after > accuracy * (first - after) + ROUNDING * abs(after) or problem.late():
                break
    return state.iterate.x, state.model if exact else None


def inverse_hessian(
    problem: Anchored, kept: NewtonModel | None, rng: Generator
) -> tuple[Operator, NewtonModel | None]:
    """At the problem's centre."""
    if kept:
        return kept.factor.solve, kept
    point = problem.evaluate(problem.start())
    curvature = problem.curvature(point, math.inf, "uniform", rng)
    if problem.size <= _MOST_FACTORED:
        model = problem.newton_model(curvature)
        return model.factor.solve, model if problem.quadratic else None
    product, scales = problem.restricted_product(curvature, None), 1 / problem.diagonal(point)

    def solve(right: Array) -> Array:
        enough = _RESIDUAL**2 * float(right @ (scales * right))

        def done(residual: Array) -> bool:
            return float(residual @ (scales * residual)) <= enough or problem.late()

        return conjugate_gradients(product, right, scaling(scales), done, _MOST_PRODUCTS)

    return solve, None


def on_own_rows(problem: FiniteSum, solve: Callable[[FiniteSum], Solved]) -> Solved:
    """Zeros if this rank has no rows of weight."""
    return solve(problem.local()) if problem.own_share else (np.zeros(problem.size), None)


def averaged(problem: FiniteSum, values: Array) -> Array:
    """The mean over ranks, by their rows' weight, in one round."""
    return problem.comm.all_reduce(problem.own_share * values)
