"""`auto` for games: cheap first-order steps, until they have cost a fair share of a linear program."""

from optserve import costs
from optserve.methods.games.linear_program import MOST_SIDE, LinearProgram
from optserve.methods.geometry.primal_dual import PrimalDual
from optserve.plans import Plan, Stage
from optserve.spec import Traits

_PROGRAM_STEPS = 15
_SHARE = 0.5


def plan(traits: Traits) -> Plan:
    shape = traits.shape
    short, long = sorted([shape.rows, shape.columns])
    if short > MOST_SIDE:
        return Plan((Stage(PrimalDual()),), "the game is too large on both sides for a linear program")
    step = 2 * costs.one_pass(shape.rows, shape.entries / shape.rows, shape.columns)
    program_step = long * costs.gram_row(short, shape.entries / long, short) + costs.factor(short) + 8 * step
    steps = round(_SHARE * _PROGRAM_STEPS * program_step / step)
    reason = "primal-dual narrows a game's bracket fastest at first, and a linear program in the end"
    return Plan((Stage(PrimalDual(), steps), Stage(LinearProgram())), reason)
