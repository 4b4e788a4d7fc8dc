"""The certificate for a loss with a kink.

The bound is the one in `duality`, for a dual point u that must lie between each row's two slopes.
A candidate comes from the method, or from smoothing the kinks at the point. Where the penalty
cannot absorb what is wrong with it (with l2 = 0, even the slightest error), it is repaired by Newton
steps that move each row's value in proportion to its room inside that interval. Nothing trusts the
candidate or the repair: the bound is computed afresh from the u that comes out.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from optserve import costs
from optserve.arrays import Array
from optserve.problems.base import Point
from optserve.problems.design import Design
from optserve.problems.duality import Proof
from optserve.problems.linear import LinearPoint
from optserve.problems.row_systems import MOST_FACTORED, row_system

if TYPE_CHECKING:
    from optserve.problems.kinked import KinkedPoint, KinkedProblem

_NEARLY_FEASIBLE = 1e-3  # An error in X'u, relative to the sizes of u and of the columns.
_ROUNDS = 6  # Of a repair that may end the solve.
_ITERATIVE_PASSES = 100.0


def bound(
    problem: "KinkedProblem", point: "KinkedPoint", dual: Array | None, target: float, budget: float
) -> float:
    """A lower bound on the minimum, from the method's dual values or else from the point alone."""
    search = _Search(problem, point, target, budget)
    if dual is None:
        search.try_smoothed()
    else:
        search.try_hint(dual)
    return search.bound


