"""Newton-CG for softmax, with a preconditioner that knows the classes."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array, Operator
from optserve.iterative import conjugate_steps
from optserve.methods import needs
from optserve.methods.base import Method, State
from optserve.methods.parts.paths import search_segment
from optserve.problems.base import Curvature, Hint, Point
from optserve.problems.softmax import SoftmaxProblem
from optserve.problems.softmax.ascent import ascended
from optserve.problems.softmax.preconditioners import (
    Blocks,
    Diagonal,
    StiffMargins,
    block_count,
    block_passes,
    preconditioner,
)
from optserve.settings import setting
from optserve.spec import Traits

_MOST_PRODUCTS = 150
_LOOSEST, _TIGHTEST = 0.3, 0.1  # Of a solve's residual, beside the gradient.
_DRIFT = 0.03  # Blocks are out of date once the objective has fallen by this share.


def softmax_loss(traits: Traits) -> str | None:
    return None if traits.loss == "softmax" else "needs the softmax loss"


@dataclass(frozen=True)
class BlockNewtonState(State):
    iterate: Point
    direction: Array  # Of the step that led here.
    blocks: Blocks | None = None
    built_at: float = math.inf  # The objective where the blocks were built.
    products: int = 0  # Since then.

    @property
    def hint(self) -> Hint:
        return self.direction


@dataclass(frozen=True)
class BlockNewton(Method[SoftmaxProblem, BlockNewtonState]):
    """Newton-CG for softmax, preconditioned by a sampled block of the Hessian for each class.

    Hessian products use every row, one pass each, and a step takes a few of them whatever the
    columns' correlations. Where the blocks would be too large, one serves all the classes. On wide
    data the preconditioner is a diagonal plus the terms of the few margins with the most curvature.
    """

    name = "block-newton"
    needs = (softmax_loss, *needs.SMOOTH)
    pools = ("cpu", "gpu", "cluster")

    warm_start: bool = setting(
        True, "boolean", "On wide data with uneven rows, begin with passes of dual coordinate ascent."
    )

    def init(self, problem: SoftmaxProblem, x: Array, rng: Generator) -> BlockNewtonState:
        point, l2 = problem.evaluate(x), problem.penalty.l2
        # Far from the minimum, Newton steps overshoot on the longest rows, and are cut to a small fraction.
        far = 0 < 2 * l2 * point.objective < point.gradient @ point.gradient
        by_rows = problem.comm.size == 1 and problem.design.matrix.device == "cpu"
        if self.warm_start and far and by_rows and not block_count(problem.costs):
            warmed = point if (ascent := ascended(problem, rng)) is None else problem.evaluate(ascent)
            point = warmed if warmed.objective < point.objective else point
        return BlockNewtonState(point, -point.gradient)

    def step(self, problem: SoftmaxProblem, state: BlockNewtonState, rng: Generator) -> BlockNewtonState:
        point, built_at, products = state.iterate, state.built_at, state.products
        if point.objective > 2 * problem.null_objective:
            # So poor a start may have saturated every row, which leaves no curvature to go by.
            return self.init(problem, problem.start(), rng)
        curvature = problem.curvature(point, math.inf, "uniform", rng)
        inverse: Blocks | StiffMargins | Diagonal | None = state.blocks
        if state.blocks:
            price = block_passes(problem.costs, len(state.blocks.factors))
            if products > price or built_at > (1 + _DRIFT * max(price / products, 1)) * point.objective:
                inverse = None
        if inverse is None:
            inverse, built_at, products = preconditioner(problem, curvature, rng), point.objective, 0
        direction, used = _newton_step(problem, point, curvature, inverse.solve)
        moved, _ = search_segment(problem, point, point.x + direction, float(point.gradient @ direction))
        blocks = inverse if isinstance(inverse, Blocks) else None
        return BlockNewtonState(moved, direction, blocks, built_at, products + used)


def _newton_step(
    problem: SoftmaxProblem, point: Point, curvature: Curvature, precondition: Operator
) -> tuple[Array, int]:
    """Solve more closely as the minimum nears, and count the products."""
    direction, used, first = np.zeros(problem.size), 0, 0.0
    for reached in conjugate_steps(
        partial(problem.hessian_product, curvature), -point.gradient, precondition
    ):
        direction, used = reached.solution, used + 1
        gain = abs(float(point.gradient @ direction))
        first = first or math.sqrt(gain * reached.curvature)  # The error before the first product.
        share = min(max((gain / problem.scale(point.objective)) ** 0.25, _TIGHTEST), _LOOSEST)
        if reached.error <= share**2 * first or used == _MOST_PRODUCTS or problem.late():
            break
    return direction, used
