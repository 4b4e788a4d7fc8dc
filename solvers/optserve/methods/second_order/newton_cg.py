"""Newton's method with conjugate gradients."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods import needs
from optserve.methods.base import Method, State
from optserve.methods.parts.inexact import truncated_newton
from optserve.methods.parts.line_search import strong_wolfe
from optserve.problems.base import FiniteSum, Point
from optserve.settings import setting


@dataclass(frozen=True)
class NewtonCgState(State):
    iterate: Point
    scales: Array  # The preconditioner, in which gradients are measured too.
    first_norm: float


@dataclass(frozen=True)
class NewtonCg(Method[FiniteSum, NewtonCgState]):
    """Newton's method with an inexact solve by conjugate gradients (Dembo and Steihaug, 1983).

    It needs only Hessian products, one pass each, and stores no matrix. The solve ends at a residual
    of min(0.5, sqrt(|g| / |g0|)) |g|, which makes convergence superlinear, or at the first
    direction whose curvature is not positive.
    """

    name = "newton-cg"
    needs = needs.SMOOTH

    standardize: bool = setting(True, "boolean", "Precondition with the columns' variances.")

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> NewtonCgState:
        point = problem.evaluate(x)
        scales = 1 / problem.diagonal(point) if self.standardize else np.ones(problem.size)
        return NewtonCgState(point, scales, _norm(point, scales))

    def step(self, problem: FiniteSum, state: NewtonCgState, rng: Generator) -> NewtonCgState:
        point, scales = state.iterate, state.scales
        share = min(0.5, math.sqrt(_norm(point, scales) / (state.first_norm or 1.0)))
        curvature = problem.curvature(point, math.inf, "uniform", rng)
        direction = truncated_newton(problem, curvature, point.gradient, scales, share)
        return NewtonCgState(strong_wolfe(problem, point, direction, 1.0), scales, state.first_norm)


def _norm(point: Point, scales: Array) -> float:
    return math.sqrt(point.gradient @ (scales * point.gradient))
