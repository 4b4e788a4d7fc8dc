"""The linear model: a weighted mean of one loss at x.w + b + offset, plus a penalty on w."""

import copy
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from optserve import costs, pointwise
from optserve.arrays import Array, Indices
from optserve.factors import TRUSTED_PIVOT
from optserve.features import Features
from optserve.losses.base import Loss
from optserve.matrices import Targets
from optserve.problems import duality, rounding, separation, starts
from optserve.problems.base import Certificate, Curvature, FiniteSum, Hint, NewtonModel, Point, Sampling
from optserve.problems.design import Design
from optserve.problems.penalties import Penalty
from optserve.problems.sampling import draw
from optserve.records import changed
from optserve.spec import Names

# The gap is relative to the objective, or to this share of the objective at w = 0 if that is more.
FLOOR = 1e-9

# Above this kurtosis, few rows carry a column, and a sample must be steered to them.
_EVEN_COLUMNS = 12.0

# With this many rows a variable a Hessian is good to about 1%, and more would only take memory.
_AMPLE_ROWS = 8000


@dataclass(frozen=True)
class LinearPoint(Point):
    curvatures: Array  # Each row's weight times the loss's second derivative.
    mean_curvature: float
    slope_size: float  # Root mean square of the loss's first derivative.


@dataclass(frozen=True)
class Presentation:
    """What turns an iterate back into the user's terms."""

    names: Names
    classes: list[Any] | None
    origin: float  # Taken from y, and so owed to the intercept.
    warnings: Sequence[str] = ()


