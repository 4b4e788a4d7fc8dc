"""The softmax problem. Its variables are a table with a row for each feature and a column for each class.

The intercepts are the table's last row, and as in `design` they are the predictors at the mean row.
Adding one number to a whole row of the table changes no probability.
"""

import copy
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.linalg import blas

from optserve.arrays import Array, Indices, Operator
from optserve.errors import InputError
from optserve.factors import cholesky, factorise
from optserve.features import Features
from optserve.losses.base import Loss
from optserve.matrices import Targets, blocks
from optserve.matrices.passes import Kernel
from optserve.problems import rounding, starts
from optserve.problems.base import Certificate, Curvature, FiniteSum, Hint, NewtonModel, Point, Sampling
from optserve.problems.design import Design
from optserve.problems.linear import FLOOR
from optserve.problems.penalties import Penalty
from optserve.problems.sampling import draw
from optserve.problems.softmax import duality, loops, products, separation
from optserve.problems.softmax.costs import Costs
from optserve.problems.softmax.products import centred
from optserve.spec import Names

_EVEN_COLUMNS = 12.0  # Up to this kurtosis, many rows carry every column.
_AMPLE_ROWS = 2000  # For each variable of a Hessian.


@dataclass(frozen=True)
class SoftmaxPoint(Point):
    """It keeps no probabilities, which with many classes would outweigh the data."""

    curvatures: Array  # Each row's weight times the trace of the loss's Hessian.
    slope_size: float  # Root mean square of the probability that a row's own class lacks.


@dataclass(frozen=True)
class SoftmaxCurvature(Curvature):
    """`weights` are the rows' own, times how many rows each stands for."""

    probabilities: Array


