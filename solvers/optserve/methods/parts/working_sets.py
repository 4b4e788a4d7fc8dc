"""What coordinate descent and proximal Newton share: working sets, and damped steps on quadratic models."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.methods.base import Method, State, Stuck
from optserve.methods.parts.lasso import Quadratic
from optserve.methods.parts.paths import search_segment
from optserve.methods.parts.stiffening import next_share, relaxed, stiffened
from optserve.problems.base import Curvature, FiniteSum, Hint, NewtonModel, Point
from optserve.problems.linear import LinearPoint, LinearProblem
from optserve.problems.restriction import restricted, widened
from optserve.records import Record, changed

_FIRST_SET = 64
_FIRST_COPY = 400
_MOST_COPIED = 1 / 3  # Of the columns.
_MOST_COPIED_DENSE = 1 / 8  # Sweeps copy them once more, and both copies should be small beside the data.
_MOST_MODELS = 20  # On one copy.
_LONG = 25  # Passes on a copy, beside which a look at the other columns costs little.
_DRIFT = 0.003  # A Hessian is out of date once the objective has fallen by this share,
_QUICK = 0.03  # or a model on it has predicted this share of the last one's decrease.
_ROUGH = 0.1  # The share of the residual that is left where more accuracy would be wasted.


@dataclass(frozen=True)
class Built(Record):
    """A Hessian on some variables, which later models use while it serves."""

    variables: Indices
    curvature: Curvature
    hessian: Array
    is_rough: bool
    fall: float = 0.0  # The decreases that its models have predicted.

    def serves(self, problem: FiniteSum, point: Point) -> bool:
        if not problem.quadratic and self.fall > _DRIFT * problem.scale(point.objective):
            return False
        outside = problem.least_slope(point)
        outside[self.variables] = 0.0
        return not outside.any()


@dataclass(frozen=True)
class Course(Record):
    """What earlier models have taught."""

    decrease: float = math.inf  # What the last one predicted.
    effort: float = 1.0  # Doubles after each slow step.
    stiffness: float = 0.0  # The share of curvature that rows are lent; see `stiffening`.
    damping: float = 0.0  # On the diagonal, for when that is not enough.
    sweeps: float = 4.0  # What a digit has cost coordinate descent.
    curvatures: Array | None = None  # The rows', in the last model, while it is stiffened.
    built: Built | None = None
    is_rough: bool = True  # Single precision has been good enough for the Hessians.
    is_pooled: bool = True  # So has `pools`.

    def after(self, length: float, decrease: float, complete: bool) -> "Course":
        """Following a step of this length, on a working set that may have been `complete`."""
        slow, damping = decrease > 0.3 * self.decrease, self.damping / 10
        stiffness = next_share(self.stiffness, length, is_slow=slow)
        if length < 0.02 and self.stiffness >= 0.1:
            damping = max(4 * self.damping, 1e-4)
        effort = min(self.effort * (2 if length < 1 or (slow and complete) else 1), 1e9)
        built = self.built
        if built and length == 1 and not (built.fall and decrease > _QUICK * self.decrease):
            built = changed(built, fall=built.fall + decrease)
        else:
            built = None
        curvatures = self.curvatures if stiffness else None
        return changed(
            self,
            decrease=decrease,
            effort=effort,
            stiffness=stiffness,
            damping=damping,
            curvatures=curvatures,
            built=built,
        )


@dataclass(frozen=True)
class WorkingSetState(State):
    iterate: Point
    course: Course
    model: NewtonModel | None = None

    @property
    def hint(self) -> Hint:
        return self.model


@dataclass(frozen=True)
class Scope:
    """Where a step works: on the whole problem, or on a copy of some of its columns."""

    problem: FiniteSum
    usual: Array  # Its estimate of the Hessian's diagonal.
    share: float  # Of the whole problem's entries.
    unproven: bool  # Next to nothing is left to gain, but the gradient has not shown that.
    is_copy: bool = False


Solved = tuple[Array, Course, NewtonModel | None]


class WorkingSetMethod(Method[FiniteSum, WorkingSetState]):
    """A step lowers the objective in the free variables and the worst violators of optimality.

    If those are few, it copies their columns and minimises several models on the copy.
    """

    @abstractmethod
    def minimise(
        self, scope: Scope, point: Point, model: Quadratic, accuracy: float, course: Course, rng: Generator
    ) -> Solved:
        """The model's minimiser, but for the share `accuracy` of its residual."""

    def takes_all(self, problem: FiniteSum) -> bool:
        """Whether one model on every variable is quicker than a working set that has to grow."""
        return False

    def copies(self, problem: FiniteSum) -> bool:
        """Whether steps on a few columns would be quicker on a copy of them."""
        return _MOST_COPIED * problem.size > _FIRST_SET and not self.takes_all(problem)

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> WorkingSetState:
        return WorkingSetState(problem.evaluate(x), Course())

    def step(self, problem: FiniteSum, state: WorkingSetState, rng: Generator) -> WorkingSetState:
        point = state.iterate
        unproven = state.course.decrease <= 1e-3 * problem.stop.tolerance * problem.scale(point.objective)
        whole = Scope(problem, problem.diagonal(point), 1.0, unproven)
        if self.copies(problem) and isinstance(problem, LinearProblem):
            kept = (point.x != 0) | problem.free(point.x)
            room = max(_FIRST_COPY, 3 * int(np.count_nonzero(kept)))
            pool, complete = _choose(whole, point, kept, room, nearly=0.3)
            most = _MOST_COPIED_DENSE if problem.row_length >= problem.width else _MOST_COPIED
            if problem.design.intercept < len(pool) <= most * problem.size:
                part, share = restricted(problem, pool)
                scope = Scope(part, whole.usual[pool], share, unproven, is_copy=True)
                inner = replace(point, x=point.x[pool], gradient=point.gradient[pool])
                state = self._descend(scope, WorkingSetState(inner, state.course), complete, rng)
                model = state.model and replace(state.model, variables=pool[state.model.variables])
                return WorkingSetState(widened(problem, part, pool, state.iterate), state.course, model)
        return self._advance(whole, state, _shortfall(whole, point)[1], rng)

    def _descend(
        self, scope: Scope, state: WorkingSetState, complete: bool, rng: Generator
    ) -> WorkingSetState:
        """Several steps on a copy. While violators wait outside it, its optimum is not worth knowing well."""
        problem, (residual, needed) = scope.problem, _shortfall(scope, state.iterate)
        rough, began = _ROUGH * residual, problem.work.counts["passes"]
        goal = 0.0 if complete else rough
        for count in range(_MOST_MODELS):
            try:
                state = self._advance(scope, state, max(needed, goal / (residual or 1.0)), rng)
            except Stuck:
                if count == 0:
                    raise
                break
            residual, needed = _shortfall(scope, state.iterate)
            if problem.comm.size == 1 and problem.work.counts["passes"] > began + _LONG:
                goal = rough
            rounding = state.course.decrease <= 1e-20 * problem.scale(state.iterate.objective)
            if residual <= goal or needed >= 0.3 or rounding or problem.late():
                break
        return state

    def _advance(
        self, scope: Scope, state: WorkingSetState, accuracy: float, rng: Generator
    ) -> WorkingSetState:
        """Minimise one model, no more closely than `accuracy`, and search toward its minimiser."""
        problem, point, course = scope.problem, state.iterate, state.course
        built = course.built
        if built and (scope.is_copy or course.stiffness or not built.serves(problem, point)):
            built, course = None, changed(course, built=None)
        if built or self.takes_all(problem):
            chosen, complete = built.variables if built else np.arange(problem.size, dtype=np.uint32), True
        else:
            kept = problem.free(point.x)
            room, nearly = max(_FIRST_SET, int(np.count_nonzero(kept))), 0.2 if problem.quadratic else 0.1
            if isinstance(problem, LinearProblem) and problem.row_length < problem.width:
                # Sparse columns add little to a Hessian's cost, and few come in only to leave again.
                room, nearly = max(_FIRST_COPY, 2 * room), 2 * nearly
            chosen, complete = _choose(scope, point, kept, room, nearly)
        if not (problem.quadratic and complete):
            # Nor more closely than the model can be trusted, which the last step's size suggests.
            accuracy = max(
                accuracy, math.sqrt(course.decrease / problem.scale(point.objective)) if complete else 1
            )
        model = Quadratic.at(problem, point, chosen, scope.usual, course.damping)
        problem.work.count("prox_calls")
        accuracy = min(max(accuracy, 1e-9), _ROUGH)
        if course.stiffness and isinstance(problem, LinearProblem) and isinstance(point, LinearPoint):
            stiff = stiffened(problem, point, course.stiffness, course.curvatures)
            goal, course, hint = self.minimise(scope, stiff, model, accuracy, course, rng)
            hint, course = hint and relaxed(hint, point, stiff), replace(course, curvatures=stiff.curvatures)
        else:
            goal, course, hint = self.minimise(scope, point, model, accuracy, course, rng)
        x, decrease = point.x.copy(), -model.linear_change(goal)
        x[chosen] = goal
        moved, length = search_segment(problem, point, x, -decrease)
        return WorkingSetState(moved, course.after(length, decrease, complete), hint)


