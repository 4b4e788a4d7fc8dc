"""Stochastic dual coordinate ascent."""

from dataclasses import dataclass, field

from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods import needs
from optserve.methods.base import Method, State
from optserve.methods.parts import kinks
from optserve.methods.parts.row_order import order_key, order_setting, visits
from optserve.methods.stochastic import duals, rounds
from optserve.methods.stochastic.dual_kernels import DUAL, ascent
from optserve.problems.base import Hint, Point
from optserve.problems.kinked import KinkedProblem
from optserve.problems.linear import LinearProblem
from optserve.settings import setting

_STEP_ENTRIES = 3e8  # A step with shrinking reads at most about this many, which takes under a second.


@dataclass(frozen=True)
class SdcaState(State):
    table: Array  # For each row, its dual value and what is needed to improve it.
    v: Array  # The coefficients before the l1 term and the bounds act, and then the stored rows' intercept.
    key: int
    begun: bool
    standing: rounds.Standing | None = field(default=None, kw_only=True)  # Earlier releases saved none.

    @property
    def hint(self) -> Hint:
        return self.table[:, DUAL].copy() if self.begun else None


@dataclass(frozen=True)
class Sdca(Method[LinearProblem, SdcaState]):
    """Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013).

    A step makes one pass, and maximises the dual in each row's variable alone. It is fast when
    l2 * rows is not far below the squared row norms. The intercept is the multiplier of the
    constraint that the dual sums to zero, in an augmented Lagrangian that is updated after each pass.

    With `shrinking` (Hsieh et al., 2008) a step is many sweeps of a single-precision copy. They skip
    the rows whose dual values are held at a limit, return often to those that gain the most, never draw
    with replacement, and are extrapolated by an exact line search.
    """

    name = "sdca"
    needs = (needs.convex, needs.scalar, needs.some_l2, needs.even_penalty, kinks.smooth_or_two_lines)
    patience = 200

    order: str = order_setting()
    shrinking: bool = setting(
        False,
        "boolean",
        "Make each step many sweeps of the rows still in play, on a copy in single precision.",
    )

    def most_passes(self, problem: LinearProblem) -> float:
        """The work of one step with shrinking."""
        return min(max(_STEP_ENTRIES / (problem.rows * (problem.design.matrix.row_length + 10)), 2), 200)

    def init(self, problem: LinearProblem, x: Array, rng: Generator) -> SdcaState:
        table, v = duals.begun(problem, x)
        return SdcaState(self._shown(problem, x), table, v, order_key(rng), False, standing=rounds.Standing())

    def step(self, problem: LinearProblem, state: SdcaState, rng: Generator) -> SdcaState:
        table = state.table.copy() if state.standing else duals.with_bends(problem, state.table)
        v, rows, standing = state.v.copy(), len(problem.design), state.standing or rounds.Standing()
        if self.shrinking and rounds.takes(problem):
            order = visits(self.order, rows, state.key, rng) if self.order == "shuffled-once" else None
            swept = rounds.Rounds(problem, table, v, order, self.most_passes(problem), rng)
            iterate, standing = swept.run(standing)
            return SdcaState(iterate, table, v, state.key, begun=True, standing=standing)
        order, box = visits(self.order, rows, state.key, rng), duals.sides(problem)
        problem.design.matrix.compiled(ascent)(
            order, duals.curved(problem), box, duals.rule(problem), table, v
        )
        problem.design.count_pass()
        return SdcaState(duals.variables(problem, v), table, v, state.key, begun=True, standing=standing)

    def _shown(self, problem: LinearProblem, x: Array) -> Point | Array:
        """Spare the driver a gradient that the certificate of a kink has no use for."""
        return problem.measure(x) if self.shrinking and isinstance(problem, KinkedProblem) else x
