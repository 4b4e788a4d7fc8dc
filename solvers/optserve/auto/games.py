"""`auto` for games: cheap first-order steps, until they have cost a fair share of a linear program."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from optserve import costs
from optserve.arrays import Array
from optserve.auto.game_supports import SupportProgram, grown_size
from optserve.matrices import DenseMatrix
from optserve.methods.base import Stuck
from optserve.methods.games.linear_program import MOST_SIDE, step_nanoseconds
from optserve.methods.games.primal_dual import PrimalDualGame, Saddle
from optserve.methods.games.rounded import ERROR, RoundedGame
from optserve.plans import Plan, Stage
from optserve.problems.game import Game
from optserve.spec import Traits

_PROGRAM_STEPS = 12  # Half of those of the two programs that are usual.
_LEAST_STEPS = 24  # Before these, the choices in play say little.
_TIGHT = 3 * ERROR  # Below this tolerance a rounded copy will not do.
_SMALL = 100  # The side of a game whose program is quicker than any number of digits by other means.
_LEAST_ROUNDED = 200_000  # Entries. With fewer, a step's time is the interpreter's.
_ROUNDED_GAIN = 3
_BETWEEN_CHECKS = 32


@dataclass(frozen=True)
class Hastened(PrimalDualGame):
    """Where the tolerance allows, an iteration is many steps on a rounded copy and then an exact bracket."""

    name = "primal-dual"

    # One copy for the plan, which serves one solve. It follows from the data, so no checkpoint needs it.
    _copy: list[RoundedGame] = field(default_factory=list, compare=False, repr=False)

    def step(self, problem: Game, state: Saddle, rng: Generator) -> Saddle:
        if not _rounds(problem):
            return super().step(problem, state, rng)
        if not self._copy:
            self._copy.append(RoundedGame(problem))
        (rounded,) = self._copy
        for _ in range(max(_BETWEEN_CHECKS, state.steps // 4)):
            state = super().step(rounded, state, rng)
            if state.iterate.width <= rounded.stop.tolerance * problem.largest or problem.late():
                break
        with problem.verifying():
            return replace(state, iterate=problem.evaluate(state.iterate.x))


@dataclass(frozen=True)
class Opening(Hastened):
    """Stops when a program on the choices in play is due, and leaves its strategies in `last`."""

    last: list[Array] = field(default_factory=list, compare=False, repr=False)

    def step(self, problem: Game, state: Saddle, rng: Generator) -> Saddle:
        self.last[:] = [state.iterate.x]
        if problem.stop.tolerance < _TIGHT and max(problem.rows, problem.columns) <= _SMALL:
            raise Stuck("the game is small and the tolerance tight")
        rows, columns = (
            grown_size(int(np.count_nonzero(half)), len(half)) for half in problem.halves(state.iterate.x)
        )
        if state.steps >= _LEAST_STEPS and min(rows, columns) <= MOST_SIDE:
            entries = problem.entries * rows / problem.rows * columns / problem.columns
            device = problem.payoffs.device
            step = 2 * costs.one_pass(problem.rows, problem.entries / problem.rows, problem.columns, device)
            spent = state.steps * step / (_ROUNDED_GAIN if _rounds(problem) else 1)
            if spent >= _PROGRAM_STEPS * step_nanoseconds(rows, columns, entries, device):
                raise Stuck(f"{state.steps:,} steps had left about {rows:,} x {columns:,} choices in play")
        return super().step(problem, state, rng)


def _rounds(problem: Game) -> bool:
    large = isinstance(problem.payoffs, DenseMatrix) and problem.entries >= _LEAST_ROUNDED
    return large and problem.stop.tolerance >= _TIGHT


def plan(traits: Traits) -> Plan:
    opening = Opening()
    stages = [Stage(opening), Stage(SupportProgram(opening.last))]
    if traits.shape.short_side > MOST_SIDE:  # The choices in play may outgrow a program.
        stages.append(Stage(Hastened(_copy=opening._copy)))
    reason = "primal-dual narrows a game's bracket fastest at first, and a linear program in the end"
    return Plan(tuple(stages), reason)
