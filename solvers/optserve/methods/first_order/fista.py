"""FISTA."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods import needs
from optserve.methods.base import Method, State, Stuck
from optserve.methods.parts.line_search import ROUNDING
from optserve.problems.base import FiniteSum, Point
from optserve.settings import setting


@dataclass(frozen=True)
class FistaState(State):
    iterate: Point
    lookahead: Array
    t: float
    steps: Array  # One step size for each variable.


@dataclass(frozen=True)
class Fista(Method[FiniteSum, FistaState]):
    """Accelerated proximal gradient (Beck and Teboulle, 2009).

    x+ = prox(y - steps * gradient(y)), then y = x+ + (t - 1) / t+ (x+ - x). Step sizes are halved
    until the quadratic model at y bounds the objective at x+, so a step costs two passes.
    Restarting follows O'Donoghue and Candes (2015).
    """

    name = "fista"
    needs = (needs.smooth_loss,)
    patience = 1000

    restart: bool = setting(True, "boolean", "Drop the momentum whenever it points uphill.")
    standardize: bool = setting(True, "boolean", "Scale each variable's step by its column's variance.")
    step_size: float | None = setting(
        None, "number", "One fixed step size for every variable, instead of backtracking.", exclusiveMinimum=0
    )

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> FistaState:
        point = problem.evaluate(x)
        steps = 1 / problem.diagonal(point)
        if self.step_size or not self.standardize:
            steps = np.full(problem.size, self.step_size or steps.min(initial=math.inf))
        return FistaState(point, lookahead=x, t=1.0, steps=steps)

    def step(self, problem: FiniteSum, state: FistaState, rng: Generator) -> FistaState:
        last, steps = state.iterate, state.steps
        ahead = last if state.t == 1 else problem.evaluate(state.lookahead)
        while True:
            point = problem.evaluate(problem.prox(ahead.x - steps * ahead.gradient, steps))
            if self.step_size or _is_bounded(ahead, point, steps):
                break
            steps = steps / 2
            if not steps.all():
                raise Stuck("no step size lowers the objective")
        move = point.x - last.x
        if self.restart and ((ahead.x - point.x) / steps) @ move > 0:
            return FistaState(point, lookahead=point.x, t=1.0, steps=steps)
        t = (1 + math.sqrt(1 + 4 * state.t**2)) / 2
        return FistaState(point, lookahead=point.x + (state.t - 1) / t * move, t=t, steps=steps)


def _is_bounded(ahead: Point, point: Point, steps: Array) -> bool:
    move = point.x - ahead.x
    rise = point.smooth - ahead.smooth - ahead.gradient @ move - ROUNDING * abs(ahead.smooth)
    # By convexity the gradients bound the same rise, and they keep their digits for tiny moves.
    return bool(min(rise, (point.gradient - ahead.gradient) @ move) <= move @ (move / steps) / 2)
