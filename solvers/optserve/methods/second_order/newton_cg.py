"""Newton's method with conjugate gradients."""

import math
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.iterative import conjugate_steps, scaling
from optserve.methods import needs
from optserve.methods.base import Method, State
from optserve.methods.parts.inexact import truncated_newton
from optserve.methods.parts.line_search import armijo, strong_wolfe
from optserve.methods.parts.scales import diagonal_scales
from optserve.problems.base import Curvature, FiniteSum, Point
from optserve.settings import setting


@dataclass(frozen=True)
class NewtonCgState(State):
    iterate: Point
    scales: Array  # The preconditioner, in which gradients are measured too.
    first_norm: float
    carried: Array | None = None  # On a quadratic: where conjugate gradients left off.
    products: int = 0


@dataclass(frozen=True)
class NewtonCg(Method[FiniteSum, NewtonCgState]):
    """Newton's method with an inexact solve by conjugate gradients (Dembo and Steihaug, 1983).

    It needs only Hessian products, one pass each, and stores no matrix. The solve ends at a residual
    of min(0.5, sqrt(|g| / |g0|)) |g|, which makes convergence superlinear, or at the first
    direction whose curvature is not positive. On a quadratic, where every step has the same system, we
    go on with one run of conjugate gradients, and a step is a stretch of it.
    """

    name = "newton-cg"
    needs = needs.SMOOTH
    pools = ("cpu", "gpu", "cluster")

    standardize: bool = setting(True, "boolean", "Precondition with the columns' variances.")

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> NewtonCgState:
        point = problem.evaluate(x)
        scales = diagonal_scales(problem, point, self.standardize)
        return NewtonCgState(point, scales, _norm(point, scales))

    def step(self, problem: FiniteSum, state: NewtonCgState, rng: Generator) -> NewtonCgState:
        point, scales = state.iterate, state.scales
        curvature = problem.curvature(point, math.inf, "uniform", rng)
        if problem.quadratic:
            return _continued(problem, curvature, state)
        share = min(0.5, math.sqrt(_norm(point, scales) / (state.first_norm or 1.0)))
        direction = truncated_newton(problem, curvature, point.gradient, scales, share)
        return NewtonCgState(strong_wolfe(problem, point, direction, 1.0), scales, state.first_norm)


def _continued(problem: FiniteSum, curvature: Curvature, state: NewtonCgState) -> NewtonCgState:
    point, product = state.iterate, problem.restricted_product(curvature, None)
    # This balances the pass that ends each stretch against the products wasted in the last one.
    count = max(4, math.isqrt(2 * state.products))
    direction, carried = np.zeros(problem.size), None
    goal = 1e-20 * _norm(point, state.scales) ** 2
    for reached in islice(
        conjugate_steps(product, -point.gradient, scaling(state.scales), state.carried), count
    ):
        direction, carried = reached.solution, reached.carried
        if reached.error <= goal or problem.late():
            carried = None
            break
    moved, length = armijo(problem, point, direction, float(point.gradient @ direction))
    return replace(
        state, iterate=moved, carried=carried if length == 1 else None, products=state.products + count
    )


def _norm(point: Point, scales: Array) -> float:
    return math.sqrt(point.gradient @ (scales * point.gradient))
