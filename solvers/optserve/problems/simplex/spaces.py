"""Where the rows' combinations live: among the coordinates, or in a kernel's feature space.

K holds the inner products of the signed rows there.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from optserve.arrays import EPSILON, Array
from optserve.problems.rounding import sum_error
from optserve.problems.simplex.kernels import Kernel
from optserve.problems.simplex.points import (
    Block,
    Points,
    Rows,
    Subset,
    compact,
    merged,
    squared_norms,
    translated,
)
from optserve.records import Record

Products = Iterable[tuple[Block, Array]]

_FEW, _MANY = 4, 1024  # Kernel columns: up to the first, one at a time; beyond, the second at a time.


@dataclass(frozen=True)
class Mix(Record):
    """A weighted sum of signed rows."""

    rows: Rows  # Rising.
    weights: Array
    image: Array  # Linear in the weights: the sum itself, or with a kernel, this rank's part of K p.
    noise: float  # The image is as if the weights were wrong by this much in all.

    def times(self, factor: float) -> "Mix":
        return Mix(self.rows, factor * self.weights, factor * self.image, factor * (self.noise + EPSILON))

    def plus(self, other: "Mix") -> "Mix":
        rows, places = self.rows, self.rows.searchsorted(other.rows)
        if len(rows) and (rows.take(places, mode="clip") == other.rows).all():
            weights = self.weights.copy()
        else:
            rows = merged(rows, other.rows)
            weights, places = self.on(rows), rows.searchsorted(other.rows)
        weights[places] += other.weights
        if not weights.all():
            rows, weights = rows[weights != 0], weights[weights != 0]
        return Mix(rows, weights, self.image + other.image, self.noise + other.noise + EPSILON)

    def on(self, rows: Rows) -> Array:
        """The weights of these rows."""
        if not len(self.rows):
            return np.zeros(len(rows))
        places = self.rows.searchsorted(rows)
        return np.where(
            self.rows.take(places, mode="clip") == rows, self.weights.take(places, mode="clip"), 0.0
        )


class Space(ABC):
    def __init__(self, points: Points, reach: float, longest: float) -> None:
        """`reach` is the largest norm of a row in this space, and `longest` the most entries in one."""
        self.points, self.reach = points, reach
        self.rounding = EPSILON * (16 + longest + math.sqrt(points.width))  # Of a product of two rows.

    def mix(self, rows: Rows, weights: Array) -> Mix:
        noise = sum_error(len(rows)) * float(abs(weights).sum())
        return Mix(rows, weights, self._image(rows, weights), noise)

    @abstractmethod
    def _image(self, rows: Rows, weights: Array) -> Array: ...

    @abstractmethod
    def products(self, mix: Mix) -> Products:
        """Each block, with its part of K p as a new vector."""

    @abstractmethod
    def square(self, mix: Mix) -> float:
        """p' K p."""

    @abstractmethod
    def error(self, mix: Mix, square: float) -> float:
        """The most by which `square`, or one of the `products`, is off for the point that is handed back."""

    @abstractmethod
    def ceiling(self, square: float, noise: float) -> float:
        """A bound on the true p' K p, if the weights behind `square` were wrong by `noise`."""

    @abstractmethod
    def restricted(self, subset: Subset, mix: Mix) -> tuple[Array, Array]:
        """K and K p on these rows, the first without the signs."""

    def sampled_product(self, x: Array, rng: Generator) -> Array:
        """An unbiased estimate of each unsigned row's product with x, from one column drawn by x^2."""
        points, squares = self.points, np.cumsum(x * x)
        if not (len(x) and squares[-1] > 0):
            return np.zeros(len(points.block))
        j = int(squares.searchsorted((1 - rng.random()) * squares[-1]))
        column, entries = points.block.column(j)
        points.read(points.comm.total(entries)[0] if points.sparse else points.count)
        column *= squares[-1] / x[j]
        return column


