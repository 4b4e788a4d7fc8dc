"""Kernel functions, on rows' inner products and squared norms."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from optserve import threads
from optserve.arrays import Array
from optserve.problems.simplex.points import compact, inner_products, squared_norms

_TILE_ENTRIES = 2**17  # A tile of the kernel matrix stays in cache.


class Kernel(ABC):
    stationary: ClassVar[bool]  # Unchanged if all rows move together.

    @abstractmethod
    def __call__(self, products: Array, squares: Array, other_squares: Array) -> Array:
        """It may overwrite the products."""

    @abstractmethod
    def estimate(self, product: Callable[[], Array], squares: Array, square: float, rng: Generator) -> Array:
        """An unbiased column, from independent unbiased estimates of one row's products with all."""

    @abstractmethod
    def sensitivity(self, square: float) -> float:
        """An entry's error for each unit of relative error in products, on rows of this squared norm."""

    def diagonal(self, squares: Array) -> Array:
        return self(squares.copy(), squares, squares)

    def expansion(self, rows: Callable[[slice], Any], count: int, centers: Any, coefficients: Array) -> Array:
        """For each of `count` rows, the sum over the centres of coefficient times kernel."""
        out, squares, centers = np.empty(count), squared_norms(centers), compact(centers)
        tile = max(512, _TILE_ENTRIES // len(squares))

        def part(start: int, stop: int) -> None:
            for first in range(start, stop, tile):
                these = slice(first, min(first + tile, stop))
                X = compact(rows(these))
                out[these] = (
                    self(inner_products(X, centers), squared_norms(X)[:, None], squares) @ coefficients
                )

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

    def estimate(self, product: Callable[[], Array], squares: Array, square: float, rng: Generator) -> Array:
        column = np.ones(len(squares))
        for _ in range(self.degree):
            column *= product() + self.constant
        return column

    def sensitivity(self, square: float) -> float:
        return float(self.degree * np.float64(square + self.constant) ** self.degree)


@dataclass(frozen=True)
class Gaussian(Kernel):
    bandwidth: float

    stationary = True

    def __call__(self, products: Array, squares: Array, other_squares: Array) -> Array:
        products -= squares / 2
        products -= other_squares / 2
        products *= self.bandwidth**-2
        return np.exp(np.minimum(products, 0.0, out=products), out=products)

    def estimate(self, product: Callable[[], Array], squares: Array, square: float, rng: Generator) -> Array:
        # exp(z) is e times the mean of z^N, for N drawn from Poisson(1).
        column: Array = np.exp(1 - (squares + square) / (2 * self.bandwidth**2))
        for _ in range(rng.poisson()):
            column *= product() / self.bandwidth**2
        return column

    def sensitivity(self, square: float) -> float:
        return 1 + 2 * square / self.bandwidth**2