class LinearProblem(FiniteSum):
    def __init__(
        self, design: Design, targets: Targets, loss: Loss, penalty: Penalty, presentation: Presentation
    ) -> None:
        self.loss, self.penalty, self.presentation = loss, penalty, presentation
        self.width, self.size = design.width, design.width + design.intercept
        self.quadratic = loss.quadratic
        self.thresholds = self._on_coefficients(penalty.thresholds)
        self.ridge = self._on_coefficients(penalty.ridge)
        self.loop = loss.loop()
        self.box = penalty.box and penalty.box.padded(self.size)
        self._use_rows(design, targets)
        self.column_noise = rounding.column_noise(design.columns, self.rows)
        self._typical: Array | None = None
        self._of_start: list[str] = []
        self.offset_size = 0.0 if targets.offset is None else math.sqrt(self.mean(targets.offset**2))
        if (perfect := loss.perfect(targets.y)) is not None:
            self.baseline = self.mean(perfect)
        self._mean_target = self.mean(targets.y)
        self._level = self._good_level()
        self.null_objective = self._mean_loss(self._level)

    def _mean_loss(self, level: float) -> float:
        """At z = level + offset. Rows that differ only in their weights count as one."""
        targets = self.targets
        if self.loss.target != "binary" or targets.offset is not None or targets.weights is not None:
            return self.design.total(targets.total_loss(self.loop, level)) / self.total_weight
        shares = np.array([1 - self._mean_target, 1 + self._mean_target]) / 2
        return pointwise.total_loss(self.loop, *Targets(np.array([-1.0, 1.0]), shares).arguments(), level)

    def penalised(self, l2: float, l1: float) -> Self:
        """The same problem with other strengths."""
        other = copy.copy(self)
        other.penalty = replace(self.penalty, l2=float(l2), l1=float(l1))
        other.thresholds = self._on_coefficients(other.penalty.thresholds)
        other.ridge = self._on_coefficients(other.penalty.ridge)
        return other

    def _use_rows(self, design: Design, targets: Targets) -> None:
        self.design, self.targets, self.comm, self.work = design, targets, design.comm, design.work
        self.device = design.matrix.device
        self.rows, self.total_weight, self.row_length = design.extent(targets.weights)

    @property
    def names(self) -> Names:
        return self.presentation.names

    @property
    def own_share(self) -> float:
        return self.targets.total_weight / self.total_weight

    def typical_entries(self) -> Array:
        if self._typical is None:
            self._typical = rounding.typical_entries(self.design)
        return self._typical

    def _on_coefficients(self, value: Array | float) -> Array:
        values = np.zeros(self.size)
        if isinstance(value, np.ndarray) or value:
            values[: self.width] = value
        return values

    def mean(self, values: Array) -> float:
        """The weighted mean of a value for each row."""
        weights = self.targets.weights
        return (
            self.design.total(values.sum() if weights is None else float(values @ weights))
            / self.total_weight
        )

    def predictors(self, x: Array, rows: Indices | None = None) -> Array:
        """z on these rows."""
        z, offset = self.design.take(rows).product(x), self.targets.offset
        if offset is not None:
            z += offset if rows is None else offset.take(rows)
        return z

    def _good_level(self) -> float:
        """A good constant predictor."""
        if not self.design.intercept:
            return 0.0
        offset = self.targets.offset
        return self.loss.link(self._mean_target) - (0.0 if offset is None else self.mean(offset))

    def start(self) -> Array:
        x = np.zeros(self.size)
        x[self.width :] = self._level
        return self.box.clip(x) if self.box else x

    def variables(self, solution: Mapping[str, Any]) -> Array:
        """Coefficients are moved into their bounds. With no intercept given, the mean row is fitted."""
        x = self.start()
        classes, theirs = self.presentation.classes, solution.get("classes")
        sign = -1 if classes and isinstance(theirs, list) and theirs == classes[::-1] else 1
        features = Features.of(self.names.features, self.width)
        w, self._of_start = starts.matched(solution, features)
        x[: self.width] = sign * w
        x = self.box.clip(x) if self.box else x
        if self.design.intercept and (given := starts.intercept(solution, ())) is not None:
            x[-1] += sign * given - self.presentation.origin - self.design.bias(x)
        return x

    def evaluate(self, x: Array) -> LinearPoint:
        curvatures = self.design.matrix.row_buffer()
        gradient, sums = self.design.sweep(self.loop, self.targets, x, curvatures)
        loss, slopes, mean_curvature = (sums / self.total_weight).tolist()
        w = x[: self.width]
        smooth = loss + self.penalty.smooth(w)
        gradient = gradient / self.total_weight + self.ridge * x
        objective = smooth + self.penalty.nonsmooth(w)
        return LinearPoint(x, objective, smooth, gradient, curvatures, mean_curvature, math.sqrt(slopes))

    def diagonal(self, point: Point) -> Array:
        assert isinstance(point, LinearPoint)
        squares = np.append(self.design.columns.squares, 1.0)[: self.size]
        diagonal = (point.mean_curvature if point.mean_curvature > 0 else 1.0) * squares + self.ridge
        return np.where(diagonal > 0, diagonal, 1.0)

    def curvature(self, point: Point, rows: float, sampling: Sampling, rng: Generator) -> Curvature:
        assert isinstance(point, LinearPoint)
        if rows >= self.rows:
            return Curvature(None, point.curvatures, 1.0)
        factors = (point.curvatures, self._importance) if sampling == "row-norm" else ()
        chosen, stands_for = draw(len(self.design), rows * len(self.design) / self.rows, rng, *factors)
        weights = stands_for * point.curvatures.take(chosen)
        thinned, total = self.comm.all_reduce(np.array([weights @ stands_for, weights.sum()]))
        return Curvature(chosen, weights, thinned / total if total else 1.0)

    @property
    def has_even_columns(self) -> bool:
        """Whether each column is spread over so many rows that any sample stands for them all."""
        return bool(self.design.columns.peaks.max(initial=0.0) <= _EVEN_COLUMNS)

    @cached_property
    def _importance(self) -> Array | None:
        """Squared row norms with the columns standardised, unless they are bound to be much alike."""
        if self.has_even_columns:
            return None
        columns = self.design.columns
        scales = np.divide(1.0, columns.stored**2, out=np.zeros(self.width), where=columns.stored**2 > 1e-300)
        norms = self.design.row_norms(scales)
        norms += 1.0
        return norms

    def hessian(
        self, curvature: Curvature, variables: Indices | None = None, *, rough: bool = False
    ) -> Array:
        hessian = self.design.take(curvature.rows).gram(curvature.weights, variables, rough=rough)
        hessian /= self.total_weight
        hessian.flat[:: len(hessian) + 1] += self.ridge if variables is None else self.ridge[variables]
        return hessian

    def newton_model(
        self, curvature: Curvature, variables: Indices | None = None, *, rough: bool = False
    ) -> NewtonModel:
        if self.loss.convex and self.device != "cpu":
            ridge = self.ridge if variables is None else self.ridge[variables]
            weights = curvature.weights / self.total_weight
            factor = self.design.take(curvature.rows).factored_gram(weights, variables, ridge)
            if factor and factor.least_pivot > TRUSTED_PIVOT:
                return NewtonModel(curvature, factor, variables)
            rough = False  # A GPU builds it in double precision either way.
        return super().newton_model(curvature, variables, rough=rough)

    def hessian_product(self, curvature: Curvature, direction: Array) -> Array:
        self.work.count("hessian_products")
        product = self.design.take(curvature.rows).normal_product(curvature.weights, direction)
        return product / self.total_weight + self.ridge * direction

    def affordable_rows(self, passes: float, variables: int) -> float:
        rows = self._pass_cost / costs.gram_row(variables, self.row_length, self.width, self.device)
        return passes * min(rows, _AMPLE_ROWS * variables)

    def factor_passes(self, variables: int) -> float:
        """The time that a Cholesky factorisation takes, in passes, which the ranks share."""
        return self.comm.size * costs.shared_factor(variables, self.comm.size, self.device) / self._pass_cost

    @property
    def _pass_cost(self) -> float:
        return costs.one_pass(self.rows, self.row_length, self.width, self.device)

    def sample(self, rows: float, rng: Generator, *, once: bool = False) -> Self:
        """If it will be read only `once`, its rows are never copied."""
        wanted = rows * len(self.design) / self.rows
        chosen, weights = draw(len(self.design), wanted, rng, self.targets.weights, self._importance)
        targets = self.targets.take(chosen)
        weights = weights if targets.weights is None else weights * targets.weights
        design = (
            changed(self.design, matrix=self.design.matrix.take(chosen)) if once else self.design.take(chosen)
        )
        sample = self._on_rows(design, replace(targets, weights=weights))
        sample._importance = None if self._importance is None else self._importance.take(chosen)
        return sample

    def local(self) -> Self:
        return self._on_rows(self.design.local(), self.targets)

    def weighed(self, design: Design, total_weight: float) -> Self:
        """This rank's rows through a local design, with their weights taken as shares of another total."""
        other = copy.copy(self)
        other.design, other.comm, other.work, other.total_weight = (
            design,
            design.comm,
            design.work,
            total_weight,
        )
        return other

    def _on_rows(self, design: Design, targets: Targets) -> Self:
        other = copy.copy(self)
        other._use_rows(design, targets)
        return other

    def certify(self, point: Point, hint: Hint, target: float, budget: float, rng: Generator) -> Certificate:
        assert isinstance(point, LinearPoint)
        return duality.certify(self, point, hint, target, budget, rng)

    def unattained(self, point: Point, target: float, rng: Generator) -> str | None:
        return separation.explain(self, point, target, rng) if self.may_be_unattained else None

    @property
    def may_be_unattained(self) -> bool:
        return not self.loss.attained and self.penalty.spares_some

    def warnings(self, x: Array) -> list[str]:
        earlier = [*self.presentation.warnings, *self._of_start]
        columns, sizes = self.design.columns, abs(x[: self.width])
        if rounding.intercept_noise(columns, sizes) ** 2 <= 1e-8 * self.null_objective:
            return earlier
        name = self.names.feature(int((columns.levels * sizes).argmax()))
        warning = f"Column {name} lies so far from zero that predictions lose digits; subtract its mean."
        return [*earlier, warning]

    def scale(self, objective: float) -> float:
        return max(objective, FLOOR * self.null_objective, sys.float_info.min)

    def solution(self, x: Array) -> dict[str, Any]:
        intercept = float(self.design.bias(x)) + self.presentation.origin
        solution = {"coefficients": x[: self.width] + 0.0, "intercept": intercept}
        classes = self.presentation.classes
        return solution if classes is None else {**solution, "classes": classes}
