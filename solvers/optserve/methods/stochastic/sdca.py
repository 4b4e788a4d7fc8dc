"""Stochastic dual coordinate ascent."""

import math
from dataclasses import astuple, dataclass

import numpy as np
from numpy.random import Generator

from optserve import pointwise
from optserve.arrays import Array, frozen, optional
from optserve.losses.classification import SquaredHinge
from optserve.losses.regression import Huber, Squared
from optserve.methods import needs
from optserve.methods.base import Method, State
from optserve.methods.parts import kinks
from optserve.methods.parts.row_order import order_key, order_setting, visits
from optserve.methods.stochastic.dual_kernels import (
    COLUMNS,
    DUAL,
    HIGH,
    LOW,
    NORM,
    TARGET,
    WEIGHT,
    Rule,
    ascent,
)
from optserve.problems.base import Hint, Point
from optserve.problems.kinked import KinkedProblem
from optserve.problems.linear import LinearProblem
from optserve.problems.penalties import soft
from optserve.settings import setting

# The intercept acts as a column whose squared entries are this share of a mean row's squared norm.
_INTERCEPT_SHARE = 0.1
_STEP_ENTRIES = 3e8  # A step with shrinking reads at most about this many, which takes under a second.


@dataclass(frozen=True)
class SdcaState(State):
    table: Array  # For each row, its dual value and what is needed to improve it.
    v: Array  # The coefficients before the l1 term and the bounds act, and then the stored rows' intercept.
    key: int
    begun: bool

    @property
    def hint(self) -> Hint:
        return self.table[:, DUAL].copy() if self.begun else None


@dataclass(frozen=True)
class Sdca(Method[LinearProblem, SdcaState]):
    """Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013).

    A step makes one pass, and maximises the dual in each row's variable alone. It is fast when
    l2 * rows is not far below the squared row norms. The intercept is the multiplier of the
    constraint that the dual sums to zero, in an augmented Lagrangian that is updated after each pass.

    With `shrinking` (Hsieh et al., 2008) a step is many sweeps. They skip the rows whose dual values
    are held at a limit, never draw with replacement, and are each extrapolated by an exact line search.
    """

    name = "sdca"
    needs = (needs.convex, needs.scalar, needs.some_l2, needs.even_penalty, kinks.smooth_or_two_lines)
    patience = 200

    order: str = order_setting()
    shrinking: bool = setting(
        False,
        "boolean",
        "Follow each pass with sweeps of the rows still in play, if the loss is made of lines and parabolas.",
    )

    def most_passes(self, problem: LinearProblem) -> float:
        """The work of one step with shrinking."""
        return min(max(_STEP_ENTRIES / (problem.rows * (problem.design.matrix.row_length + 10)), 2), 200)

    def init(self, problem: LinearProblem, x: Array, rng: Generator) -> SdcaState:
        design, targets = problem.design, problem.targets
        table, v = np.zeros((len(design), COLUMNS)), np.zeros(problem.width + 1)
        table[:, TARGET], table[:, NORM] = targets.y, -1.0
        table[:, WEIGHT] = 1.0 if targets.weights is None else targets.weights
        bend, table[:, LOW], table[:, HIGH] = _parabola(problem)
        if targets.offset is not None and bend >= 0:
            table[:, TARGET] -= targets.offset
        v[-1] = design.constant(problem.start())
        if (w := x[: problem.width]).any():
            # The slopes at a start are a good dual point only if they lead back to about that start.
            dual = pointwise.slopes(problem.loop, frozen(targets.y), problem.predictors(x))
            sums = design.matrix.transposed_product(table[:, WEIGHT] * dual)
            design.count_pass()
            warm = np.append(sums[:-1] / -(problem.penalty.l2 * problem.total_weight), design.constant(x))
            if np.linalg.norm(_coefficients(problem, warm) - w) < np.linalg.norm(w):
                table[:, DUAL], v = dual, warm
        return SdcaState(self._shown(problem, x), table, v, order_key(rng), begun=False)

    def step(self, problem: LinearProblem, state: SdcaState, rng: Generator) -> SdcaState:
        design, penalty, rows = problem.design, problem.penalty, len(problem.design)
        table, v, bend = state.table.copy(), state.v.copy(), _parabola(problem)[0]
        shrinking = self.shrinking and bend >= 0
        rule = Rule(
            step=1 / (penalty.l2 * problem.total_weight),
            threshold=penalty.l1 / penalty.l2,
            intercept_norm=intercept_norm(problem),
            bend=bend,
            tolerance=0.7 * problem.stop.tolerance,
            visits=round(self.most_passes(problem) * rows) if shrinking else rows,
            reshuffle=shrinking and self.order != "shuffled-once",
            seed=order_key(rng),
        )
        loop, offset = (0, 0.0, 0.0, 0.0), None
        if bend < 0:
            loop = pointwise.bind(pointwise.dual_step_loop, problem.loss.derivatives, astuple(problem.loss))
            offset = problem.targets.offset
        box = np.column_stack([penalty.box.lower, penalty.box.upper]) if penalty.box else np.empty((0, 2))
        order = (
            np.arange(rows, dtype=np.uint32) if rule.reshuffle else visits(self.order, rows, state.key, rng)
        )
        made = design.matrix.compiled(ascent)(order, loop, optional(offset), box, rule, table, v)
        problem.work.read(made / design.pass_rows, made * design.matrix.row_length)
        return SdcaState(self._shown(problem, variables(problem, v)), table, v, state.key, begun=True)

    def _shown(self, problem: LinearProblem, x: Array) -> Point | Array:
        """After a long step, spare the driver a gradient that the certificate of a kink has no use for."""
        return problem.measure(x) if self.shrinking and isinstance(problem, KinkedProblem) else x


def intercept_norm(problem: LinearProblem) -> float:
    # The floor keeps the intercept moving when the penalty holds the coefficients still.
    stored = problem.design.columns.stored
    return problem.design.intercept * max(_INTERCEPT_SHARE * float(stored @ stored), 10 * problem.penalty.l2)


def variables(problem: LinearProblem, v: Array) -> Array:
    w = _coefficients(problem, v)
    return np.append(w, v[-1] - problem.design.columns.lift @ w)[: problem.size]


def _coefficients(problem: LinearProblem, v: Array) -> Array:
    penalty = problem.penalty
    w = soft(v[:-1], penalty.l1 / penalty.l2) if penalty.l1 else v[:-1]
    return penalty.box.clip(w) if penalty.box else w


def _parabola(problem: LinearProblem) -> tuple[float, Array | float, Array | float]:
    """The bend and the limits, if the conjugate is u y + bend u^2 / 2 between limits; else a bend of -1."""
    loss, y = problem.loss, problem.targets.y
    if isinstance(problem, KinkedProblem):
        return 0.0, problem.low, problem.high
    if type(loss) is SquaredHinge:
        return 0.5, np.where(y > 0, -math.inf, 0.0), np.where(y > 0, 0.0, math.inf)
    if type(loss) is Huber:
        return 1.0, -loss.delta, loss.delta
    return 1.0 if type(loss) is Squared else -1.0, -math.inf, math.inf
