"""Randomised fictitious play (Grigoriadis and Khachiyan, 1995)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Method, State, Stuck
from optserve.methods.games import kernels
from optserve.problems.game import Game

_FINEST = 1e-3  # A bracket this narrow already takes millions of rounds.
_ATTEMPTS = 3
_FAILURE = 0.01  # The chance that an attempt with the proved step size is not enough.
_LEAST_ROUNDS = 32
_MOST_WORK = 2e7  # Entries between two looks at the clock.


@dataclass(frozen=True)
class Tally(State):
    counts: Array  # How often each row, and then each column, was drawn in this attempt.
    totals: Array  # Each row's payoffs against the columns drawn, and then the reverse.
    rounds: int = 0
    attempt: int = 0


@dataclass(frozen=True)
class SublinearGame(Method[Game, Tally]):
    """Each round draws i ~ softmax(eta u) and j ~ softmax(-eta v), and adds column j to u and row i to v.

    The strategies are the counts of the draws, whose payoffs are exactly u and v over the rounds, so the
    bracket needs no pass. A round reads n + m entries. The first attempt has eta = tolerance, for
    2 ln(n m) / tolerance^2 rounds; later ones have a quarter of that eta, for which success is proved.
    """

    kinds = ("game",)
    patience = None

    step_size: float | None = None

    def init(self, problem: Game, x: Array, rng: Generator) -> Tally:
        counts, totals = np.zeros((2, len(x)))
        if np.array_equal(x, problem.start()):
            return self._played(problem, Tally(x, counts, totals), 1, rng)
        return Tally(x, counts, totals)  # A user's start counts for the bracket, and not for the draws.

    def step(self, problem: Game, state: Tally, rng: Generator) -> Tally:
        if state.rounds >= self._schedule(problem, state.attempt)[1]:
            if problem.stop.tolerance < _FINEST:
                raise Stuck(f"sampling is too slow for a tolerance below {_FINEST:g}; use auto")
            if state.attempt + 1 == _ATTEMPTS:
                raise Stuck(f"{_ATTEMPTS} attempts fell short; leave step_size out, or use auto")
            state = Tally(state.iterate, 0 * state.counts, 0 * state.totals, 0, state.attempt + 1)
        rounds = max(min(state.rounds // 32, int(_MOST_WORK / (len(state.counts) + 100))), _LEAST_ROUNDS)
        return self._played(problem, state, rounds, rng)

    def _schedule(self, problem: Game, attempt: int) -> tuple[float, float]:
        """The step size, and the most rounds."""
        width, cells = max(problem.stop.tolerance, _FINEST), problem.rows * problem.columns
        if attempt == 0:
            return self.step_size or width, 2 * math.log(cells) / width**2
        return self.step_size or width / 4, 16 * math.log(cells / _FAILURE) / width**2

    def _played(self, problem: Game, state: Tally, rounds: int, rng: Generator) -> Tally:
        counts, totals = state.counts.copy(), state.totals.copy()
        rate = self._schedule(problem, state.attempt)[0] / problem.largest
        row, column = map(_player, problem.halves(totals), problem.halves(counts), (rate, -rate))
        read = kernels.play(row, column, *problem.lines, rng.random((rounds, 2)))
        problem.read(read)
        rounds += state.rounds
        play = problem.play(*problem.halves(counts / rounds), *problem.halves(totals / rounds), sums=rounds)
        return Tally(play, counts, totals, rounds, state.attempt)


def _player(totals: Array, counts: Array, rate: float) -> kernels.Player:
    blocks = math.ceil(len(totals) / kernels.BLOCK)
    return kernels.Player(totals, counts, rate, np.empty(len(totals)), np.zeros(blocks))
