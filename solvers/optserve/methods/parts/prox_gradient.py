"""The proximal gradient step, and its backtracking, on which the first-order methods are built."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from optserve.arrays import Array
from optserve.methods.base import Method, S, Stuck
from optserve.methods.needs import Need, smooth_loss
from optserve.methods.parts.line_search import ROUNDING
from optserve.problems.base import FiniteSum, Point
from optserve.records import Record
from optserve.settings import setting

_TRIALS = 100
_STALE = 8.0
_DOUBT = 1e-6  # A smaller relative change in the objective may be rounding error, as it is near an exact fit.


@dataclass(frozen=True)
class Steps(Record):
    """A step size for each variable, and the guess from the Hessian's diagonal that they began as."""

    sizes: Array
    guess: Array

    def times(self, factor: float) -> "Steps":
        return Steps(factor * self.sizes, self.guess)


@dataclass(frozen=True)
class ProxGradient(Method[FiniteSum, S]):
    """A method whose steps are prox(y - steps * gradient(y)), with a step size for each variable."""

    needs: ClassVar[tuple[Need, ...]] = (smooth_loss,)
    pools = ("cpu", "gpu", "cluster")
    patience = 1000

    standardize: bool = setting(True, "boolean", "Scale each variable's step by its column's variance.")
    step_size: float | None = setting(
        None, "number", "One fixed step size for every variable, instead of backtracking.", exclusiveMinimum=0
    )

    def first_steps(self, problem: FiniteSum, point: Point) -> Steps:
        guess = 1 / problem.diagonal(point)
        if self.step_size or not self.standardize:
            guess = np.full(problem.size, self.step_size or guess.min(initial=math.inf))
        return Steps(guess, guess)

    def rescaled(self, problem: FiniteSum, point: Point, steps: Steps) -> Steps | None:
        """Longer steps, if the curvature has fallen far since these were chosen, as from a poor start."""
        guess = self.first_steps(problem, point).guess
        gain = guess / steps.guess
        return Steps(steps.sizes * gain, guess) if gain.max(initial=0.0) >= _STALE else None

    def longer(self, steps: Steps, factor: float) -> Steps:
        """Step sizes to try next, since the curvature may have fallen."""
        return steps if self.step_size else steps.times(factor)

    def accepts(self, origin: Point, point: Point, steps: Steps) -> bool:
        """Whether the quadratic model at `origin` bounds the objective at `point`, or steps are fixed."""
        if self.step_size:
            return True
        move = point.x - origin.x
        room = move @ (move / steps.sizes) / 2
        excess = point.smooth - origin.smooth - origin.gradient @ move - room
        if excess <= ROUNDING * abs(origin.smooth):
            return True
        # By convexity the gradients bound the same rise, and they keep their digits for tiny moves.
        return bool(
            excess <= _DOUBT * abs(origin.smooth) and (point.gradient - origin.gradient) @ move <= room
        )

    def descend(self, problem: FiniteSum, origin: Point, steps: Steps) -> tuple[Point, Steps]:
        """One step, halving the step sizes until it is accepted. Each trial is a pass."""
        for _ in range(_TRIALS):
            point = problem.evaluate(prox_step(problem, origin, steps))
            if self.accepts(origin, point, steps):
                return point, steps
            steps = steps.times(1 / 2 if math.isfinite(point.smooth) else 1 / 16)
        raise Stuck("no step size lowers the objective")


def prox_step(problem: FiniteSum, origin: Point, steps: Steps) -> Array:
    return problem.prox(origin.x - steps.sizes * origin.gradient, steps.sizes)


def along(problem: FiniteSum, start: Point, end: Point, share: float) -> Point:
    """The smooth part at start + share (end - start), to step from. On a quadratic it costs no pass."""
    move = share * (end.x - start.x)
    if not problem.quadratic:
        return problem.evaluate(start.x + move)
    gradient = start.gradient + share * (end.gradient - start.gradient)
    smooth = start.smooth + float((start.gradient + gradient) @ move) / 2
    return Point(start.x + move, math.nan, smooth, gradient)


def check_moved(last: Point, point: Point) -> None:
    """For a step taken from the last iterate itself."""
    if np.array_equal(last.x, point.x):
        raise Stuck("a gradient step no longer moves")
