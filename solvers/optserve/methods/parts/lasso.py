"""Minimises a quadratic model plus the l1 term, within bounds: on its Hessian, the columns or products."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import EPSILON, Array, Indices
from optserve.factors import cholesky
from optserve.matrices.subsets import by_columns
from optserve.methods.parts import lasso_kernels as kernels
from optserve.problems.base import Curvature, FiniteSum, Point
from optserve.problems.linear import LinearProblem
from optserve.problems.penalties import soft

_ROUNDS = 200
_ROUGH_ROUNDS = 5
_MOST_PRODUCTS = 1000
_IDLE_ROUNDS = 3  # With no variable to let in. After so many, only rounding error is left.
_ROUND_WORK = 2e9  # Multiply-adds between two looks at the clock.
_LEAST_CURVATURE = 1e-10  # Of the usual. Where a column's rows have all saturated, it would have none.


@dataclass(frozen=True)
class Quadratic:
    """gradient.d + d'Hd / 2 + thresholds.|start + d| on some variables, all but H."""

    variables: Indices
    start: Array
    gradient: Array
    terms: kernels.Terms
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
        return np.maximum(diagonal + self.damping * self.usual, _LEAST_CURVATURE * self.usual)

    def free(self, x: Array) -> NDArray[np.bool_]:
        thresholds, lower, upper = self.terms
        free: NDArray[np.bool_] = ((x != 0) | (thresholds == 0)) & (lower < x) & (x < upper)
        return free


def minimise_on_hessian(model: Quadratic, hessian: Array, accuracy: float, late: Callable[[], bool]) -> Array:
    """The minimiser, to within `accuracy` times the first residual. The Hessian is damped in place.

    Coordinate descent finds most of the signs, but crawls when columns are correlated. So each round
    after it takes an exact step on the current signs, from a Cholesky factor that is updated as they
    change, and then lets in the variables that would gain most.
    """
    np.fill_diagonal(hessian, model.damped(hessian.diagonal()))
    x, slope, size = model.start.copy(), model.gradient.copy(), len(hessian)
    enough = accuracy**2 * kernels.gains(hessian, slope, x, model.terms).sum()
    if kernels.sweep_matrix(hessian, slope, x, model.terms, np.arange(size), 5 + size // 100, enough / 10):
        return x
    faces, room, idle = _Faces(hessian, model), size, 0
    for _ in range(_ROUNDS if accuracy < 0.01 else _ROUGH_ROUNDS):
        free = model.free(x)
        if not faces.descend(slope, x, free, late):
            break
        gains, left = kernels.gains(hessian, slope, x, model.terms), np.count_nonzero(free) - faces.count
        if not gains.sum() > enough:
            break
        gains[model.free(x)] = 0.0
        eager = gains.nonzero()[0]
        # Every variable that has to leave again costs a step, so let in fewer if many have just left.
        room = max(room // 2, 4) if left > 0.7 * room else 2 * room
        if len(eager) > room:
            eager = eager[(-gains[eager]).argpartition(room)[:room]]
        room, idle = max(len(eager), 4), idle + (len(eager) == 0)
        if idle == _IDLE_ROUNDS:
            break
        kernels.sweep_matrix(hessian, slope, x, model.terms, eager, 1, 0.0)
    return x


class _Faces:
    """Active-set steps."""

    def __init__(self, hessian: Array, model: Quadratic) -> None:
        self.hessian, self.model = hessian, model
        self.factor, self.order, self.count = np.empty_like(hessian), np.empty(len(hessian), np.int64), 0
        # Damping turns a flat direction, along which only the l1 term changes, into a long step to an edge.
        self.damping = 4 * EPSILON * (8 + len(hessian))

    def descend(self, slope: Array, x: Array, free: NDArray[np.bool_], late: Callable[[], bool]) -> bool:
        """Move x to the minimum on its face or on an edge of that. Says whether it is worth going on."""
        terms, before = self.model.terms, x.copy()
        self._refit(free)
        most, count = 10 + int(_ROUND_WORK / (1 + 2 * self.count**2)), self.count
        self.count = kernels.descend_faces(self.factor, self.order, count, slope, x, terms, most)
        move = x - before
        turn = self.hessian @ move
        if move.any() and not move @ (slope + turn / 2) + terms[0] @ (abs(x) - abs(before)) < 0:
            x[:] = before
            self.count, self.damping = 0, 1000 * self.damping
            return self.damping < 1e-7
        slope += turn
        if count > 500 and late():
            return False
        return count - self.count < most or self.descend(slope, x, self.model.free(x), late)

    def _refit(self, free: NDArray[np.bool_]) -> None:
        wanted = int(np.count_nonzero(free))
        # Beyond so many changes, factoring afresh is quicker.
        if wanted > 100 and wanted + self.count - 2 * free[self.order[: self.count]].sum() > 60 + wanted / 12:
            chosen = np.flatnonzero(free)
            while not (fresh := cholesky(self.hessian[chosen].take(chosen, 1), self.damping)).least_pivot:
                self.damping *= 30
                if self.damping > 1:
                    return
            self.factor[:wanted, :wanted], self.order[:wanted], self.count = fresh.lower.T, chosen, wanted
        else:
            self.count = kernels.refit_factor(
                self.hessian, self.factor, self.order, self.count, free, self.damping
            )


def minimise_on_columns(
    model: Quadratic, problem: LinearProblem, curvature: Curvature, accuracy: float, sweeps: float
) -> tuple[Array, float]:
    """Like `minimise_on_hessian`, by at most so many sweeps; and the sweeps that a digit took.

    The intercept is always at its best for the coefficients, as if the columns were centred with
    the rows' curvatures for weights. That takes no dense column, and sparse ones stay sparse.
    """
    design, intercept = problem.design.take(curvature.rows), problem.design.intercept
    own = slice(len(model.variables) - intercept)
    columns, roots = model.variables[own], np.sqrt(curvature.weights / problem.total_weight)
    design.count_pass()
    copied = by_columns(design.matrix, columns, roots)
    store, gradient, lift = (
        (copied.starts, copied.rows, copied.values),
        model.gradient[own],
        design.columns.lift[columns],
    )
    levels, squares = kernels.measure_columns(store, roots)
    height, pull = math.inf, 0.0
    if intercept:
        height = math.sqrt(model.damped(np.full(len(model.usual), roots @ roots))[-1])
        pull = model.gradient[-1] / height
    levels /= height
    gradient = gradient - pull * (levels + lift * height) if intercept else gradient
    squares = np.maximum(squares - levels**2, EPSILON * squares)
    curvatures = model.damped(np.append(squares + problem.ridge[columns], [0.0] * intercept))[own]
    arrays = (model.start[own], gradient, levels, curvatures - squares, curvatures)
    terms = (model.terms[0][own], model.terms[1][own], model.terms[2][own])
    most = int(min(sweeps, 20 + _ROUND_WORK / (len(copied.values) + 5 * len(roots))))
    # Sweeps are dear and the working set may yet be wrong, so a distant goal is left to later models.
    accuracy = accuracy if accuracy > 1e-3 else 1e-2
    w, level, done, left = kernels.sweep_columns(store, len(roots), arrays, terms, most, accuracy**2)
    read = (done + 1) * len(copied.values)
    design.work.read(read / (design.pass_rows * design.matrix.row_length or 1.0), read)
    if intercept:
        w = np.append(w, model.start[-1] - (pull + level) / height - lift @ (w - model.start[own]))
    return w, done / max(-math.log10(max(left, 1e-32)) / 2, 0.25)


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
