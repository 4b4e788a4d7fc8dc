"""Kernel functions, on rows' inner products and squared norms."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from optserve import threads
from optserve.arrays import Array
from optserve.elementary import exp
from optserve.jit import kernel
from optserve.problems.simplex.points import compact, inner_products, squared_norms

_TILE_ENTRIES = 2**17  # A tile of the kernel matrix stays in cache.
_TILE_CENTERS = 256


class Kernel(ABC):
    stationary: ClassVar[bool]  # Unchanged if all rows move together.

    @abstractmethod
    def __call__(self, products: Array, squares: Array, other_squares: Array) -> Array:
        """From a matrix of products, which it may overwrite, and the squares for its rows and columns."""

    @abstractmethod
    def estimate(self, product: Callable[[], Array], squares: Array, square: float, rng: Generator) -> Array:
        """An unbiased column, from independent unbiased estimates of one row's products with all."""

    @abstractmethod
    def sensitivity(self, square: float) -> float:
        """An entry's error for each unit of relative error in products, on rows of this squared norm."""

    @abstractmethod
    def diagonal(self, squares: Array) -> Array: ...

    def table(self, rows: Callable[[slice], Any], count: int, centers: Any) -> Array:
        """The kernel between each of `count` rows and each centre."""
        squares, centers = squared_norms(centers), compact(centers)
        out, height = np.empty((count, len(squares))), max(_TILE_ENTRIES // len(squares), _TILE_CENTERS // 2)

        def part(start: int, stop: int) -> None:
            for first in range(start, stop, height):
                X = compact(rows(these := slice(first, min(first + height, stop))))
                out[these] = self(inner_products(X, centers), squared_norms(X), squares)

        threads.split(part, count, count * (centers.size / 8 + 20 * len(squares)))
        return out

    def expansion(self, rows: Callable[[slice], Any], count: int, centers: Any, coefficients: Array) -> Array:
        """For each of `count` rows, the sum over the centres of coefficient times kernel."""
        out, squares, centers = np.zeros(count), squared_norms(centers), compact(centers)
        groups = [slice(first, first + _TILE_CENTERS) for first in range(0, len(squares), _TILE_CENTERS)]
        tiles = [(centers[these], squares[these], coefficients[these]) for these in groups]
        height = _TILE_ENTRIES // max(min(len(squares), _TILE_CENTERS), 32)

        def part(start: int, stop: int) -> None:
            for first in range(start, stop, height):
                these = slice(first, min(first + height, stop))
                X = compact(rows(these))
                own = squared_norms(X)
                for some, theirs, factors in tiles:
                    out[these] += factors @ self(inner_products(some, X), theirs, own)

        threads.split(part, count, count * (centers.size / 8 + 20 * len(squares)))
        return out


@dataclass(frozen=True)
class Polynomial(Kernel):
    degree: int
    constant: float

    stationary = False

    def __call__(self, products: Array, squares: Array, other_squares: Array) -> Array:
        products += self.constant
        power = products.copy()
        for _ in range(self.degree - 1):  # Many times as fast as a call of pow.
            power *= products
        return power

    def diagonal(self, squares: Array) -> Array:
        return self(squares.copy(), squares, squares)

    def estimate(self, product: Callable[[], Array], squares: Array, square: float, rng: Generator) -> Array:
        column = np.ones(len(squares))
        for _ in range(self.degree):
            column *= product() + self.constant
        return column

    def sensitivity(self, square: float) -> float:
        return float(self.degree * np.float64(square + self.constant) ** self.degree)


@kernel
def _gaussian(products: Array, squares: Array, other_squares: Array, scale: float) -> None:
    for i in range(len(squares)):
        row, half = products[i], squares[i] / 2
        for j in range(len(other_squares)):
            row[j] = exp(min((row[j] - half - other_squares[j] / 2) * scale, 0.0))


@dataclass(frozen=True)
class Gaussian(Kernel):
    bandwidth: float

    stationary = True

    def __call__(self, products: Array, squares: Array, other_squares: Array) -> Array:
        products = np.ascontiguousarray(products)
        _gaussian(products, squares, other_squares, self.bandwidth**-2)
        return products

    def diagonal(self, squares: Array) -> Array:
        return np.ones(len(squares))

    def estimate(self, product: Callable[[], Array], squares: Array, square: float, rng: Generator) -> Array:
        # exp(z) is e times the mean of z^N, for N drawn from Poisson(1).
        column: Array = np.exp(1 - (squares + square) / (2 * self.bandwidth**2))
        for _ in range(rng.poisson()):
            column *= product() / self.bandwidth**2
        return column

    def sensitivity(self, square: float) -> float:
        return 1 + 2 * square / self.bandwidth**2
