"""BFGS."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.linalg import blas

from optserve.arrays import Array
from optserve.methods import needs
from optserve.methods.base import Method, State
from optserve.methods.parts.line_search import strong_wolfe
from optserve.methods.parts.scales import diagonal_scales
from optserve.methods.parts.secants import Secant, initial_size, remember
from optserve.problems.base import FiniteSum, Point
from optserve.settings import setting


@dataclass(frozen=True)
class BfgsState(State):
    iterate: Point
    inverse: Array | None  # Of the Hessian, in its upper triangle; None until a step has shown curvature.
    scales: Array  # It starts as a multiple of this diagonal.


@dataclass(frozen=True)
class Bfgs(Method[FiniteSum, BfgsState]):
    """BFGS with a dense inverse Hessian and a strong Wolfe line search (Nocedal and Wright, 2006).

    After a step s that changed the gradient by y, H becomes (I - s y'/s.y) H (I - y s'/s.y) + s s'/s.y,
    so that H y = s. A step usually costs one pass, and time in the square of the variables.
    """

    name = "bfgs"
    needs = (*needs.SMOOTH, needs.narrow)
    pools = ("cpu", "gpu", "cluster")
    patience = 30

    standardize: bool = setting(True, "boolean", "Start from the columns' variances instead of the identity.")

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> BfgsState:
        point = problem.evaluate(x)
        return BfgsState(point, None, diagonal_scales(problem, point, self.standardize))

    def step(self, problem: FiniteSum, state: BfgsState, rng: Generator) -> BfgsState:
        point, inverse, scales = state.iterate, state.inverse, state.scales
        direction = None if inverse is None else blas.dsymv(-1.0, inverse, point.gradient)
        # Rounding can cost a very ill-conditioned estimate its definiteness.
        if direction is None or not direction @ point.gradient < 0:
            inverse, direction = None, -initial_size((), point, scales) * scales * point.gradient
        moved = strong_wolfe(problem, point, direction, 1.0)
        if newest := remember((), point, moved, 1):
            before = np.diag(initial_size(newest, point, scales) * scales).T if inverse is None else inverse
            inverse = _updated(before, *newest)
        return BfgsState(moved, inverse, scales)


def _updated(inverse: Array, pair: Secant) -> Array:
    image = blas.dsymv(1.0, inverse, pair.y)
    other = (1 + pair.y @ image / pair.curvature) / 2 * pair.s - image
    return blas.dsyr2(1 / pair.curvature, pair.s, other, a=inverse)
