"""L-BFGS for softmax, preconditioned class by class."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array, Operator
from optserve.iterative import scaling
from optserve.methods import needs
from optserve.methods.base import Method, State, Stuck
from optserve.methods.parts.line_search import armijo
from optserve.methods.parts.secants import Secants, initial_size, remember, two_loop
from optserve.methods.second_order.block_newton import softmax_loss
from optserve.problems.base import Hint, Point
from optserve.problems.softmax import SoftmaxProblem
from optserve.problems.softmax.preconditioners import Blocks, block_count
from optserve.settings import setting

_ROWS_PER_FEATURE = 8
_SAMPLE_PASSES = 0.7  # The blocks' samples are at least as large as this much time allows.
_CHEAP, _DEAR = 2, 8  # Prices in passes: of a block that is built unasked, and of a set of them.
_DRIFT = 0.05  # Blocks are out of date once the objective has fallen by this share.
_WARM_RATIO = 6  # Of the rows in one level of the warm start to those in the next.
_WARM_STEPS = 15
_WARM_ERROR = 0.1  # A level ends at a decrement of this share of its sampling error.


@dataclass(frozen=True)
class BlockLbfgsState(State):
    iterate: Point
    secants: Secants = ()
    blocks: Blocks | None = None
    built_at: float = math.inf  # The objective where the blocks were built.
    gains: tuple[float, ...] = ()  # The decrease that each step since then predicted.

    @property
    def hint(self) -> Hint:
        return self.secants[-1].s if self.secants else None


@dataclass(frozen=True)
class BlockLbfgs(Method[SoftmaxProblem, BlockLbfgsState]):
    """L-BFGS for softmax, starting each direction from a sampled block of the Hessian for each class.

    The blocks undo the columns' correlations, and the secant pairs learn how the classes compete, so a
    step costs one pass and a solve takes few. A diagonal or one block serves all the classes at first, and
    blocks are built only when the steps that they would save repay it.
    """

    name = "block-lbfgs"
    needs = (softmax_loss, *needs.SMOOTH)
    pools = ("cpu", "gpu", "cluster")
    patience = 10

    memory: int = setting(20, "integer", "How many past steps shape the direction.", minimum=1, maximum=1000)
    warm_start: bool = setting(True, "boolean", "Begin from a rough solution on a sample of the rows.")

    def init(self, problem: SoftmaxProblem, x: Array, rng: Generator) -> BlockLbfgsState:
        if self.warm_start and np.array_equal(x, problem.start()) and (rough := self._rough(problem, x, rng)):
            point = problem.evaluate(rough.iterate.x)
            if point.objective < problem.null_objective:  # A sample can be overfitted.
                return BlockLbfgsState(point)
        return BlockLbfgsState(problem.evaluate(x))

    def _rough(self, problem: SoftmaxProblem, x: Array, rng: Generator) -> BlockLbfgsState | None:
        """Solve on a sample, if there are rows to spare, until less is left than its sampling error."""
        rows = problem.rows / _WARM_RATIO
        if rows < max(3 * problem.size, 3000) or problem.comm.size > 1:
            return None
        sample = problem.sample(rows, rng)
        state = self.init(sample, x, rng)
        with suppress(Stuck):
            for _ in range(_WARM_STEPS):
                state = self._descended(sample, state, rng)
                error = _WARM_ERROR * problem.size / rows * state.iterate.objective
                if state.gains[-1] < error or problem.late():
                    break
        return state

    def step(self, problem: SoftmaxProblem, state: BlockLbfgsState, rng: Generator) -> BlockLbfgsState:
        if state.iterate.objective > 2 * problem.null_objective:
            # So poor a start may have saturated every row, which leaves no curvature to go by.
            return self.init(problem, problem.start(), rng)
        return self._descended(problem, state, rng)

    def _descended(self, problem: SoftmaxProblem, state: BlockLbfgsState, rng: Generator) -> BlockLbfgsState:
        point, secants = state.iterate, state.secants
        if count := _due(problem, state):
            rows = _sample_rows(problem, count)
            pool = problem.curvature(point, rows * max(count / 2, 1), "row-norm", rng)
            blocks = Blocks.of(problem, pool, count, 1.3 * rows, rng)
            state = BlockLbfgsState(point, secants, blocks, point.objective)
        solve: Operator
        if state.blocks:
            # A class's block leaves out the others' pull, which adds this much where all are equally likely.
            solve, size = state.blocks.solve, 1 - 1 / problem.classes
        else:
            scales = 1 / problem.diagonal(point)
            solve, size = scaling(scales), initial_size(secants, point, scales)
        direction = two_loop(secants, -point.gradient, lambda vector: size * solve(vector))
        slope = float(point.gradient @ direction)
        moved, _ = armijo(problem, point, direction, slope)
        secants = remember(secants, point, moved, self.memory)
        return replace(state, iterate=moved, secants=secants, gains=(*state.gains, -slope / 2))


def _sample_rows(problem: SoftmaxProblem, count: int) -> float:
    affordable = _SAMPLE_PASSES * problem.costs.one_pass / count / problem.costs.block_row()
    return max(_ROWS_PER_FEATURE * problem.height, min(affordable, 200 * problem.height))


def _due(problem: SoftmaxProblem, state: BlockLbfgsState) -> int:
    """How many blocks to build now: none unless the steps that seem to be left would repay them."""
    gains, objective, most = state.gains, state.iterate.objective, block_count(problem.costs)
    # At first the classes have the same curvature, or there is no telling whether they need their own.
    is_first = state.blocks is None and (
        objective > 0.99 * problem.null_objective or _price(problem, most) > _DEAR
    )
    count = min(most, 1) if is_first else most
    price = _price(problem, count)
    if state.blocks is None and price <= (_CHEAP if is_first else _DEAR):
        return count
    is_shared = state.blocks is None or len(state.blocks.factors) < most
    if len(gains) < 3 or not (
        is_shared or state.built_at > (1 + _DRIFT * max(price / len(gains), 1)) * objective
    ):
        return 0
    rate = min(gains[-1] / gains[-3], 1.0) ** 0.5
    return count if gains[-1] * rate ** (2 + 2 * price) > 0.1 * problem.stop.tolerance * objective else 0


def _price(problem: SoftmaxProblem, count: int) -> float:
    """Of so many blocks, in passes."""
    return count * problem.costs.block(_sample_rows(problem, count)) if count else 0.0
