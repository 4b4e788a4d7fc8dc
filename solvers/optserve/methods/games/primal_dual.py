"""The primal-dual hybrid gradient method (Chambolle and Pock, 2011), on the two simplices."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Method, State, Stuck
from optserve.problems.base import Undecided
from optserve.problems.game import Game, Play

# It restarts once the width has shrunk to this share, or a run has had this share of all the steps.
_SHRUNK, _LONGEST_RUN = 0.2, 0.36
_PATIENCE = 1000
_LONGEST_STEP = 1e6  # Over the largest payoff. A longer one would lose the strategies' digits.


@dataclass(frozen=True)
class Saddle(State):
    iterate: Play
    step_size: float  # For payoffs of at most 1.
    anchor: Play  # Where the run since the last restart began.
    sums: Array  # Over that run: the strategies and then their payoffs, times the step sizes.
    balance: float = 1.0  # The row player's steps are this much longer, and the other's shorter.
    steps: int = 0
    restarted: int = 0
    narrowest: float = math.inf
    narrowed: int = 0  # The step that gave that width.


@dataclass(frozen=True)
class PrimalDualGame(Method[Game, Saddle]):
    """q' = project(q - eta p M), then p' = project(p + eta M (2 q' - q)). A step reads the matrix twice.

    The adaptive step size, the restarts from the average and the balance between the players follow
    Applegate and others, "Practical large-scale linear programming using primal-dual hybrid gradient",
    2021. The restarts make it converge linearly in the end.
    """

    kinds = ("game",)
    patience = None

    step_size: float | None = None

    def init(self, problem: Game, x: Array, rng: Generator) -> Saddle:
        n, m = problem.rows, problem.columns
        # The norm of a random matrix with as many entries.
        norm = math.sqrt(max(problem.entries, 1) / (n * m)) * (math.sqrt(n) + math.sqrt(m)) / 2
        play = problem.evaluate(x)
        return Saddle(play, self.step_size or 1 / norm, play, np.zeros(2 * (n + m)))

    def step(self, problem: Game, state: Saddle, rng: Generator) -> Saddle:
        if state.steps > 2 * state.narrowed + _PATIENCE:
            raise Stuck(f"{state.steps - state.narrowed:,} steps brought no narrower bracket")
        steps, size = state.steps + 1, state.step_size
        while True:
            play, safe = _moved(problem, state.iterate, size, state.balance)
            following = min((1 - (steps + 1) ** -0.3) * safe, (1 + (steps + 1) ** -0.6) * size, _LONGEST_STEP)
            if size <= safe:
                break
            if problem.late():
                raise Undecided
            size = following
        sums = state.sums + size * np.concatenate([play.x, play.row_payoffs, play.column_payoffs])
        state = _restarted(problem, replace(state, iterate=play, step_size=following, sums=sums, steps=steps))
        if state.iterate.width < state.narrowest:
            return replace(state, narrowest=state.iterate.width, narrowed=steps)
        return state


def _moved(problem: Game, play: Play, size: float, balance: float) -> tuple[Play, float]:
    """The next iterate, and the longest step size that would have been safe for this move."""
    (p, q), unit = problem.halves(play.x), problem.largest
    next_q = _projected(q - size / balance * (play.column_payoffs / unit))
    payoffs = problem.row_payoffs(next_q)
    change = (payoffs - play.row_payoffs) / unit
    next_p = _projected(p + size * balance * (payoffs / unit + change))
    dp, dq = next_p - p, next_q - q
    coupling, length = 2 * abs(float(dp @ change)), float(dp @ dp / balance + dq @ dq * balance)
    moved = problem.play(next_p, next_q, payoffs, problem.column_payoffs(next_p))
    return moved, length / coupling if coupling and length else math.inf


def _restarted(problem: Game, state: Saddle) -> Saddle:
    """The same state, or a new run from the better of its iterate and its average."""
    play, (x, payoffs) = state.iterate, np.split(state.sums / state.sums[: problem.rows].sum(), 2)
    rows, columns = problem.halves(payoffs)
    average = rows.max() - columns.min()
    goal = max(_SHRUNK * state.anchor.width, problem.stop.tolerance * problem.largest)
    if min(average, play.width) > goal and state.steps - state.restarted <= _LONGEST_RUN * state.steps + 4:
        return state
    play = problem.evaluate(x) if average < play.width else play
    by_row, by_column = map(np.linalg.norm, problem.halves(play.x - state.anchor.x))
    balance = (
        math.sqrt(state.balance * by_row / by_column) if min(by_row, by_column) > 1e-10 else state.balance
    )
    return replace(
        state, iterate=play, anchor=play, sums=0 * state.sums, balance=balance, restarted=state.steps
    )


def _projected(point: Array) -> Array:
    """The nearest strategy."""
    point = point - point.max()
    falling = -np.sort(-point[point > -1])
    strategy: Array = np.maximum(point - ((falling.cumsum() - 1) / np.arange(1, len(falling) + 1)).max(), 0)
    strategy /= strategy.sum()
    return strategy
