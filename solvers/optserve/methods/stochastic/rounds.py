"""A step of `sdca` with shrinking: rounds of sweeps in single precision, each from exact predictors."""

import math
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array, Indices
from optserve.methods.parts.row_order import order_key
from optserve.methods.stochastic import duals, packed_rows
from optserve.methods.stochastic.dual_kernels import DUAL, NORM, WEIGHT
from optserve.methods.stochastic.packed_rows import Packed
from optserve.methods.stochastic.row_sweeps import Round, Vectors, ascend
from optserve.problems.base import Point
from optserve.problems.kinked import KinkedProblem
from optserve.problems.linear import LinearProblem
from optserve.records import Record

_MOST_IN_GRAM = 2500  # Rows. With more, their Gram matrix takes longer than the sweeps that it spares.
_REPEATS = 50  # On tall data every row is much like others, and none stays hot.
_EASING = 4.0  # Between one l2 and the next, on the way down to the problem's own.
_ROUGH = 0.03  # The tolerance on that way.

_copies: WeakKeyDictionary[LinearProblem, Packed] = WeakKeyDictionary()  # Each lasts as long as its solve.


@dataclass(frozen=True)
class Standing(Record):
    """What one step tells the next."""

    value: float = 0.0  # About that of the dual, times the total weight.
    strictness: float = 0.7  # The share of the tolerance at which the sweeps' own estimate aims.


def takes(problem: LinearProblem) -> bool:
    """z must suit single precision; and have no units, if Newton models are to be trusted a fixed way."""
    if problem.loss.of_residual:
        size = problem.null_objective ** (0.5 if problem.loss.smooth else 1.0)
        return duals.has_closed_form(problem) and 1e-12 < size < 1e12
    return duals.has_closed_form(problem) or problem.loss.link_name != "identity"


