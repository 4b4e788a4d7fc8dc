"""Proximal Newton on a working set."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np
from numpy.random import Generator

from optserve import costs
from optserve.arrays import Array
from optserve.factors import cholesky, factorise
from optserve.methods import needs
from optserve.methods.base import Stuck
from optserve.methods.parts.lasso import (
    Quadratic,
    minimise_by_products,
    minimise_on_columns,
    minimise_on_hessian,
)
from optserve.methods.parts.pools import Pool
from optserve.methods.parts.working_sets import (
    Built,
    Course,
    Scope,
    Solved,
    WorkingSetMethod,
    WorkingSetState,
)
from optserve.problems.base import FiniteSum, NewtonModel, Point
from optserve.problems.linear import LinearPoint, LinearProblem
from optserve.records import changed
from optserve.settings import setting

_LARGEST_HESSIAN = 6000
_ROWS_PER_VARIABLE = 50
_EXACT_PASSES = 8
_LARGEST_KEPT = 1000  # A kept Hessian is copied for each model, and goes into checkpoints.
_WARM_RATIO = 8  # Of the rows in one level of the warm start to those in the next.
_WARM_STEPS = 8
_WARM_ERROR = 10  # A level ends at a decrease of this many times its sampling error.
_TALL = 30  # Rows a variable.
_WIDE = 3  # Variables a row. With fewer, a pool of dense columns is much of the data, and no quicker.
_SHORT_ROW = 50
_SMALL = 200  # A factorisation of so many variables takes no time to speak of.


@dataclass(frozen=True)
class ProxNewton(WorkingSetMethod):
    """Proximal Newton (Lee, Sun and Saunders, 2014), for l1 penalties and bounds.

    A step minimises the quadratic model plus the l1 term on a working set, then searches along the
    line. The model is solved exactly, on its Hessian, which on tall data comes from a row sample
    that grows if steps are slow, and is kept while they are quick. Where that would cost more,
    coordinate descent runs on the columns, or on a GPU accelerated proximal gradient on the model.
    On wide data a step minimises many models, on a growing copy of the columns that matter.
    """

    name = "prox-newton"
    needs = (needs.convex, needs.smooth_loss)
    pools = ("cpu", "gpu", "cluster")

    warm_start: bool = setting(False, "boolean", "Begin from a rough solution on a sample of the rows.")

    def takes_all(self, problem: FiniteSum) -> bool:
        return problem.size <= problem.rows and _exact_pays(problem, problem.size)

    def copies(self, problem: FiniteSum) -> bool:
        # A step on short rows spends most of its time on each row's loss, whichever columns it reads.
        return not _has_short_rows(problem) and super().copies(problem)

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> WorkingSetState:
        # A start that the user or an earlier method gave is likely to be better than a sample's.
        if self.warm_start and _is_sampled(problem) and np.array_equal(x, problem.start()):
            return self._warmed(problem, x, rng)
        return super().init(problem, x, rng)

    def _warmed(self, problem: LinearProblem, x: Array, rng: Generator) -> WorkingSetState:
        """From the minimum on a sample, found until less is left than the sampling error."""
        sample = problem.sample(problem.rows / _WARM_RATIO, rng)
        state = self.init(sample, x, rng)
        expected = state.iterate.objective
        with suppress(Stuck):
            for _ in range(1 if self.takes_all(sample) else _WARM_STEPS):
                state = super().step(sample, state, rng)
                error = state.iterate.objective * (1 + np.count_nonzero(state.iterate.x)) / sample.rows
                if state.course.decrease < _WARM_ERROR * error or problem.late():
                    break
        point = problem.evaluate(state.iterate.x)
        if point.objective <= min(1.5 * expected, problem.null_objective):
            return WorkingSetState(point, Course(_WARM_ERROR * point.objective * problem.size / sample.rows))
        return super().init(problem, x, rng)  # A sample can be overfitted, for one if it is separable.

    def step(self, problem: FiniteSum, state: WorkingSetState, rng: Generator) -> WorkingSetState:
        course, point = state.course, state.iterate
        if not (course.is_pooled and _is_pooled(problem) and isinstance(point, LinearPoint)):
            return super().step(problem, state, rng)
        pool = Pool(problem, point, course.sweeps)
        again = pool.advance()
        course = changed(course, decrease=abs(pool.decrease), sweeps=pool.minimiser.pace, is_pooled=again)
        return WorkingSetState(pool.point, course)

    def minimise(
        self, scope: Scope, point: Point, model: Quadratic, accuracy: float, course: Course, rng: Generator
    ) -> Solved:
        if course.built:
            return _on_hessian(scope, model, course.built, accuracy, course)
        problem, size = scope.problem, len(model.variables)
        rows = course.effort * max(
            _ROWS_PER_VARIABLE * size, problem.affordable_rows(0.7 / scope.share, size)
        )
        rows = problem.rows if rows > problem.rows / 2 or _exact_pays(problem, size) else rows
        # Copying the columns of short rows takes as long as their Hessian, which later models can use too.
        is_kept = size <= _LARGEST_KEPT and _has_short_rows(problem)
        if isinstance(problem, LinearProblem) and problem.comm.size == 1 and not is_kept:
            sweeps = _sweeps_for_a_hessian(problem, rows, size)
            # One Hessian seldom gives many digits, as the working set changes meanwhile.
            if sweeps > course.sweeps * min(0.5 - math.log10(accuracy), 4):
                curvature = problem.curvature(point, math.inf, "uniform", rng)
                iterate = minimise_on_columns if problem.device == "cpu" else minimise_by_products
                goal, pace = iterate(model, problem, curvature, accuracy, sweeps)
                return goal, changed(course, sweeps=pace), None
        if size > _LARGEST_HESSIAN:
            raise Stuck(
                f"more than {_LARGEST_HESSIAN:,} coefficients are in play, too many for a dense Hessian"
            )
        curvature = problem.curvature(point, rows, "row-norm", rng)
        if course.is_rough and _rough_pays(problem, rows, size):
            built = Built(
                model.variables, curvature, problem.hessian(curvature, model.variables, rough=True), True
            )
            solved = _on_hessian(scope, model, built, accuracy, course)
            if solved[2] and solved[2].tolerates_rough:
                return solved
            course = changed(course, is_rough=False)
        built = Built(model.variables, curvature, problem.hessian(curvature, model.variables), False)
        return _on_hessian(scope, model, built, accuracy, course)


def _on_hessian(scope: Scope, model: Quadratic, built: Built, accuracy: float, course: Course) -> Solved:
    problem, size, curvature = scope.problem, len(model.variables), built.curvature
    is_kept = size <= _LARGEST_KEPT and not (scope.is_copy or course.stiffness)
    hessian = built.hessian.copy() if is_kept else built.hessian
    goal = minimise_on_hessian(model, hessian, accuracy / 10, problem.late)
    # In time, the columns get another try.
    course = changed(course, sweeps=max(0.7 * course.sweeps, 4.0), built=built if is_kept else None)
    is_cheap = not scope.is_copy and (size <= _SMALL or curvature.rows is not None)
    if not (is_cheap or built.is_rough or scope.unproven):
        return goal, course, None
    free = model.free(goal)
    variables, block = model.variables[free], hessian[free].compress(free, axis=1)
    factor = (
        cholesky(block)
        if built.is_rough
        else factorise(block, problem.restricted_product(curvature, variables))
    )
    return goal, course, NewtonModel(curvature, factor, variables)


def _is_on_host(problem: FiniteSum) -> TypeGuard[LinearProblem]:
    return isinstance(problem, LinearProblem) and problem.comm.size == 1 and problem.device == "cpu"


def _is_tall(problem: FiniteSum) -> bool:
    return problem.rows >= _TALL * problem.size


def _has_short_rows(problem: FiniteSum) -> bool:
    return _is_on_host(problem) and _is_tall(problem) and problem.row_length < _SHORT_ROW


def _is_pooled(problem: FiniteSum) -> TypeGuard[LinearProblem]:
    """On tall data a few columns are read no quicker than all, and a row sample gives a good Hessian."""
    if not (_is_on_host(problem) and problem.size > _SMALL and problem.penalty.least_l1 > 0) or problem.box:
        return False
    return not _is_tall(problem) if problem.design.matrix.is_sparse else problem.size >= _WIDE * problem.rows


def _is_sampled(problem: FiniteSum) -> TypeGuard[LinearProblem]:
    """Whether a sample is tall too, and its steps take much less time than those on all the rows."""
    if not _is_on_host(problem) or problem.rows < _WARM_RATIO * _TALL * problem.size:
        return False
    is_long = costs.one_pass(problem.rows, problem.row_length, problem.width) > 5e5
    return is_long and not _exact_pays(problem, problem.size)


def _rough_pays(problem: FiniteSum, rows: float, size: int) -> bool:
    """It saves most of the time, but an exact Hessian of a quadratic saves a pass."""
    is_dense = _is_on_host(problem) and problem.row_length >= problem.width
    return is_dense and rows * size**2 > 1e7 and size >= (40 if problem.quadratic else 16)


def _exact_pays(problem: FiniteSum, size: int) -> bool:
    """A quadratic is solved by one Hessian of all the rows, in place of several steps on samples."""
    return problem.quadratic and problem.affordable_rows(_EXACT_PASSES, size) >= problem.rows


def _sweeps_for_a_hessian(problem: LinearProblem, rows: float, size: int) -> float:
    """How many sweeps, or on a GPU products, take as long as building and factoring the Hessian."""
    if size > _LARGEST_HESSIAN:
        return math.inf
    if size <= _SMALL:
        return 0.0
    length = problem.design.matrix.row_length
    if problem.device != "cpu":  # The Hessian is factored on the host.
        product = costs.one_pass(problem.rows, length, problem.width, problem.device)
        return rows / problem.affordable_rows(1, size) + 2 * costs.factor(size) / product - 20
    dense, kept = length >= problem.width, length * size / problem.size
    hessian = rows * costs.gram_row(size, length if dense else kept, problem.width) + 2 * costs.factor(size)
    sweep = problem.rows * ((0.4 if dense else 2.5) * kept + 3) + 30 * size
    return hessian / sweep - (10 if dense else 4)  # Less what copying the columns takes.
