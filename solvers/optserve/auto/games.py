"""`auto` for games: cheap first-order steps, until they have cost a fair share of a linear program."""

import math
from dataclasses import dataclass, field, replace

from numpy.random import Generator

from optserve import costs
from optserve.matrices import DenseMatrix
from optserve.methods.base import Stuck
from optserve.methods.games.linear_program import MOST_SIDE, LinearProgram
from optserve.methods.games.primal_dual import PrimalDualGame, Saddle
from optserve.methods.games.rounded import ERROR, RoundedGame
from optserve.plans import Plan, Stage
from optserve.problems.game import Game
from optserve.spec import Traits

_PROGRAM_STEPS = 15
_SHARE = 0.5
_LEAST_ROUNDED = 200_000  # Entries. With fewer, a step's time is the interpreter's.
_ROUNDED_GAIN = 3
_BETWEEN_CHECKS = 32


@dataclass(frozen=True)
class Hastened(PrimalDualGame):
    """Where the tolerance allows, an iteration is many steps on a rounded copy and then an exact bracket."""

    name = "primal-dual"

    most_steps: float = math.inf
    # One copy for the plan, which serves one solve. It follows from the data, so no checkpoint needs it.
    _copy: list[RoundedGame] = field(default_factory=list, compare=False, repr=False)

    def step(self, problem: Game, state: Saddle, rng: Generator) -> Saddle:
        large = isinstance(problem.payoffs, DenseMatrix) and problem.entries >= _LEAST_ROUNDED
        rounds = large and problem.stop.tolerance >= 3 * ERROR
        if state.steps >= self.most_steps * (_ROUNDED_GAIN if rounds else 1):
            raise Stuck(f"it had not finished in {state.steps:,} steps")
        if not rounds:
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


def plan(traits: Traits) -> Plan:
    shape = traits.shape
    short, long = sorted([shape.rows, shape.columns])
    if short > MOST_SIDE:
        return Plan((Stage(Hastened()),), "the game is too large on both sides for a linear program")
    step = 2 * costs.one_pass(shape.rows, shape.entries / shape.rows, shape.columns)
    program_step = long * costs.gram_row(short, shape.entries / long, short) + costs.factor(short) + 8 * step
    first = Hastened(most_steps=_SHARE * _PROGRAM_STEPS * program_step / step)
    reason = "primal-dual narrows a game's bracket fastest at first, and a linear program in the end"
    return Plan((Stage(first), Stage(LinearProgram())), reason)