def _packed(problem: LinearProblem) -> Packed:
    if problem not in _copies:
        design, penalty = problem.design, problem.penalty
        is_few = not design.matrix.is_sparse and len(design) <= min(design.width / 2, _MOST_IN_GRAM)
        pack = packed_rows.packed_gram if is_few and not (penalty.l1 or penalty.box) else packed_rows.packed
        # A power of two that brings the rows' norms near 1, unless l2 dwarfs them.
        square = max(duals.squared_norm(problem), penalty.l2 * problem.total_weight / 1e6)
        _copies[problem] = pack(design, math.ldexp(1.0, math.frexp(square)[1] // 2))
    return _copies[problem]


class Rounds:
    """It changes the table and v in place. With no `order`, each sweep draws its own."""

    def __init__(
        self,
        problem: LinearProblem,
        table: Array,
        v: Array,
        order: Indices | None,
        passes: float,
        rng: Generator,
    ) -> None:
        self._problem, self._table, self._v, self._order, self._rng = problem, table, v, order, rng
        self._rows, self._centre, self._value = _packed(problem), packed_rows.centre(problem.design), 0.0
        self._share = len(table) / problem.width if self._rows.is_gram else 1.0  # Of a row, for each visit.
        self._visits = round(passes * len(table) / self._share)
        table[:, NORM] = self._rows.norms

    def run(self, standing: Standing) -> tuple[Point | Array, Standing]:
        """Until the gap seems small enough, or the passes are used up."""
        problem, self._value = self._problem, standing.value
        tolerance, is_near = standing.strictness * problem.stop.tolerance, bool(self._table[:, DUAL].any())
        if is_near:
            self._move(problem, self._derived(problem))  # This drops earlier rounding errors.
            if not self._value:  # The dual values came from a start, and no sweep has counted their gains.
                objective = problem.evaluate(duals.variables(problem, self._v)).objective
                self._value = min(problem.null_objective, objective) * problem.total_weight
        elif isinstance(problem, KinkedProblem) and problem.rows > problem.width:
            self._approach()
        while True:
            (z, iterate), visits = self._predictors(problem), self._visits
            done = visits > 0 and not problem.late() and self._round(problem, z, tolerance, is_near=is_near)
            if done or self._visits == visits:
                break
            is_near = True
        # If the certificate disagrees, the next step must do more than say so again.
        after = Standing(self._value, standing.strictness / (4 if self._visits > 0 else 1))
        return iterate if self._visits == visits else duals.variables(problem, self._v), after

    def _approach(self) -> None:
        """Under a stronger l2 the dual values cross to their limits in fewer sweeps, and most then stay."""
        problem, before = self._problem, 1.0
        stronger = duals.stiffness(problem)
        while stronger > 2 and self._visits > 0 and not problem.late():
            eased = problem.penalised(stronger * problem.penalty.l2, problem.penalty.l1)
            self._move(eased, self._v[:-1] * (before / stronger))
            self._round(eased, self._predictors(eased)[0], _ROUGH, is_near=False)
            before, stronger = stronger, stronger / _EASING
        self._move(problem, self._v[:-1] * before)

    def _predictors(self, problem: LinearProblem) -> tuple[Array, Point | Array]:
        """Without any offset; and the iterate, which for a kink is then as good as measured."""
        x = duals.variables(problem, self._v)
        if isinstance(problem, KinkedProblem):
            point = problem.measure(x)
            return point.residuals + problem.kinks, point
        if x[: problem.width].any():
            return problem.design.product(x), x
        return np.full(len(self._table), self._v[-1]), x

    def _derived(self, problem: LinearProblem) -> Array:
        """v, afresh from the dual values."""
        problem.design.count_pass()
        sums = problem.design.matrix.transposed_product(self._table[:, WEIGHT] * self._table[:, DUAL])
        return -duals.rule(problem).step * (sums[:-1] + self._centre * sums[-1])  # type: ignore[no-any-return]

    def _move(self, problem: LinearProblem, to: Array) -> None:
        """Change v, but not the intercept of the packed rows, which may be centred unlike those stored."""
        v, is_centred = self._v, problem.design.intercept and not problem.design.matrix.is_sparse
        v[-1] -= self._centre @ duals.coefficients(problem, v) if is_centred else 0.0
        v[:-1] = to
        v[-1] += self._centre @ duals.coefficients(problem, v) if is_centred else 0.0

    def _vectors(self, problem: LinearProblem) -> Vectors:
        rows, box = self._rows, duals.sides(problem)
        moved = np.zeros(packed_rows.padded(len(self._table) if rows.is_gram else problem.width), np.float32)
        if not (problem.penalty.l1 or len(box)):
            return Vectors(moved, moved, np.empty(0), box)
        more = (0, len(moved) - problem.width)
        box = np.pad(box, (more, (0, 0))) * rows.unit if len(box) else box
        return Vectors(moved, moved.copy(), np.pad(self._v[:-1], more) * rows.unit, box)

    def _round(self, problem: LinearProblem, z: Array, tolerance: float, *, is_near: bool) -> bool:
        rows, v, design, plain = self._rows, self._v, problem.design, duals.rule(problem)
        # Its multiplier moves more often than in a plain pass, so the intercept can be less stiff. It must
        # still outweigh a smooth loss's own curvature in all the rows together.
        least = (
            design.intercept * problem.loss.smooth * min(100 / len(z), 0.05) * len(z) / problem.total_weight
        )
        rule = Round(
            step=plain.step * rows.unit * rows.unit,
            threshold=plain.threshold * rows.unit,
            intercept_rate=max(plain.step * plain.intercept_norm / 10, least),
            imbalance_cost=1.5 * plain.step * plain.intercept_norm,
            value=self._value,
            tolerance=tolerance,
            visits=self._visits,
            repeats=_REPEATS if problem.width > len(z) else 0,
            is_near=is_near,
            reshuffle=self._order is None,
            seed=order_key(self._rng),
        )
        order = np.arange(len(z), dtype=np.uint32) if self._order is None else self._order.copy()
        x = self._vectors(problem)
        visits, raised, self._value, done = ascend(
            rows, order, rule, self._table, x, duals.curved(problem), z
        )
        self._visits -= visits
        problem.work.read(
            visits * self._share / design.pass_rows, visits * self._share * design.matrix.row_length
        )
        if visits:
            moved = x.v[: problem.width] * np.float64(1 / rows.unit)
            self._move(problem, self._derived(problem) if rows.is_gram else moved + v[:-1])
            v[-1] += raised
        return done
