"""FLAG and FLARE: a proximal gradient step y, linearly coupled with an AdaGrad mirror step z.

Both work in variables divided by the roots of their step sizes, where the paper's L is 1.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods import needs
from optserve.methods.base import State
from optserve.methods.parts.prox_gradient import ProxGradient, Steps, along, check_moved, prox_step
from optserve.problems.base import FiniteSum, Point
from optserve.settings import setting

_SEARCH_WIDTH = 2e-3
_GUESSES = 4
_MARGIN = 1.25  # Of a guess over the last smoothness seen.
_MOST_EXCESS = 4.0  # Of an accepted guess over the true smoothness.


@dataclass(frozen=True)
class FlagState(State):
    iterate: Point  # y
    steps: Steps
    mirror: Array  # z
    squares: Array  # The sum of the squares of the normalised gradient mappings.
    weight: float  # The sum of the mirror steps' lengths.
    smoothness: float  # Of the last step, in the AdaGrad metric.

    def length(self, smoothness: float) -> float:
        """Of the next mirror step: the root of smoothness * eta^2 - eta = weight."""
        return (1 + math.sqrt(1 + 4 * smoothness * self.weight)) / (2 * smoothness)


class _Trial:
    """A proximal step from a coupled point, and the metric that taking it would give."""

    def __init__(self, state: FlagState, origin: Point, x: Array) -> None:
        self.origin, self.x = origin, x
        mapping = (origin.x - x) / np.sqrt(state.steps.sizes)
        shares = (mapping / (abs(mapping).max(initial=0.0) or 1.0)) ** 2
        shares /= shares.sum() or 1.0
        self.squares = state.squares + shares
        self.metric = np.sqrt(self.squares) + 1e-8
        self.smoothness = float((shares / self.metric).sum()) or 1.0

    def taken(self, problem: FiniteSum, state: FlagState, point: Point, smoothness: float) -> FlagState:
        length = state.length(smoothness)
        mirror = state.mirror - length * (self.origin.x - self.x) / self.metric
        mirror = problem.box.clip(mirror) if problem.box else mirror
        return FlagState(point, state.steps, mirror, self.squares, state.weight + length, self.smoothness)


@dataclass(frozen=True)
class Flag(ProxGradient[FlagState]):
    """Accelerated proximal gradient with AdaGrad's scaling (Cheng, Roosta-Khorasani and others, 2018).

    Each step bisects the line from z to y for the point to step from, which takes up to 11 prox
    calls, and a pass for each unless the problem is quadratic. Whenever the step sizes have to
    change, the coupling starts afresh.
    """

    name = "flag"
    needs = (needs.convex, needs.smooth_loss)
    patience = 300

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> FlagState:
        point = problem.evaluate(x)
        return _uncoupled(point, self.first_steps(problem, point))

    def step(self, problem: FiniteSum, state: FlagState, rng: Generator) -> FlagState:
        last, steps = state.iterate, state.steps
        if longer := self.rescaled(problem, last, steps):
            steps = longer
        elif state.weight:
            trial, smoothness = self._couple(problem, state)
            point = problem.evaluate(trial.x)
            if self.accepts(trial.origin, point, steps):
                if self._restarts(state, trial):
                    return _uncoupled(point, steps)
                return trial.taken(problem, state, point, smoothness)
            steps = steps.times(1 / 2)
        point, steps = self.descend(problem, last, steps)
        check_moved(last, point)
        state = _uncoupled(last, steps)
        trial = _Trial(state, last, point.x)
        return trial.taken(problem, state, point, trial.smoothness)

    def _couple(self, problem: FiniteSum, state: FlagState) -> tuple[_Trial, float]:
        """The next proximal step, and the smoothness that sets the mirror step's length."""
        trial = _Trial(state, *_search(problem, state))
        return trial, trial.smoothness

    def _restarts(self, state: FlagState, trial: _Trial) -> bool:
        return False


@dataclass(frozen=True)
class Flare(Flag):
    """FLAG with its search replaced by a checked guess (Cheng, Roosta-Khorasani and others, 2018).

    A guess at the next smoothness fixes the point to step from, so most steps take one prox call
    and two passes. After four wrong guesses it takes a FLAG step. Restarting is not in the paper.
    """

    name = "flare"
    patience = 1000

    restart: bool = setting(True, "boolean", "Start the coupling afresh whenever it leads uphill.")

    def _couple(self, problem: FiniteSum, state: FlagState) -> tuple[_Trial, float]:
        y, guess = state.iterate.x, _MARGIN * state.smoothness
        for _ in range(_GUESSES):
            origin = problem.evaluate(y + (state.mirror - y) / (state.length(guess) * guess))
            trial = _Trial(state, origin, prox_step(problem, origin, state.steps))
            if trial.smoothness <= guess <= _MOST_EXCESS * trial.smoothness:
                return trial, guess
            guess = _MARGIN * trial.smoothness
        return super()._couple(problem, state)

    def _restarts(self, state: FlagState, trial: _Trial) -> bool:
        uphill = ((trial.origin.x - trial.x) / state.steps.sizes) @ (trial.x - state.iterate.x) > 0
        return self.restart and bool(uphill)


def _uncoupled(point: Point, steps: Steps) -> FlagState:
    return FlagState(point, steps, point.x, np.zeros(len(point.x)), 0.0, 1.0)


def _search(problem: FiniteSum, state: FlagState) -> tuple[Point, Array]:
    """The point between z and y whose proximal step leans toward neither, and that step."""
    y, steps = state.iterate, state.steps
    toward_y = (y.x - state.mirror) / steps.sizes
    x = prox_step(problem, y, steps)
    if (x - y.x) @ toward_y >= 0:
        return y, x
    origin = z = problem.evaluate(state.mirror)
    x = prox_step(problem, z, steps)
    if (x - z.x) @ toward_y <= 0:
        return z, x
    near, far = 0.0, 1.0
    while far - near > _SEARCH_WIDTH:
        share = (near + far) / 2
        origin = along(problem, y, z, share)
        x = prox_step(problem, origin, steps)
        near, far = (share, far) if (x - origin.x) @ toward_y <= 0 else (near, share)
    return origin, x