class _Search:
    """The attempts at one point, and the best bound among them."""

    def __init__(self, problem: "KinkedProblem", point: "KinkedPoint", target: float, budget: float) -> None:
        self.problem, self.point, self.target, self.budget = problem, point, target, budget
        self.bound = 0.0  # No loss and no penalty is negative.

    @property
    def gap(self) -> float:
        return self.point.objective - self.bound

    def try_hint(self, dual: Array) -> None:
        problem, residuals = self.problem, self.point.residuals
        # A tolerance too tight to prove must not cost the best bound that can be.
        rounding = 1e-11 * self.point.objective + 1e-12 * problem.null_objective
        promising = problem.slack(residuals, dual) <= max(self.target, rounding)
        if not (promising or self.budget):
            return
        error = self._prove(dual)
        if self.gap <= self.target:
            return
        if (
            promising
            and error <= _NEARLY_FEASIBLE
            and (problem.size <= MOST_FACTORED or not problem.penalty.least_l2)
        ):
            # An interior point keeps a little off the slopes even far from the kink. Putting such
            # rows on them leaves few to repair, and meets constraints that allow no other value.
            distance = np.minimum(dual - problem.low, problem.high - dual) / (problem.high - problem.low)
            far = distance * problem.mean(abs(residuals)) < 1e-3 * np.minimum(
                abs(residuals), self.point.objective
            )
            edges = np.where(dual - problem.low < problem.high - dual, problem.low, problem.high)
            budget, self.budget = self.budget, math.inf
            self._repair(np.where(far, edges, dual), _ROUNDS)
            self.budget = budget
        elif problem.slack(residuals, dual) < self.gap / 2:
            self._repair(dual, _ROUNDS)

    def try_smoothed(self) -> None:
        """Take the slopes of the loss with its kinks rounded; sharpen and repair them while that helps."""
        problem, residuals = self.problem, self.point.residuals
        middle, half = (problem.high + problem.low) / 2, (problem.high - problem.low) / 2
        width, dual = problem.mean(abs(residuals)) or 1.0, middle
        while self.gap > self.target and self.budget > 0 and not problem.late():
            # The limit lets a row that the last repair put on a slope leave it again.
            gap, angles = self.gap, np.arctanh(np.clip((dual - middle) / half, -0.99, 0.99))
            for _ in range(100):
                dual = middle + half * np.tanh(angles + residuals / width)
                if problem.slack(residuals, dual) <= max(gap / 8, self.target / 4):
                    break
                width /= 2
            self.budget -= 1
            self._prove(dual)
            dual = self._repair(dual, 4 * _ROUNDS)
            if self.gap > 0.9 * gap:
                return

    def _repair(self, dual: Array, rounds: int) -> Array:
        """Make X'u what the penalty asks for at the point, keeping u between the slopes."""
        problem, x = self.problem, self.point.x
        low, high, design = problem.low, problem.high, problem.design
        held, wanted = np.ones(problem.size, bool), np.zeros(problem.size)
        solved = False
        for _ in range(rounds):
            room = (dual - low) * (high - dual) / (high - low)
            rows = np.flatnonzero(room > 0).astype(np.uint32)
            self.budget -= self._round_passes(round(design.total(len(rows))), int(problem.free(x).sum()))
            if self.gap <= self.target or self.budget < 0 or problem.late():
                break
            gradient = problem.dual_gradient(x, dual)
            excess, free = self._excess(gradient)
            # A variable at zero or at a bound joins in once its constraint is broken.
            broken = held & (free | (excess != 0))
            if solved and not broken.any():
                break
            held, wanted = held & ~broken, np.where(broken, gradient - excess, wanted)
            # Rows near the kink move at the least cost, which is |r| for each unit.
            room = room[rows] / (abs(self.point.residuals[rows]) + self.gap)
            shares = problem.shares[rows]
            system = row_system(
                design.take(rows), shares * room, np.where(held, np.inf, problem.ridge), problem.late
            )
            nothing = np.zeros(len(rows))
            dx, du = system.solve(nothing, nothing, wanted - gradient)
            dual = dual.copy()
            dual[rows], length, clipped = _moved(design, dual[rows], du / shares, low[rows], high[rows])
            wanted -= length * problem.ridge * dx
            if length == 1:
                gap = self.gap
                solved = (self._prove(dual) <= 1e-14 or self.gap < gap) and not clipped
        return dual

    def _round_passes(self, rows: int, variables: int) -> float:
        """The time that a round of repair takes, in passes."""
        problem = self.problem
        if min(rows, variables) > MOST_FACTORED:
            return _ITERATIVE_PASSES + problem.factor_passes(MOST_FACTORED)
        length = problem.row_length
        gram = rows * costs.gram_row(min(rows, variables), length, problem.width, problem.device)
        return (
            3
            + gram / costs.one_pass(problem.rows, length, problem.width, problem.device)
            + problem.factor_passes(min(rows, variables))
        )

    def _excess(self, gradient: Array) -> tuple[Array, NDArray[np.bool_]]:
        """What the l1 term and the bounds cannot cancel of the gradient, and which variables are free.

        A variable counts as at zero or at a bound if a short step would take it there.
        """
        problem, x = self.problem, self.point.x
        steps = 0.01 * self.gap / problem.units**2
        ahead = problem.prox(x - steps * gradient, steps)
        x = np.where(problem.free(ahead), x, ahead)
        return problem.least_slope(Point(x, 0.0, 0.0, gradient)), problem.free(x)

    def _prove(self, dual: Array) -> float:
        """Record the bound of this dual point, once balanced, and return the relative error in X'u."""
        problem, point = self.problem, self.point
        dual = np.clip(dual, problem.low, problem.high)
        if problem.design.intercept:
            dual = self._balanced(dual)
        gradient, size = problem.dual_gradient(self.point.x, dual), math.sqrt(problem.mean(dual * dual))
        sloped = LinearPoint(point.x, point.objective, point.smooth, gradient, np.empty(0), 0.0, size)
        proof = Proof(problem, sloped, self.target)
        proof.prove(gradient, problem.slack(self.point.residuals, dual))
        self.bound = max(self.bound, proof.bound)
        errors = abs(self._excess(gradient)[0]) / (size * problem.units + 1e-300)
        return float(errors.max(initial=0.0))

    def _balanced(self, dual: Array) -> Array:
        """With a mean of zero, as a free intercept demands."""
        problem = self.problem
        low, high, imbalance = problem.low, problem.high, problem.mean(dual)
        room = (dual - low) * (high - dual) / (high - low)
        if problem.mean(room) < abs(imbalance):
            room = np.maximum(dual * math.copysign(1.0, imbalance), 0.0)  # Zero is always between the slopes.
        return np.clip(dual - imbalance / problem.mean(room) * room, low, high) if imbalance else dual


def _moved(design: Design, dual: Array, move: Array, low: Array, high: Array) -> tuple[Array, float, bool]:
    """The values after a move, its length, and whether it was clipped. It is halved until little is."""
    length, own = 1.0, abs(move).sum()
    while True:
        trial = dual + length * move
        inside = np.clip(trial, low, high)
        lost, whole = design.comm.total(abs(trial - inside).sum(), own)
        if not lost > 0.1 * length * whole or length < 1e-9:
            return inside, length, lost > 0
        length /= 2
