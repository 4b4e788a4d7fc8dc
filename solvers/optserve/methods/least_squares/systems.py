"""Least squares as a linear system (T'T + ridge) v = right, where T has more rows than columns.

T is the centred data with each row times the root of its weight; or, if the data is wide, its
transpose, and then the coefficients are T v. So a method is written once for both shapes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from optserve import costs
from optserve.arrays import Array, Operator
from optserve.factors import Factor, InverseFactor, singular
from optserve.matrices import DenseMatrix, moments
from optserve.matrices.algebra import Table, add_outer
from optserve.matrices.transposes import transpose
from optserve.methods.parts.sketches import centring, count_sketch
from optserve.problems.base import Curvature, Point
from optserve.problems.linear import LinearPoint, LinearProblem
from optserve.records import Record

_BLUR = 1e-14  # Of a column's size: what a factorisation cannot tell from zero.
_LAST_DIGITS = 4e-16  # Of a column's level.


class OutOfTime(Exception):
    """The solve was cancelled or reached its time limit in the middle of a step."""


@dataclass(frozen=True)
class Fit(Record):
    """A value of the unknown v, the iterate that it stands for, and right - (T'T + ridge) v."""

    unknown: Array
    iterate: Point | Array
    residual: Array


class System(ABC):
    """T is the stored entries, which may be sparse, plus the centring term outer(left, right)."""

    length: int  # T's rows on this shard.
    left: Array
    right: Array
    ridge: Array
    units: Array  # The size of each column of T.
    blur: Array  # A direction v is null if |T v| is below |blur * v|.

    def __init__(self, problem: LinearProblem) -> None:
        self.problem, self.design = problem, problem.design
        self.algebra = self.design.matrix.algebra

    @property
    def size(self) -> int:
        return len(self.ridge)

    @cached_property
    def weights(self) -> Array:
        weights = self.problem.targets.weights
        return np.ones(len(self.design)) if weights is None else weights

    @cached_property
    def roots(self) -> Array:
        return np.sqrt(self.weights / self.problem.total_weight)

    @abstractmethod
    def first(self, point: Point) -> Fit:
        """Where to begin, given the solve's starting point."""

    @abstractmethod
    def moved(self, fit: Fit, move: Array) -> Fit:
        """The residual is computed afresh, from the data."""

    @abstractmethod
    def reached(self, fit: Fit, move: Array) -> Point:
        """Where the move leads, for when no residual is wanted."""

    @abstractmethod
    def gram(self, *, rough: bool = False) -> Array:
        """T'T + ridge. If `rough`, single precision will do."""

    @abstractmethod
    def stored(self, start: int, stop: int) -> Table:
        """A dense copy of these rows of T, without the centring term."""

    @abstractmethod
    def _normal_product(self, vector: Array) -> Array: ...

    def factored_gram(self) -> InverseFactor | None:
        """`gram`, if the matrix's device can build and factor it."""
        return None

    def shortening(self, factor: Factor) -> Operator:
        """Turns a move into the one with the shortest coefficients and the same effect on the fit."""
        return lambda move: move

    def product(self, vector: Array) -> Array:
        """(T'T + ridge) times a vector, through the data."""
        self.check_time()
        self.problem.work.count("hessian_products")
        return self._normal_product(vector) + self.ridge * vector

    def norm(self, vector: Array) -> float:
        return float(np.linalg.norm(self.units * vector))

    def block(self, start: int, stop: int) -> Table:
        return self.algebra.add_outer(self.stored(start, stop), self.left[start:stop], self.right)

    def spans(self, rows: int, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, int]]:
        """T's rows, so many at a time, for as long as there is time. Call `check_time` afterwards."""
        stop = self.length if stop is None else stop
        for first in range(start, stop, rows):
            if first == start or self.problem.seconds_left() > 0:
                yield first, min(first + rows, stop)

    def check_time(self) -> None:
        if self.problem.late():
            raise OutOfTime

    @property
    def triangle_passes(self) -> float:
        """The time that T's Householder QR takes."""
        matrix = self.design.matrix
        one_pass = costs.one_pass(len(matrix), matrix.row_length, matrix.width)
        own = self.length * costs.triangle_row(self.size) / one_pass
        return self.design.total(own) / self.problem.comm.size


