"""L-BFGS for softmax on wide data, in the span of the rows."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array, Operator
from optserve.methods import needs
from optserve.methods.base import Method, State, Stuck
from optserve.methods.parts.line_search import armijo
from optserve.methods.parts.secants import Secants, remember, two_loop
from optserve.methods.second_order.block_newton import softmax_loss
from optserve.problems.base import Point
from optserve.problems.softmax import SoftmaxProblem
from optserve.problems.softmax.span import Span

_MEMORY = 6
_DRIFT = 20  # Blocks are out of date once the objective has fallen by this share, over their age squared.
_MOST_STEPS = 300


@dataclass(frozen=True)
class KernelState(State):
    iterate: Point
    spanned: Array | None = None  # The same iterate of `Span`, once a step has been taken.
    is_slow: bool = False


@dataclass(frozen=True)
class KernelLbfgs(Method[SoftmaxProblem, KernelState]):
    """L-BFGS for softmax with l2, on coefficients that are kept as a combination of the rows.

    Its vectors are as long as the rows instead of the columns, and it reads the data only through A A',
    which suits wide data. On dense data that matrix also gives each class a preconditioner. One step runs
    L-BFGS to the tolerance, or for 300 inner steps. The first begins at zero, whatever the start.
    """

    name = "kernel-lbfgs"
    needs = (softmax_loss, *needs.SMOOTH, needs.some_l2, needs.even_penalty)
    patience = 2

    def init(self, problem: SoftmaxProblem, x: Array, rng: Generator) -> KernelState:
        return KernelState(problem.evaluate(x))

    def step(self, problem: SoftmaxProblem, state: KernelState, rng: Generator) -> KernelState:
        if state.is_slow:
            raise Stuck("it was converging slowly")
        span = Span(problem)
        point = span.evaluate(span.start() if state.spanned is None else span.refreshed(state.spanned))
        steps, gaps, is_slow = _steps(span, point), [span.gap(point)], False
        # After a step that proved nothing, the next must go further.
        further = math.inf if state.spanned is None else gaps[0] / 10
        with suppress(Stuck):
            while len(gaps) <= _MOST_STEPS and not (is_slow or problem.late()):
                target = min(0.7 * problem.stop.tolerance * problem.scale(point.objective), further)
                if gaps[-1] <= target:
                    break
                point = next(steps)
                gaps.append(min(span.gap(point), gaps[-1]))
                is_slow = self.gives_up(problem, gaps, target)
        x = span.balanced(point.x)
        reached = problem.evaluate(span.coefficients(x))
        if state.spanned is not None and not reached.objective <= state.iterate.objective:
            raise Stuck("rounding errors outweighed its progress")
        return KernelState(reached, x, is_slow)

    def gives_up(self, problem: SoftmaxProblem, gaps: list[float], target: float) -> bool:
        """Given the least gap after each inner step so far."""
        return False


def _steps(span: Span, point: Point) -> Iterator[Point]:
    secants: Secants = ()
    solve, built_at, age = None, math.inf, 0
    while True:
        if span.can_precondition and built_at > (1 + _DRIFT / max(age, 1) ** 2) * point.objective:
            solve, built_at, age, secants = span.preconditioner(point.x), point.objective, 0, ()
        if solve:
            size = 1 - 1 / span.whole.classes
        elif secants:
            size = secants[-1].curvature / float(secants[-1].y @ span.descent(secants[-1].y))
        else:
            # The first step moves no predictor by more than 1, nor further than l2 alone would let it.
            size = 1 / max(float(np.abs(span.descent(point.gradient)[len(point.x) // 2 :]).max()), span.l2)
        direction = two_loop(secants, -point.gradient, partial(_scaled, solve or span.descent, size))
        moved, _ = armijo(span, point, direction, float(point.gradient @ direction))
        secants, point = remember(secants, point, moved, _MEMORY * (3 if solve else 1)), moved
        age += 1
        yield point


def _scaled(operator: Operator, size: float, vector: Array) -> Array:
    return size * operator(vector)
