"""The linear program on the choices that matter, which grow by best responses until no other is better.

This is the double oracle of McMahan, Gordon and Blum (2003), with many responses at a time.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array, Indices
from optserve.methods.base import Method, State, Stuck
from optserve.methods.games.linear_program import MOST_SIDE, Interior, LinearProgram, step_nanoseconds
from optserve.problems.game import Game, Play

_LEAST_ADDED, _GROWTH = 100, 0.2  # With a share, all the programs together cost a few times the last.
_OUTSIDE = 4  # Choices are added once they widen the bracket this many times.
_STEP_NANOSECONDS = 5e7
_EXACT = 1e-13


class Part(Game):
    """Some rows and columns of a game. Its brackets prove nothing about that game."""

    def __init__(self, game: Game, rows: Indices, columns: Indices) -> None:
        vars(self).update(vars(game))
        self.rows, self.columns = len(rows), len(columns)
        if (self.rows, self.columns) != (game.rows, game.columns):
            self.payoffs = game.among(rows, columns)
            self.entries = round(self.rows * self.payoffs.row_length)
            self.read(self.entries)


@dataclass(frozen=True)
class Restricted(State):
    rows: Indices
    columns: Indices
    program: Interior | None = None


@dataclass(frozen=True)
class SupportProgram(Method[Game, Restricted]):
    """An iteration is one step of a large part's program, or all of a small one's, and an exact bracket."""

    name = "linear-program"
    kinds = ("game",)
    patience = None

    # The strategies at which the stage before stopped. The driver's x is only best for the column player.
    last: list[Array] = field(compare=False, repr=False)

    def init(self, problem: Game, x: Array, rng: Generator) -> Restricted:
        play = problem.evaluate(self.last[0])
        rows, columns = (np.flatnonzero(half).astype(np.uint32) for half in problem.halves(play.x))
        return Restricted(play, _grown(rows, play.row_payoffs), _grown(columns, -play.column_payoffs))

    def step(self, problem: Game, state: Restricted, rng: Generator) -> Restricted:
        rows, columns = state.rows, state.columns
        if min(len(rows), len(columns)) > MOST_SIDE:
            raise Stuck(f"both players need more than {MOST_SIDE:,} choices")
        program, inner = _advanced(Part(problem, rows, columns), state.program, rng)
        x = np.zeros(problem.rows + problem.columns)
        x[np.concatenate([rows, problem.rows + columns])] = inner.x
        play = problem.evaluate(x)
        above = play.row_payoffs.max() - play.row_payoffs[rows].max()
        below = play.column_payoffs[columns].min() - play.column_payoffs.min()
        if above + below <= _OUTSIDE * inner.width:
            return replace(state, iterate=play, program=program)
        return Restricted(
            play,
            _grown(rows, play.row_payoffs) if above else rows,
            _grown(columns, -play.column_payoffs) if below else columns,
        )


def _advanced(part: Game, program: Interior | None, rng: Generator) -> tuple[Interior, Play]:
    """The program after a brief run, and the narrowest bracket on the way."""
    method, plays = LinearProgram(), []
    program = program or method.init(part, part.start(), rng)
    step = step_nanoseconds(part.rows, part.columns, part.entries, part.payoffs.device)
    for _ in range(int(_STEP_NANOSECONDS / step) + 1):
        program = method.step(part, program, rng)
        plays.append(program.iterate)
        if plays[-1].width <= _EXACT * part.largest or program.spent:
            break
    return program, min(plays, key=lambda play: play.width)


def grown_size(size: int, most: int) -> int:
    return min(size + max(int(_GROWTH * size), _LEAST_ADDED), most)


def _grown(chosen: Indices, gains: Array) -> Indices:
    """These choices and the best of the others."""
    losses, size = -gains, grown_size(len(chosen), len(gains))
    losses[chosen] = -np.inf
    return np.sort(losses.argpartition(size - 1)[:size]).astype(np.uint32)
