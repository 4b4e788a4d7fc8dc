"""FISTA and accelerated gradient descent."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods import needs
from optserve.methods.base import State
from optserve.methods.parts.prox_gradient import ProxGradient, Steps, along, check_moved
from optserve.problems.base import FiniteSum, Point
from optserve.settings import setting


@dataclass(frozen=True)
class FistaState(State):
    iterate: Point
    before: Point  # The iterate before this one.
    momentum: float
    t: float
    steps: Steps


@dataclass(frozen=True)
class Fista(ProxGradient[FistaState]):
    """Accelerated proximal gradient (Beck and Teboulle, 2009).

    x+ = prox(y - steps * gradient(y)), then y = x+ + (t - 1) / t+ (x+ - x). Step sizes are halved
    until the quadratic model at y bounds the objective at x+, so a step costs two passes, or one on
    a quadratic. Restarting follows O'Donoghue and Candes (2015), and also tries longer steps again.
    """

    name = "fista"

    restart: bool = setting(True, "boolean", "Drop the momentum whenever it points uphill.")

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> FistaState:
        point = problem.evaluate(x)
        return _at_rest(point, self.first_steps(problem, point))

    def step(self, problem: FiniteSum, state: FistaState, rng: Generator) -> FistaState:
        last = state.iterate
        ahead = along(problem, last, state.before, -state.momentum) if state.momentum else last
        if not (self.step_size or math.isfinite(ahead.smooth)):
            ahead, state = last, _at_rest(last, state.steps)
        point, steps = self.descend(problem, ahead, state.steps)
        if ahead is last:
            check_moved(last, point)
        if self.restart and (longer := self.rescaled(problem, point, steps)):
            return _at_rest(point, longer)
        if self.restart and ((ahead.x - point.x) / steps.sizes) @ (point.x - last.x) > 0:
            return _at_rest(point, self.longer(steps, 2))
        t = (1 + math.sqrt(1 + 4 * state.t**2)) / 2
        before = Point(last.x, last.objective, last.smooth, last.gradient)  # Less what it holds for each row.
        return FistaState(point, before, (state.t - 1) / t, t, steps)


@dataclass(frozen=True)
class AcceleratedGradient(Fista):
    """Nesterov's accelerated gradient descent (1983), projected onto the bounds if there are any.

    This is what FISTA's step comes to without an l1 penalty.
    """

    name = "agd"
    needs = (needs.smooth_loss, needs.no_l1)


def _at_rest(point: Point, steps: Steps) -> FistaState:
    return FistaState(point, point, 0.0, 1.0, steps)