class Flat(Space):
    def _image(self, rows: Rows, weights: Array) -> Array:
        return self.points.combine(rows, weights)

    def products(self, mix: Mix) -> Products:
        self.points.read(self.points.entries)
        return ((block, block.signed(block.matrix.product(mix.image))) for block in self.points.blocks())

    def square(self, mix: Mix) -> float:
        return float((mix.image * mix.image).sum())

    def error(self, mix: Mix, square: float) -> float:
        return self.rounding * self.reach * math.sqrt(square)

    def ceiling(self, square: float, noise: float) -> float:
        return (math.sqrt(square) * (1 + self.rounding) + noise * self.reach) ** 2

    def restricted(self, subset: Subset, mix: Mix) -> tuple[Array, Array]:
        return self.points.gram(subset), subset.signs * (subset.data @ mix.image)


class Lifted(Space):
    def __init__(self, points: Points, kernel: Kernel, square: float, longest: float) -> None:
        """`square` is the largest squared norm of a row, before it is lifted."""
        super().__init__(points, math.sqrt(kernel.diagonal(np.array([square]))[0]), longest)
        self.kernel, self._entry_error = kernel, self.rounding * kernel.sensitivity(square)

    def _image(self, rows: Rows, weights: Array) -> Array:
        points, block = self.points, self.points.block
        image = np.zeros(len(block))
        points.read(len(rows) * points.entries)
        for first in range(0, len(rows), _MANY):
            subset = points.fetch(rows[first : first + _MANY])
            image += self._columns(subset, subset.signs * weights[first : first + _MANY])
        return block.signed(image)

    def _columns(self, subset: Subset, coefficients: Array) -> Array:
        block = self.points.block
        if len(coefficients) > _FEW:
            return self.kernel.expansion(self._rows, len(block), subset.data, coefficients)
        products = np.array([block.matrix.product(a) for a in _vectors(subset)])
        return coefficients @ self.kernel(products, squared_norms(subset.data), block.squares)

    def columns(self, rows: Rows) -> Array:
        """Those of K, without the signs."""
        self.points.read(len(rows) * self.points.entries)
        return self.kernel.table(self._rows, len(self.points.block), self.points.fetch(rows).data)

    def _rows(self, these: slice) -> Any:
        return translated(self.points.block.data(these), self.points.block.origin)

    def sampled_mix(self, rows: Rows, weights: Array, rng: Generator) -> Mix:
        """Its image is only an unbiased estimate, for which a few columns of the data are read."""
        block, subset = self.points.block, self.points.fetch(rows)
        columns = [
            self.kernel.estimate(lambda a=a: self.sampled_product(a, rng), block.squares, a @ a, rng)  # type: ignore[misc]
            for a in _vectors(subset)
        ]
        return Mix(rows, weights, block.signed(subset.signs * weights @ np.array(columns)), math.inf)

    def products(self, mix: Mix) -> Products:
        return [(self.points.block, mix.image.copy())]

    def square(self, mix: Mix) -> float:
        which, places = self.points.block.own(mix.rows)
        return max(self.points.comm.total(mix.weights[which] @ mix.image[places])[0], 0.0)

    def error(self, mix: Mix, square: float) -> float:
        return self._entry_error + 2 * mix.noise * self.reach**2

    def ceiling(self, square: float, noise: float) -> float:
        return square + self._entry_error + 4 * noise * self.reach**2

    def restricted(self, subset: Subset, mix: Mix) -> tuple[Array, Array]:
        data, products = compact(subset.data), np.zeros(len(subset.rows))
        which, places = self.points.block.own(subset.rows)
        products[which] = mix.image[places]
        gram = self.kernel.table(data.__getitem__, len(products), data)
        return gram, self.points.comm.all_reduce(products)


def _vectors(subset: Subset) -> Array:
    return subset.data if isinstance(subset.data, np.ndarray) else subset.data.toarray()
