"""The linear model whose loss is not convex: it has no bound, and its rows' curvatures may be negative."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array, Indices
from optserve.problems.base import Curvature, Point, Sampling
from optserve.problems.linear import LinearPoint, LinearProblem
from optserve.spectrum import Eigenpair


class NonconvexProblem(LinearProblem):
    """The solver's intercept is the predictor at the mean row, b + means.w; the tests are in w and b."""

    has_bound = False

    @cached_property
    def _means(self) -> Array:
        """The columns' means, and 0 for the intercept; all 0 if there is none."""
        if not self.design.intercept:
            return np.zeros(self.size)
        return np.append(self.design.columns.means, 0.0)

    def gradient_norm(self, point: Point) -> float:
        gradient = point.gradient + self._means * point.gradient[-1:].sum()
        return super().gradient_norm(Point(point.x, point.objective, point.smooth, gradient))

    def is_flat(self, point: Point) -> bool:
        """A column in tiny units has a tiny gradient anywhere, so standardised columns must pass as well."""
        if not super().is_flat(point):
            return False
        slope, sizes = self.least_slope(point), np.append(self.design.columns.squares, 1.0)[: self.size]
        sizes += self.ridge
        return math.sqrt(slope @ (slope / np.where(sizes > 0, sizes, 1.0))) <= self.stop.gradient_tolerance

    def least_curvature(self, point: Point, rng: Generator, budget: float = math.inf) -> Eigenpair:
        curvature, free = self.curvature(point, math.inf, "uniform", rng), self.free_variables(point.x)
        centred, means = self.restricted_product(curvature, free), self._means[free]

        def matrix() -> Array:
            change = np.eye(len(free))
            change[-1] += means
            return change.T @ self.hessian(curvature, free) @ change

        def product(direction: Array) -> Array:
            image = centred(_centred(direction, means))
            return image + means * image[-1]  # type: ignore[no-any-return]

        least = self._least(matrix, product, free, rng, budget)

        def vector() -> Array:
            direction = _centred(least.vector(), self._means)
            return direction / (np.linalg.norm(direction) or 1.0)

        return replace(least, vector=vector)

    def unattained(self, point: Point, target: float, rng: Generator) -> str | None:
        """Here it is the gradient's test that says how little slope a separated row can have left."""
        return super().unattained(point, self.stop.gradient_tolerance / math.sqrt(self.rows), rng)

    def diagonal(self, point: Point) -> Array:
        assert isinstance(point, LinearPoint)
        size = self.design.total(abs(point.curvatures).sum()) / self.total_weight
        return super().diagonal(replace(point, mean_curvature=size))

    def curvature(self, point: Point, rows: float, sampling: Sampling, rng: Generator) -> Curvature:
        """Rows are drawn by the size of their curvature, and keep its sign."""
        assert isinstance(point, LinearPoint)
        if rows >= self.rows:
            return super().curvature(point, rows, sampling, rng)
        sample = super().curvature(replace(point, curvatures=abs(point.curvatures)), rows, sampling, rng)
        signs = point.curvatures if sample.rows is None else point.curvatures.take(sample.rows)
        return replace(sample, weights=np.copysign(sample.weights, signs))

    def hessian(
        self, curvature: Curvature, variables: Indices | None = None, *, rough: bool = False
    ) -> Array:
        """A Gram matrix takes no negative weights, so this is the difference of two."""

        def part(sign: float) -> Curvature:
            kept = np.flatnonzero(sign * curvature.weights > 0).astype(np.uint32)
            rows = kept if curvature.rows is None else curvature.rows.take(kept)
            return Curvature(rows, sign * curvature.weights.take(kept), curvature.thinning)

        falling = part(-1.0)
        lost = self.design.take(falling.rows).gram(falling.weights, variables, rough=rough)
        return super().hessian(part(1.0), variables, rough=rough) - lost / self.total_weight


def _centred(direction: Array, means: Array) -> Array:
    """A move in the user's variables, as a move in the solver's."""
    moved = direction.copy()
    moved[-1] += means @ direction
    return moved
