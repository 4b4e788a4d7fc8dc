"""Minimises a quadratic model plus the l1 term, within bounds: on its Hessian, the columns or products."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.matrices.column_copies import ColumnCopy
from optserve.methods.parts import column_sweeps, faces
from optserve.methods.parts.lasso_kernels import Terms
from optserve.methods.parts.stored_rows import Model
from optserve.problems.base import Curvature, FiniteSum, Point
from optserve.problems.linear import LinearProblem
from optserve.problems.penalties import soft

_MOST_PRODUCTS = 1000
_ROUND_WORK = 2e9  # Multiply-adds between two looks at the clock.
LEAST_CURVATURE = 1e-10  # Of the usual. Where a column's rows have all saturated, it would have none.


@dataclass(frozen=True)
class Quadratic:
    """gradient.d + d'Hd / 2 + thresholds.|start + d| on some variables, all but H."""

    variables: Indices
    start: Array
    gradient: Array
    terms: Terms
    usual: Array  # The size of H's diagonal where the loss has its mean curvature.
    damping: float  # The share of `usual` that is added to that diagonal.

    @staticmethod
    def at(problem: FiniteSum, point: Point, variables: Indices, usual: Array, damping: float) -> "Quadratic":
        box, wide = problem.box, np.full(len(variables), np.inf)
        lower, upper = (box.lower[variables], box.upper[variables]) if box else (-wide, wide)
        terms = (problem.thresholds[variables], lower, upper)
        return Quadratic(
            variables, point.x[variables], point.gradient[variables], terms, usual[variables], damping
        )

    def linear_change(self, x: Array) -> float:
        """The model at x less that at the start, but for its curvature."""
        return float(self.gradient @ (x - self.start) + self.terms[0] @ (abs(x) - abs(self.start)))

    def damped(self, diagonal: Array) -> Array:
        return np.maximum(diagonal + self.damping * self.usual, LEAST_CURVATURE * self.usual)

    def free(self, x: Array) -> NDArray[np.bool_]:
        thresholds, lower, upper = self.terms
        free: NDArray[np.bool_] = ((x != 0) | (thresholds == 0)) & (lower < x) & (x < upper)
        return free


def minimise_on_hessian(model: Quadratic, hessian: Array, accuracy: float, late: Callable[[], bool]) -> Array:
    """The minimiser, to within `accuracy` times the first residual. The Hessian is damped in place."""
    np.fill_diagonal(hessian, model.damped(hessian.diagonal()))
    x = model.start.copy()
    faces.minimise(hessian, faces.new_faces(len(x)), model.gradient.copy(), x, model.terms, accuracy, late)
    return x


def minimise_on_columns(
    model: Quadratic, problem: LinearProblem, curvature: Curvature, accuracy: float, most: float
) -> tuple[Array, float]:
    """Like `minimise_on_hessian`, by at most so many sweeps; and the sweeps that a digit took."""
    design, own = problem.design.take(curvature.rows), int(problem.design.intercept)
    members, height = np.arange(len(model.variables)), len(design)
    order = np.roll(members, own)  # The kernels take the intercept first.
    columns, roots = model.variables[order[own:]], np.sqrt(curvature.weights / problem.total_weight)
    design.count_pass()
    copy = ColumnCopy(design.matrix, len(members))
    if own:
        copy.add_ones()
    copy.extend(columns)
    weighed = column_sweeps.unweighed(copy.store, height)
    column_sweeps.weigh(copy.store, members[own:], roots, weighed)
    # They also take it for the columns as they are stored.
    lift, gradient, start = design.columns.lift[columns], model.gradient[order], model.start[order]
    gradient[own:] -= gradient[:own].sum() * lift
    ridge = (problem.ridge[model.variables] + model.damped(0 * model.usual))[order]
    terms = (model.terms[0][order], model.terms[1][order], model.terms[2][order])
    swept, level = (
        Model(start, gradient, ridge, terms, start.copy()),
        float(roots @ roots + ridge[:own].sum()),
    )
    most = int(min(most, 20 + _ROUND_WORK / (copy.starts[-1] + 5 * height)))
    # Sweeps are dear and the working set may yet be wrong, so a distant goal is left to later models.
    share = accuracy**2 if accuracy > 1e-3 else 1e-4
    _, pace, read = column_sweeps.sweep(
        weighed, members, height, (own, level), swept, column_sweeps.no_block(), (most, share, 0.0)
    )
    design.work.read(read / (design.pass_rows * design.matrix.row_length or 1.0), read)
    swept.goal[:own] -= lift @ (swept.goal - start)[own:]
    return np.roll(swept.goal, -own), pace


def minimise_by_products(
    model: Quadratic, problem: LinearProblem, curvature: Curvature, accuracy: float, products: float
) -> tuple[Array, float]:
    """Like `minimise_on_columns`, by FISTA with restarts, which takes one Hessian product a step."""
    thresholds, lower, upper = model.terms
    plain, added = problem.restricted_product(curvature, model.variables), model.damped(0 * model.usual)
    accuracy, most = max(accuracy, 1e-3), min(products, _MOST_PRODUCTS)
    # Each point goes with the model's slope there, which is linear in it.
    last = ahead = np.array([model.start, model.gradient])
    stiffness, momentum, first, left, done = 1.0, 1.0, 0.0, 1.0, 0
    while left > accuracy**2 and not (first and (done >= most or problem.late())):
        metric, done = stiffness * model.usual, done + 1
        x = np.clip(soft(ahead[0] - ahead[1] / metric, thresholds / metric), lower, upper)
        if not (length := float((move := x - ahead[0]) @ (model.usual * move))):
            break
        turn = plain(move) + added * move
        if stiffness < (bend := float(move @ turn) / length) < math.inf:
            stiffness = 1.5 * bend
            continue
        first = first or stiffness**2 * length
        left, point = stiffness**2 * length / first, np.array([x, ahead[1] + turn])
        momentum = 1.0 if move @ (metric * (x - last[0])) < 0 else momentum
        following = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        last, ahead, momentum = point, point + (momentum - 1) / following * (point - last), following
        stiffness *= 0.95
    return last[0], done / max(-math.log10(max(left, 1e-32)) / 2, 0.25)
