"""Proximal Newton on a working set."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array, Indices
from optserve.factors import factorise
from optserve.methods import needs
from optserve.methods.base import Method, Stuck
from optserve.methods.parts.lasso import minimise_quadratic
from optserve.methods.parts.line_search import armijo
from optserve.methods.second_order.newton import NewtonState
from optserve.problems.base import FiniteSum, NewtonModel, Point

_FIRST_SET = 64
_LARGEST_SET = 6000
_ROWS_PER_VARIABLE = 50


@dataclass(frozen=True)
class ProxNewtonState(NewtonState):
    effort: float  # Passes that the next Hessian may cost.
    decrease: float  # What the last step predicted.
    damping: float  # Raised when a step has to be cut, and soon gone when steps are whole.


@dataclass(frozen=True)
class ProxNewton(Method[FiniteSum, ProxNewtonState]):
    """Proximal Newton (Lee, Sun and Saunders, 2014), for l1 penalties.

    A step minimises the quadratic model plus the l1 term by coordinate descent, then backtracks.
    We keep to a working set: the non-zero variables and as many of the worst violators of
    optimality. On tall data the Hessian comes from a row sample, which grows if steps are slow.
    """

    name = "prox-newton"
    needs = (needs.convex, needs.smooth_loss, needs.no_bounds)

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> ProxNewtonState:
        return ProxNewtonState(problem.evaluate(x), None, effort=1.0, decrease=np.inf, damping=0.0)

    def step(self, problem: FiniteSum, state: ProxNewtonState, rng: Generator) -> ProxNewtonState:
        point = state.iterate
        chosen = _working_set(problem, point)
        rows = max(
            _ROWS_PER_VARIABLE * len(chosen) * state.effort,
            problem.affordable_rows(state.effort, len(chosen)),
        )
        curvature = problem.curvature(point, rows, "row-norm", rng)
        hessian, thresholds = problem.hessian(curvature, chosen), problem.thresholds[chosen]
        # Where a column's rows have all saturated, the model would send its coefficient to infinity.
        usual = problem.diagonal(point)[chosen]
        np.fill_diagonal(hessian, np.maximum(hessian.diagonal() + state.damping * usual, 1e-10 * usual))
        problem.work.count("prox_calls")
        goal = minimise_quadratic(hessian, point.gradient[chosen], point.x[chosen], thresholds)
        direction = np.zeros(problem.size)
        direction[chosen] = goal - point.x[chosen]
        slope = float(point.gradient @ direction + thresholds @ (abs(goal) - abs(point.x[chosen])))
        moved, length = armijo(problem, point, direction, slope)
        free = (moved.x[chosen] != 0) | (thresholds == 0)
        factor = factorise(hessian[np.ix_(free, free)], problem.restricted_product(curvature, chosen[free]))
        model = NewtonModel(curvature, factor, chosen[free])
        slow = length < 1 or -slope > 0.3 * state.decrease
        damping = state.damping / 10 if length == 1 else max(4 * state.damping, 1e-4)
        return ProxNewtonState(moved, model, min(state.effort * (2 if slow else 1), 1e9), -slope, damping)


def _working_set(problem: FiniteSum, point: Point) -> Indices:
    kept = (point.x != 0) | (problem.thresholds == 0)
    if kept.sum() > _LARGEST_SET:
        raise Stuck(f"more than {_LARGEST_SET:,} coefficients are free, too many for a dense Hessian")
    violation = np.where(
        kept, 0.0, (abs(point.gradient) - problem.thresholds) / np.sqrt(problem.diagonal(point))
    )
    violators = np.flatnonzero(violation > 0)
    room = int(np.clip(kept.sum(), _FIRST_SET, _LARGEST_SET // 4))
    if len(violators) > room:
        violators = violators[np.argpartition(-violation[violators], room)[:room]]
    kept[violators] = True
    return np.flatnonzero(kept).astype(np.uint32)
