"""Sub-sampled Newton as `auto` runs it on tall sparse data."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.factors import TRUSTED_PIVOT
from optserve.matrices.sliced import sliced
from optserve.methods.base import Method, Stuck
from optserve.methods.parts.line_search import armijo
from optserve.methods.parts.secants import Secants, remember, two_loop
from optserve.methods.parts.sparse_samples import Prices, Sample, leverages
from optserve.methods.parts.two_level import Coarse, diagonal, two_level
from optserve.methods.second_order.newton import NewtonState
from optserve.problems.base import Curvature, Hint, NewtonModel
from optserve.problems.linear import LinearPoint, LinearProblem
from optserve.records import changed

# These two are of the last step's Newton decrement, as a share of the objective.
_FAR = 0.3  # Leverages change, and a rough Hessian will do.
_NEAR = 5e-3  # Below this a step of length 1 is right, and a Hessian may serve again.
_SLOW = 0.08  # A whole Hessian is kept only if it leaves no more than this share of the decrement.
_OLDEST = 8  # Steps.
_ROUGH_PASSES = 0.3  # The time for a rough Hessian's sample. Other samples take that of one pass.
_MEMORY = 20
_WARM_RATIO, _WARM_STEPS = 8, 8
_WARM_ROWS = 400  # For each variable. With fewer, a sample's solution is no quicker than the first steps.


@dataclass(frozen=True)
class SparseState(NewtonState):
    iterate: LinearPoint
    coarse: Coarse
    prices: Prices
    leverages: Array | None = None
    exact: tuple[Array, Array] | None = None  # The model's curvatures and triangle, if it drew no sample.
    secants: Secants = ()
    decrement: float = math.inf  # The decrease that the last step predicted.
    age: int = 0  # Of the model, in steps.

    @property
    def hint(self) -> Hint:
        return None if self.coarse.merges else self.model

    def is_beyond(self, share: float) -> bool:
        return self.decrement > share * self.iterate.objective


@dataclass(frozen=True)
class SparseNewton(Method[LinearProblem, SparseState]):
    """Rows are drawn by their leverage under the Hessian's diagonal, which finds those of rare columns.

    The same sample gives the step's length. With more than `most_coarse` columns the Hessian has two
    levels, and secant pairs make up for what it leaves out.
    """

    name = "sparse-newton"

    most_coarse: int

    def init(self, problem: LinearProblem, x: Array, rng: Generator) -> SparseState:
        return self._from(problem, x, Coarse.of(problem, self.most_coarse), rng)

    def _from(self, problem: LinearProblem, x: Array, coarse: Coarse, rng: Generator) -> SparseState:
        # A start that the user gave is likely to be better than a sample's.
        is_tall = problem.rows >= _WARM_ROWS * max(problem.size, 150)
        warmed = (
            self._warmed(problem, coarse, rng) if is_tall and np.array_equal(x, problem.start()) else None
        )
        return SparseState(warmed or problem.evaluate(x), None, coarse, Prices.of(problem, rng))

    def _warmed(self, problem: LinearProblem, coarse: Coarse, rng: Generator) -> LinearPoint | None:
        """A sample's solution, to within its sampling error, unless that is worse than the start."""
        sample = problem.sample(problem.rows / _WARM_RATIO, rng)
        sample.design = changed(sample.design, matrix=sliced(sample.design.matrix))
        state = self._from(sample, sample.start(), coarse, rng)
        with suppress(Stuck):
            for _ in range(_WARM_STEPS):
                state = self.step(sample, state, rng)
                if not state.is_beyond(2 * sample.size / sample.rows):
                    break
        point = problem.evaluate(state.iterate.x)
        return point if point.objective <= problem.null_objective else None

    def step(self, problem: LinearProblem, state: SparseState, rng: Generator) -> SparseState:
        point, direction, sample = state.iterate, _reused(state), None
        if direction is None:
            state, sample = _rebuilt(problem, state, rng)
            direction = _direction(state)
        slope, length = float(point.gradient @ direction), 1.0
        if sample and -slope / 2 > _NEAR * point.objective:
            length = sample.likely_length(problem, point, direction)
        moved, _ = armijo(problem, point, length * direction, length * slope)
        secants = remember(state.secants, point, moved, _MEMORY)
        return changed(state, iterate=moved, secants=secants, decrement=-slope / 2, age=state.age + 1)


def _direction(state: SparseState) -> Array:
    assert state.model
    solve, size = state.model.factor.solve, 1.0
    if state.secants and state.coarse.merges:
        newest = state.secants[-1]
        size = newest.curvature / float(newest.y @ solve(newest.y))
    return two_loop(state.secants, -state.iterate.gradient, lambda right: size * solve(right))


def _reused(state: SparseState) -> Array | None:
    """The direction from the last model, if that is still good."""
    if state.is_beyond(_NEAR) or state.age >= _OLDEST:
        return None
    direction = _direction(state)
    return (
        direction
        if state.coarse.merges or -state.iterate.gradient @ direction / 2 <= _SLOW * state.decrement
        else None
    )


def _rebuilt(problem: LinearProblem, state: SparseState, rng: Generator) -> tuple[SparseState, Sample | None]:
    """With a new model; and its sample, unless it has every row that has curvature."""
    point, coarse, scores, sample = state.iterate, state.coarse, state.leverages, None
    is_far, is_first = state.is_beyond(_FAR), state.model is None
    if curvature := state.prices.exact(problem, point):
        exact = point.curvatures, _exact_triangle(problem, state, curvature)
        upper = exact[1].copy()
    else:
        if not coarse.merges and (is_far or scores is None):
            scores = leverages(problem, point, diagonal(problem, point, rough=is_first))
        passes = _ROUGH_PASSES if is_far or coarse.merges else 1.0
        sample = state.prices.sample(problem, point, scores, passes, coarse.count, rng)
        curvature, exact = sample.curvature, None
        upper = coarse.triangle(problem, curvature)
    fine = diagonal(problem, point, rough=is_first) if coarse.merges else None
    factor = two_level(problem, coarse, upper, fine)
    if not factor.least_pivot > TRUSTED_PIVOT:
        raise Stuck("its Hessian was nearly singular")
    secants = state.secants if coarse.merges and not is_far else ()
    model = NewtonModel(curvature, factor)
    return changed(state, model=model, leverages=scores, exact=exact, secants=secants, age=0), sample


def _exact_triangle(problem: LinearProblem, state: SparseState, curvature: Curvature) -> Array:
    """Under a loss that is quadratic in pieces, few rows have changed since the last one."""
    if state.exact:
        (before, upper), now = state.exact, state.iterate.curvatures
        rows = np.flatnonzero(now != before).astype(np.uint32)
        if len(rows) < len(curvature.weights):
            return upper + state.coarse.triangle(problem, Curvature(rows, now[rows] - before[rows], 1.0))
    return state.coarse.triangle(problem, curvature)
