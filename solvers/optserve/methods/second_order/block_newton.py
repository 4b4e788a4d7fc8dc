"""Newton-CG for softmax, preconditioned class by class."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from optserve.arrays import Array
from optserve.iterative import conjugate_gradients
from optserve.methods import needs
from optserve.methods.base import Method, State
from optserve.methods.parts.line_search import armijo
from optserve.problems.base import Hint, Point
from optserve.problems.softmax import SoftmaxProblem
from optserve.problems.softmax.preconditioner import preconditioner
from optserve.spec import Traits

_MOST_PRODUCTS = 500


def _softmax(traits: Traits) -> str | None:
    return None if traits.loss == "softmax" else "needs the softmax loss"


@dataclass(frozen=True)
class BlockNewtonState(State):
    iterate: Point
    move: Array  # The step that led here.

    @property
    def hint(self) -> Hint:
        return self.move


@dataclass(frozen=True)
class BlockNewton(Method[SoftmaxProblem, BlockNewtonState]):
    """Newton-CG for softmax, preconditioned by a sampled block of the Hessian for each class."""

    name = "block-newton"
    needs = (_softmax, *needs.SMOOTH)

    def init(self, problem: SoftmaxProblem, x: Array, rng: Generator) -> BlockNewtonState:
        point = problem.evaluate(x)
        return BlockNewtonState(point, -point.gradient)

    def step(self, problem: SoftmaxProblem, state: BlockNewtonState, rng: Generator) -> BlockNewtonState:
        point = state.iterate
        curvature = problem.curvature(point, math.inf, "uniform", rng)
        precondition = preconditioner(problem, curvature, rng)
        enough = 0.01 * float(point.gradient @ precondition(point.gradient))
        direction = conjugate_gradients(
            lambda vector: problem.hessian_product(curvature, vector),
            -point.gradient,
            precondition,
            lambda residual: float(residual @ precondition(residual)) <= enough or problem.late(),
            _MOST_PRODUCTS,
        )
        moved, _ = armijo(problem, point, direction, float(point.gradient @ direction))
        return BlockNewtonState(moved, direction)