def _choose(
    scope: Scope, point: Point, kept: NDArray[np.bool_], room: int, nearly: float
) -> tuple[Indices, bool]:
    """The kept variables and at most `room` others, and whether that takes in every violator.

    Those others are the most eager to move, of all whose slope is `nearly` (as a share) enough.
    """
    x, gradient, thresholds = point.x, point.gradient, scope.problem.thresholds
    if box := scope.problem.box:
        up = np.where(x < box.upper, -gradient - np.where(x < 0, -thresholds, thresholds), -np.inf)
        down = np.where(x > box.lower, gradient - np.where(x > 0, -thresholds, thresholds), -np.inf)
        excess = np.maximum(up, down)
    else:
        excess = abs(gradient) - thresholds
    others, complete = ((excess > -nearly * thresholds) & ~kept).nonzero()[0], True
    if len(others) > room:
        ranks = (excess[others] / -np.sqrt(scope.usual[others])).argpartition(room)
        others, complete = others[ranks[:room]], bool(excess[others[ranks[room]]] <= 0)
    kept[others] = True
    return kept.nonzero()[0].astype(np.uint32), complete


def _shortfall(scope: Scope, point: Point) -> tuple[float, float]:
    """The least slope's standardised length; and what share of it a proof from the gradient would allow."""
    problem = scope.problem
    slope = problem.least_slope(point)
    residual, squared = math.sqrt(slope @ (slope / scope.usual)), float(slope @ slope)
    if not (isinstance(problem, LinearProblem) and squared):
        return residual, 0.0
    tolerance, penalty = problem.stop.tolerance, problem.penalty
    by_l1 = tolerance * penalty.least_l1 / float(abs(slope).max())
    by_l2 = math.sqrt(2 * penalty.least_l2 * tolerance * problem.scale(point.objective) / squared)
    return residual, 0.1 * max(by_l1, by_l2)  # The factor is a margin.