class Tall(System):
    """The normal equations. The unknown is the iterate, and the residual is minus its gradient."""

    def __init__(self, problem: LinearProblem) -> None:
        super().__init__(problem)
        columns, size = self.design.columns, problem.size
        stored, levels = np.append(columns.stored, 1.0)[:size], np.append(columns.levels, 0.0)[:size]
        self.length, self.right = len(self.design), centring(self.design)
        # An empty column has no gradient, so a ridge keeps the system regular and changes nothing.
        self.ridge = np.where(stored**2 + problem.ridge > 0, problem.ridge, 1.0)
        self.units = np.sqrt(stored**2 + self.ridge)
        self.blur = _BLUR * self.units + _LAST_DIGITS * levels * (stored > 0)

    @cached_property
    def curvature(self) -> Curvature:
        return Curvature(None, self.weights, 1.0)

    def is_fused(self, *, rough: bool) -> bool:
        """Whether to use `at_start`."""
        return self.problem.comm.size == 1 and moments.pays(self.design.matrix, rough=rough)

    def at_start(self, *, rough: bool = False) -> tuple[Point, Array]:
        """The point with no coefficients and `gram`, from one pass."""
        problem, design, x = self.problem, self.design, self.problem.start()
        design.count_pass()
        slopes, units = design.constant(x) - problem.targets.y, design.columns.stored if rough else None
        gram, gradient = moments.moments(design.matrix, problem.targets.weights, slopes, units)
        gram = gram[: self.size, : self.size] / problem.total_weight
        gradient /= problem.total_weight
        if design.intercept:
            # By its own sums, not the exact means, so that a rough matrix stays that of nearby rows.
            lift = np.append(design.columns.lift, 0.0)
            other = gram[-1] + gram[-1, -1] / 2 * lift
            gram = add_outer(add_outer(gram, lift, other), other, lift)
            gradient += lift * gradient[-1]
        gram.flat[:: self.size + 1] += self.ridge
        loss = problem.null_objective
        return LinearPoint(x, loss, loss, gradient[: self.size], self.weights, 1.0, math.sqrt(2 * loss)), gram

    @property
    def left(self) -> Array:  # type: ignore[override]
        return self.roots

    def first(self, point: Point) -> Fit:
        return Fit(point.x, point, -point.gradient)

    def moved(self, fit: Fit, move: Array) -> Fit:
        return self.first(self.reached(fit, move))

    def reached(self, fit: Fit, move: Array) -> Point:
        return self.problem.evaluate(fit.unknown + move)

    def shortening(self, factor: Factor) -> Operator:
        if not singular(factor):
            return super().shortening(factor)
        involved = np.linalg.norm(factor.flat, axis=1) > 1e-9
        null = np.linalg.qr(factor.flat * (involved / factor.units)[:, None])[0]

        def shortened(move: Array) -> Array:
            shorter: Array = move - null @ (move @ null)
            # Among columns of very different sizes, short coefficients can mean terms that cancel.
            cancels = self.norm(shorter) > 1e3 * self.norm(move)
            return move if cancels else shorter

        return shortened

    def careful_residual(self, fit: Fit) -> Array:
        """Sum the gradient in short runs of rows, since its error reaches v times the squared condition."""
        problem, rows = self.problem, np.arange(self.length, dtype=np.uint32)
        misses = self.curvature.weights * (problem.targets.y - problem.predictors(fit.unknown))
        run = max(16, self.length * self.size >> 18)
        self.design.count_pass()
        sums = self.algebra.here(count_sketch(self.design, rows, rows // run, misses, self.length // run + 1))
        total = problem.comm.all_reduce(np.ascontiguousarray(sums.T).sum(axis=1))
        return total / problem.total_weight - problem.ridge * fit.unknown

    def gram(self, *, rough: bool = False) -> Array:
        if self.is_fused(rough=rough):
            return self.at_start(rough=rough)[1]
        gram = self.problem.hessian(self.curvature, rough=rough)
        gram.flat[:: self.size + 1] += self.ridge - self.problem.ridge
        return gram

    def factored_gram(self) -> InverseFactor | None:
        return self.design.factored_gram(self.curvature.weights / self.problem.total_weight, None, self.ridge)

    def stored(self, start: int, stop: int) -> Table:
        rows, places = self.algebra.zeros(stop - start, self.size), np.arange(stop - start, dtype=np.uint32)
        self.design.matrix.add_rows(places + start, places, self.roots[start:stop], rows)
        return rows

    def _normal_product(self, vector: Array) -> Array:
        return self.design.normal_product(self.curvature.weights, vector) / self.problem.total_weight


class Wide(System):
    """The dual equations, with an unknown for each row. With no l2 they give the shortest solution."""

    def __init__(self, problem: LinearProblem) -> None:
        super().__init__(problem)
        columns, rows = self.design.columns, len(self.design)
        sizes, scales = columns.stored, np.ones(problem.width)
        if problem.penalty.l2 and problem.penalty.l2_factors is not None:
            scales = problem.penalty.l2_factors**-0.5
        if not problem.penalty.l2 and sizes.max() > 1e10 * sizes[sizes > 0].min(initial=np.inf):
            # Any metric gives an exact fit, and in the user's the small columns would be lost.
            scales = 1 / np.where(sizes > 0, sizes, 1.0)
        unit = float(np.linalg.norm(sizes * scales)) / rows**0.5 or 1.0
        # The intercept joins as one more column. It starts at its best value and is orthogonal to
        # the rest, so all that it does is to fill the gap that centring leaves in T's rank.
        self.scales: Array = np.append(scales, unit)[: problem.size]
        self.length, self.left, self.right = problem.size, centring(self.design) * self.scales, self.roots
        self.ridge = np.full(rows, problem.penalty.l2)
        self.units = np.sqrt(unit**2 + self.ridge)
        levels = float(np.linalg.norm(columns.levels * scales * (sizes > 0))) / rows**0.5
        self.blur = _BLUR * self.units + _LAST_DIGITS * levels
        self._unit = unit
        self._table = transpose(self.design.matrix, self.roots, self.scales)

    def first(self, point: Point) -> Fit:
        x = self.problem.start()
        return Fit(np.zeros(self.size), x, self.roots * (self.problem.targets.y - self.design.constant(x)))

    def moved(self, fit: Fit, move: Array) -> Fit:
        assert not isinstance(fit.iterate, Point)
        unknown, x = fit.unknown + move, fit.iterate + self._coefficients(move)
        residual = self.roots * (self.problem.targets.y - self.problem.predictors(x))
        return Fit(unknown, x, residual - self.ridge * unknown)

    def gram(self, *, rough: bool = False) -> Array:
        self.design.count_pass()
        matrix, roots = self.design.matrix, self.roots
        if isinstance(matrix, DenseMatrix):
            scales = self.scales[: matrix.width] / self._unit
            both = moments.row_moments(matrix, scales, self.design.columns.lift, rough=rough)
            sized = roots * self._unit**2
            gram, other = both[:-1, :-1] * roots, both[-1, :-1] * sized
            gram *= sized[:, None]
            square = (both[-1, -1] + 1) * self._unit**2  # Of `left`, and as rough as the rest.
        else:
            gram, other, square = self._table.gram(), self._table.combined(self.left), self.left @ self.left
        if self.design.intercept:
            other += square / 2 * self.right
            add_outer(add_outer(gram, other, self.right), self.right, other)
        gram.flat[:: self.size + 1] += self.ridge
        return gram

    def reached(self, fit: Fit, move: Array) -> Point:
        assert not isinstance(fit.iterate, Point)
        return self.problem.evaluate(fit.iterate + self._coefficients(move))

    def stored(self, start: int, stop: int) -> Table:
        return self._table.rows(start, stop)

    def _coefficients(self, vector: Array) -> Array:
        return np.square(self.scales) * self.design.transposed_product(self.roots * vector)

    def _normal_product(self, vector: Array) -> Array:
        return self.roots * self.design.product(self._coefficients(vector))


def system_of(problem: LinearProblem) -> System:
    is_gapped = problem.penalty.l2 and not problem.penalty.least_l2
    wide = problem.rows < problem.size and problem.comm.size == 1 and not is_gapped
    return Wide(problem) if wide else Tall(problem)