class SoftmaxProblem(FiniteSum):
    quadratic = False

    def __init__(
        self, design: Design, targets: Targets, loss: Loss, penalty: Penalty, labels: list[Any], names: Names
    ) -> None:
        self.loss, self.labels, self.names = loss, labels, names
        self.classes, self.width, self.height = len(labels), design.width, design.width + design.intercept
        self.size, self.coefficients = self.height * self.classes, self.width * self.classes
        self._use_penalty(penalty)
        self._use_rows(design, targets)
        # Not cached properties, whose lock would keep ranks that are threads out of the same round.
        self._typical: Array | None = None
        self._lone: list[int] | None = None
        self._of_start: list[str] = []
        own = np.bincount(targets.y.astype(np.intp), targets.weights, self.classes)
        shares = self.comm.all_reduce(own.astype(np.float64)) / self.total_weight
        self._levels = np.log(shares) if design.intercept else np.full(self.classes, -math.log(self.classes))
        self.null_objective = -float(shares @ self._levels)

    def penalised(self, l2: float, l1: float) -> Self:
        """The same problem with other strengths."""
        other = copy.copy(self)
        other._use_penalty(replace(self.penalty, l2=float(l2), l1=float(l1)))
        other._lone = None
        return other

    def _use_penalty(self, penalty: Penalty) -> None:
        self.penalty, self.thresholds = penalty, np.zeros(self.size)
        self.thresholds[: self.coefficients] = penalty.thresholds
        self.box = penalty.box and penalty.box.padded(self.size)
        # Whether the best coefficients of each feature add up to zero, or may as well.
        self.balanced = not (penalty.l1 or penalty.box)
        # For each feature: its l2. For each row of the table: whether it has no penalty at all.
        self.feature_ridge = np.broadcast_to(penalty.ridge, self.coefficients)[:: self.classes]
        self.spared = np.append(penalty.spares(self.coefficients)[:: self.classes], True)[: self.height]

    @property
    def ridge(self) -> Array:
        return np.append(self.feature_ridge, 0.0)[: self.height].repeat(self.classes)

    def _use_rows(self, design: Design, targets: Targets) -> None:
        self.design, self.targets, self.comm, self.work = design, targets, design.comm, design.work
        self.rows, self.total_weight, length = design.extent(targets.weights)
        self.costs = Costs(self.rows, length, self.width, self.classes, self.comm.size, design.matrix.device)

    @property
    def own_share(self) -> float:
        return self.targets.total_weight / self.total_weight

    def table(self, x: Array) -> Array:
        return x.reshape(self.height, self.classes)

    def start(self) -> Array:
        return self.inside(np.append(np.zeros(self.coefficients), centred(self._levels))[: self.size])

    def inside(self, x: Array) -> Array:
        """Within the bounds. With no penalty, shifts that change no probability do what they can first."""
        if not self.box:
            return x
        return self.box.clip(self._shifted(x, np.zeros(self.height)) if self.unpenalised else x)

    def _shifted(self, x: Array, shifts: Array) -> Array:
        """With each row of the table shifted by as nearly this much as its bounds allow."""
        table = self.table(x)
        if self.box:
            shifts = np.maximum(shifts, self.table(self.box.lower - x).max(axis=1))
            shifts = np.minimum(shifts, self.table(self.box.upper - x).min(axis=1))
        return (table + shifts[:, None]).ravel()

    def variables(self, solution: Mapping[str, Any]) -> Array:
        """Coefficients are moved into their bounds. With no intercepts given, the mean row is fitted."""
        if solution.get("classes") is not None and list(solution["classes"]) != self.labels:
            raise InputError("start was fitted to other classes than those of the target", field="start")
        features = Features.of(self.names.features, self.width)
        W, self._of_start = starts.matched(solution, features, (self.classes,))
        x, given = self.start(), W.T
        x[: self.coefficients] = (centred(given) if self.balanced else given).ravel()
        x = self.inside(x)
        if self.design.intercept and (levels := starts.intercept(solution, (self.classes,))) is not None:
            x[self.coefficients :] = centred(x[self.coefficients :] + levels - self.intercepts(self.table(x)))
        return x

    def warnings(self, x: Array) -> list[str]:
        return self._of_start

    def evaluate(self, x: Array) -> SoftmaxPoint:
        curvatures = self.design.matrix.row_buffer()
        gradient, (loss, slopes) = self._sweep(self.design, self.targets, x, curvatures)
        w = x[: self.coefficients]
        smooth = float(loss) / self.total_weight + self.penalty.smooth(w)
        gradient = self._with_ridge(gradient, self.total_weight, x)
        objective = smooth + self.penalty.nonsmooth(w)
        return SoftmaxPoint(x, objective, smooth, gradient, curvatures, math.sqrt(slopes / self.total_weight))

    def batch_gradient(self, x: Array, rows: Indices) -> Array:
        design = replace(self.design, matrix=self.design.matrix.take(rows))
        gradient, _ = self._sweep(design, self.targets.take(rows), x, np.empty(len(rows)))
        return self._with_ridge(gradient, self.total_weight * len(rows) / self.rows, x)

    def _sweep(self, design: Design, targets: Targets, x: Array, curvatures: Array) -> tuple[Array, Array]:
        loop = blocks.bind(loops.derivatives, self.classes)
        return products.sweep(design, loop, self.table(x), targets, curvatures[:, None], fills=True)

    def _with_ridge(self, sums: Array, weight: float, x: Array) -> Array:
        """sums / weight + l2 w, in place."""
        flat = sums.reshape(-1)
        flat *= 1 / weight
        if self.penalty.l2 and self.penalty.l2_factors is not None:
            flat[: self.coefficients] += self.penalty.ridge * x[: self.coefficients]
        elif self.penalty.l2 and self.coefficients:
            blas.daxpy(x, flat, n=self.coefficients, a=self.penalty.l2)
        return flat

    def diagonal(self, point: Point) -> Array:
        assert isinstance(point, SoftmaxPoint)
        return self.diagonal_at(self.design.total(point.curvatures.sum()))

    def diagonal_at(self, traces: float) -> Array:
        """It is the same for every class, so that steps keep each feature's coefficients balanced."""
        mean = traces / self.total_weight / (self.classes - 1) or 1.0
        diagonal = np.append(mean * self.design.columns.squares + self.feature_ridge, mean)[: self.height]
        return np.where(diagonal > 0, diagonal, 1.0).repeat(self.classes)

    def curvature(self, point: Point, rows: float, sampling: Sampling, rng: Generator) -> SoftmaxCurvature:
        assert isinstance(point, SoftmaxPoint)
        chosen, weights, thinning = None, self.row_weights, 1.0
        if rows < self.rows:
            factors = (point.curvatures, self.importance_of(None)) if sampling == "row-norm" else ()
            chosen, stands_for = self.draw(rows, rng, *factors)
            weights, traces = stands_for * weights[chosen], stands_for * point.curvatures[chosen]
            thinned, total = self.comm.total(traces @ stands_for, traces.sum())
            thinning = thinned / total if total else 1.0
        design, targets = self.part(chosen, weights)
        table, probabilities = self.table(point.x), design.matrix.row_buffer(self.classes)
        loop, constants = (
            blocks.bind(loops.derivatives, self.classes, True),
            products.constants(design, table),
        )
        design.count_pass()
        design.matrix.block_pass(
            loop, table[: self.width], constants, targets, probabilities, backward=False, fills=True
        )
        return SoftmaxCurvature(chosen, weights, thinning, probabilities)

    def draw(self, rows: float, rng: Generator, *factors: Array | None) -> tuple[Indices, Array]:
        """This shard's part of a sample of about so many rows."""
        return draw(len(self.design), rows * (len(self.design) / self.rows), rng, *factors)

    def part(self, rows: Indices | None, weights: Array) -> tuple[Design, Targets]:
        """These rows, with other weights."""
        return self.design.take(rows), Targets(
            self.targets.y if rows is None else self.targets.y[rows], weights
        )

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self.design)) if self.targets.weights is None else self.targets.weights

    @cached_property
    def importance(self) -> Array:
        """Squared row norms with the columns standardised, apart from those that the ridge outweighs."""
        squares = self.design.columns.stored**2 + self.feature_ridge * self.classes
        return 1 + self.design.matrix.row_norms(
            np.divide(1, squares, np.zeros(self.width), where=squares > 1e-300)
        )

    def importance_of(self, rows: Indices | None) -> Array | None:
        """For drawing among these rows. None if the columns are so even that no row can stand out."""
        if self.design.columns.peaks.max(initial=0.0) <= _EVEN_COLUMNS:
            return None
        return self.importance if rows is None else self.importance.take(rows)

    @property
    def typical_entries(self) -> Array:
        if self._typical is None:
            self._typical = rounding.typical_entries(self.design)
        return self._typical

    def hessian(
        self, curvature: Curvature, variables: Indices | None = None, *, rough: bool = False
    ) -> Array:
        assert isinstance(curvature, SoftmaxCurvature)
        variables = np.arange(self.size, dtype=np.uint32) if variables is None else variables
        design, weights = self.design.take(curvature.rows), curvature.weights / self.total_weight
        hessian = products.hessian(design, weights, curvature.probabilities, variables)
        hessian.flat[:: len(hessian) + 1] += self.ridge[variables]
        return hessian

    def hessian_product(self, curvature: Curvature, direction: Array) -> Array:
        self.work.count("hessian_products")
        return self._with_ridge(
            self.curved(loops.hessian, curvature, direction)[0], self.total_weight, direction
        )

    def curved(self, loop: Kernel, curvature: Curvature, direction: Array) -> tuple[Array, Array]:
        """A pass over the curvature's rows with a loop that reads their probabilities."""
        assert isinstance(curvature, SoftmaxCurvature)
        design, targets = self.part(curvature.rows, curvature.weights)
        bound = blocks.bind(loop, self.classes)
        return products.sweep(design, bound, self.table(direction), targets, curvature.probabilities)

    def newton_model(
        self, curvature: Curvature, variables: Indices | None = None, *, rough: bool = False
    ) -> NewtonModel:
        """Shifts of a whole row of the table, along which no gradient points, are given curvature."""
        rows = self.whole_rows(variables)
        if not self.balanced:
            rows = rows[self.spared[(rows if variables is None else variables[rows])[:, 0] // self.classes]]
        hessian, plain = self.hessian(curvature, variables), self.restricted_product(curvature, variables)
        stiffness = hessian.diagonal()[rows].max(axis=1, initial=0.0)[:, None] / self.classes
        hessian[rows[:, :, None], rows[:, None, :]] += stiffness[:, :, None]

        def product(part: Array) -> Array:
            image = plain(part)
            image[rows] += stiffness * part[rows].sum(axis=1, keepdims=True)
            return image

        return NewtonModel(curvature, factorise(hessian, product), variables)

    def whole_rows(self, variables: Indices | None) -> NDArray[np.intp]:
        """For each row of the table that these variables fill, its places among them."""
        if variables is None:
            return np.arange(self.size).reshape(-1, self.classes)
        features = variables // self.classes
        return np.flatnonzero(np.bincount(features)[features] == self.classes).reshape(-1, self.classes)

    def intercept_solver(self, p: Array) -> Operator:
        """Solves with the Hessian's block on the intercepts, for right sides that add up to zero."""
        weighted = p if self.targets.weights is None else p * self.targets.weights[:, None]
        block = self.comm.all_reduce(weighted.T @ p / -self.total_weight)
        np.fill_diagonal(block, 0.0)
        np.fill_diagonal(block, -block.sum(axis=1))
        # The best determined intercept is held at zero.
        held = int(block.diagonal().argmax())
        block[held], block[:, held] = 0.0, 0.0
        factor, others = cholesky(block, 1e-13), np.arange(self.classes) != held
        return lambda right: factor.solve(right * others)

    def affordable_rows(self, passes: float, variables: int) -> float:
        return passes * min(self.costs.one_pass / self.costs.hessian_row(variables), _AMPLE_ROWS * variables)

    def sample(self, rows: float, rng: Generator) -> Self:
        chosen, stands_for = self.draw(rows, rng, self.targets.weights, self.importance_of(None))
        sample = copy.copy(self)
        sample._use_rows(*self.part(chosen, stands_for * self.row_weights[chosen]))
        if "importance" in vars(self):
            sample.importance = self.importance[chosen]
        return sample

    def local(self) -> Self:
        local = copy.copy(self)
        local._use_rows(self.design.local(), self.targets)
        return local

    def certify(self, point: Point, hint: Hint, target: float, budget: float, rng: Generator) -> Certificate:
        assert isinstance(point, SoftmaxPoint)
        return duality.certify(self, point, hint, target, budget, rng)

    def unattained(self, point: Point, target: float, rng: Generator) -> str | None:
        assert isinstance(point, SoftmaxPoint)
        return separation.explain(self, point, target, rng) if self.penalty.spares_some else None

    @property
    def lone_columns(self) -> list[int]:
        """Those that each separate some classes."""
        if self._lone is None:
            self._lone = separation.Search(self).lone_columns()
        return self._lone

    @property
    def unpenalised(self) -> bool:
        return not (self.penalty.l2 or self.penalty.l1)

    def scale(self, objective: float) -> float:
        return max(objective, FLOOR * self.null_objective, sys.float_info.min)

    def solution(self, x: Array) -> dict[str, Any]:
        """The intercepts add up to zero. With no penalty so do a feature's coefficients, bounds allowing."""
        if self.penalty.spares_some:
            x = self.inside(self._shifted(x, -self.table(x).mean(axis=1) * self.spared))
        table = self.table(x)
        W = table[: self.width]
        intercepts = centred(self.intercepts(table))
        return {"coefficients": np.add(W.T, 0.0, order="C"), "intercept": intercepts, "classes": self.labels}

    def intercepts(self, table: Array) -> Array:
        """For the user's own columns."""
        return self.design.bias(table) if self.design.intercept else np.zeros(self.classes)
