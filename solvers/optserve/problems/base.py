"""The Problem interface: what the driver and the methods need of any problem, and of a sum over rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from optserve import spectrum
from optserve.arrays import Array, Indices, Operator
from optserve.comm import Alone, Comm
from optserve.factors import Factor, cholesky, factorise
from optserve.problems import differences, starts
from optserve.problems.box import Box
from optserve.problems.penalties import soft
from optserve.records import Record
from optserve.spec import Stop
from optserve.spectrum import Eigenpair
from optserve.work import Work

Sampling = Literal["uniform", "row-norm"]


@dataclass(frozen=True)
class Point(Record):
    """An iterate as its problem evaluated it. `smooth` and `gradient` leave out the term that has a prox."""

    x: Array
    objective: float
    smooth: float
    gradient: Array


@dataclass(frozen=True)
class Curvature(Record):
    """A Hessian, exact or estimated, as weights on some rows (None for all of them)."""

    rows: Indices | None
    weights: Array
    thinning: float  # How many of the problem's rows a typical one of these stands for.


@dataclass(frozen=True)
class CurvatureAt(Curvature):
    """For a Hessian that weights on rows do not determine."""

    x: Array


@dataclass(frozen=True)
class NewtonModel(Record):
    """A curvature with its Hessian factored, on some of the variables (None for all of them)."""

    curvature: Curvature
    factor: Factor
    variables: Indices | None = None

    @property
    def tolerates_rough(self) -> bool:
        """Whether a Hessian with errors of about 1e-7 of its diagonal is good enough."""
        return self.factor.least_pivot > 1e-6


Hint = NewtonModel | Array | None
"""What a method may offer the certificate: its Hessian, or its dual variables.

A poor hint gives a poor bound, and never a wrong one.
"""


@dataclass(frozen=True)
class Certificate:
    """`settled` says that next to nothing is left to gain, whether or not the bound shows it."""

    lower_bound: float
    settled: bool = False


class Undecided(Exception):
    """The time ran out in the middle of a long search."""


class Problem(ABC):
    """Something to minimise over a vector x: a smooth function, plus perhaps an l1 term and bounds.

    Only `start` and `evaluate` are required. With `certify` a solve can end `optimal`, and without
    it `stationary`. Hessian products come from differences of the gradient unless they are given.
    """

    comm: Comm = Alone()
    work: Work
    device: str = "cpu"
    rows: int = 0  # Of data, over all shards.
    classes: int = 2  # Of the target, if it is labels.
    baseline: float = 0.0  # A constant left out of every objective and bound, to keep their digits.
    box: Box | None = None  # Outside it the objective is infinite.
    convex: bool = False  # Read only of a problem that is given without a model.
    quadratic: bool = False  # The Hessian is the same everywhere.

    # The driver sets these. The first gives 0 once the solve is cancelled, so that long searches can give up.
    seconds_left: Callable[[], float] = staticmethod(lambda: math.inf)
    stop: Stop = Stop()

    @abstractmethod
    def start(self) -> Array:
        """The default first iterate."""

    @abstractmethod
    def evaluate(self, x: Array) -> Point:
        """The objective and the gradient, in one pass."""

    def random_start(self, rng: Generator) -> Array:
        """The first iterate of a solve that is given none, for a problem whose default is random."""
        return self.start()

    @cached_property
    def size(self) -> int:
        """Of x."""
        return len(self.start())

    @cached_property
    def thresholds(self) -> Array:
        """The non-smooth term is the sum of thresholds * |x|."""
        return np.zeros(self.size)

    def solution(self, x: Array) -> dict[str, Any]:
        """The iterate in the user's terms."""
        return {"coefficients": x.copy()}

    def variables(self, solution: Mapping[str, Any]) -> Array:
        """The iterate for a user's starting point, which is shaped like a `solution`."""
        x = starts.coefficients(solution, (self.size,))
        return self.box.clip(x) if self.box else x

    def warnings(self, x: Array) -> list[str]:
        """What a user should know about this answer."""
        return []

    def late(self) -> bool:
        """Whether time is up. Every rank gets the same answer, so they leave a long search together."""
        return self.comm.late(self.seconds_left)

    # How an iterate is graded.

    @cached_property
    def has_bound(self) -> bool:
        return type(self).certify is not Problem.certify

    def certify(self, point: Point, hint: Hint, target: float, budget: float, rng: Generator) -> Certificate:
        """Prove a lower bound on the minimum.

        A bound within `target` of the point's objective would end the solve, so it is worth work
        when it looks to be in reach. Otherwise spend no more than about `budget` passes.
        """
        raise NotImplementedError

    def scale(self, objective: float) -> float:
        """What a gap at this objective is relative to."""
        return max(abs(objective), 1.0)

    def unattained(self, point: Point, target: float, rng: Generator) -> str | None:
        """Why no minimum exists, if none does, given a point within about `target` of the infimum.

        Raises `Undecided` if the time runs out first.
        """
        return None

    def gradient_norm(self, point: Point) -> float:
        """With no bound: the length of the shortest subgradient, in the user's variables."""
        smooth = not (self.box or self.thresholds.any())
        return float(np.linalg.norm(point.gradient if smooth else self.least_slope(point)))

    def is_flat(self, point: Point) -> bool:
        """With no bound: whether the gradient is so small that only the curvature is left to test."""
        return self.gradient_norm(point) <= self.stop.gradient_tolerance

    def least_curvature(self, point: Point, rng: Generator, budget: float = math.inf) -> Eigenpair:
        """With no bound: the full Hessian's least eigenpair on the free variables, in the user's terms.

        It is left undecided if it would take more than about `budget` Hessian products.
        """
        curvature, free = self.curvature(point, math.inf, "uniform", rng), self.free_variables(point.x)
        product = self.restricted_product(curvature, free)
        return self._least(lambda: self.hessian(curvature, free), product, free, rng, budget)

    def _least(
        self, matrix: Callable[[], Array], product: Operator, free: Indices, rng: Generator, budget: float
    ) -> Eigenpair:
        """If no variable is free, the curvature counts as 0."""
        if len(free) == 0:
            return Eigenpair(0.0, lambda: np.zeros(self.size))
        count, least = len(free), None
        floor, by_products = -self.stop.curvature_tolerance, type(self).hessian is Problem.hessian
        buildable = count <= spectrum.MOST_BUILT and (count <= budget or not by_products)
        if not (buildable and count <= spectrum.MOST_DENSE):
            # Past one product a variable, the matrix itself is the cheaper way.
            limit = min(budget, count) if buildable else budget
            least = spectrum.least_by_lanczos(product, count, floor, rng, self.late, limit)
        if least is None or (buildable and count <= budget and not least.decided and not self.late()):
            with suppress(Undecided):
                least = spectrum.least_dense(matrix())
        found = least or spectrum.least_by_lanczos(product, count, floor, rng, self.late)
        return replace(found, vector=lambda: np.bincount(free, found.vector(), self.size).astype(np.float64))

    # What methods use.

    def prox(self, x: Array, steps: Array | float) -> Array:
        """The proximal map of the l1 term and the box, with one step size or one for each variable."""
        self.work.count("prox_calls")
        x = soft(x, self.thresholds * steps) if self.thresholds.any() else x
        return self.box.clip(x) if self.box else x

    def free(self, x: Array) -> NDArray[np.bool_]:
        """Which variables the objective is smooth in: those not held at zero by l1, nor at a bound."""
        free: NDArray[np.bool_] = (x != 0) | (self.thresholds == 0)
        return free & (x > self.box.lower) & (x < self.box.upper) if self.box else free

    def least_slope(self, point: Point) -> Array:
        """The shortest subgradient of the whole objective, which is zero exactly at a stationary point."""
        x, gradient = point.x, point.gradient
        slope = np.where(x == 0, soft(gradient, self.thresholds), gradient + self.thresholds * np.sign(x))
        if self.box:
            slope[np.where(slope > 0, x <= self.box.lower, x >= self.box.upper)] = 0.0
        return slope

    def free_variables(self, x: Array) -> Indices:
        return np.flatnonzero(self.free(x)).astype(np.uint32)

    def diagonal(self, point: Point) -> Array:
        """A positive estimate of the Hessian's diagonal that costs no pass."""
        return np.ones(self.size)

    def curvature(self, point: Point, rows: float, sampling: Sampling, rng: Generator) -> Curvature:
        """An unbiased estimate of the Hessian from about this many rows; exact if that is all of them."""
        return CurvatureAt(None, np.empty(0), 1.0, point.x)

    def hessian_product(self, curvature: Curvature, direction: Array) -> Array:
        """The Hessian times a vector, in one pass over the curvature's rows."""
        assert isinstance(curvature, CurvatureAt)
        self.work.count("hessian_products")
        return differences.along(lambda x: self.evaluate(x).gradient, curvature.x, direction, self.box)

    def hessian(
        self, curvature: Curvature, variables: Indices | None = None, *, rough: bool = False
    ) -> Array:
        """The Hessian on these variables, in rising order. If `rough`, single precision will do.

        Built from products, it raises `Undecided` if the time runs out.
        """
        size = self.size if variables is None else len(variables)
        product, columns = self.restricted_product(curvature, variables), np.empty((size, size))
        for j in range(size):
            if j % 8 == 7 and self.late():
                raise Undecided
            columns[j] = product(np.eye(1, size, j)[0])
        columns += columns.T
        columns /= 2
        return columns

    def affordable_rows(self, passes: float, variables: int) -> float:
        """How many rows are worth giving a Hessian on so many variables, in the time of so many passes."""
        return passes * self.rows / max(variables, 1)

    def restricted_product(self, curvature: Curvature, variables: Indices | None) -> Operator:
        """The product with the Hessian's block on these variables."""
        chosen = slice(None) if variables is None else variables

        def product(part: Array) -> Array:
            direction = np.zeros(self.size)
            direction[chosen] = part
            return self.hessian_product(curvature, direction)[chosen]

        return product

    def newton_model(
        self, curvature: Curvature, variables: Indices | None = None, *, rough: bool = False
    ) -> NewtonModel:
        """Build and factor a Hessian: in single precision if `rough` and it is well enough conditioned."""
        if rough:
            model = NewtonModel(
                curvature, cholesky(self.hessian(curvature, variables, rough=True)), variables
            )
            if model.tolerates_rough:
                return model
        factor = factorise(self.hessian(curvature, variables), self.restricted_product(curvature, variables))
        return NewtonModel(curvature, factor, variables)


class FiniteSum(Problem):
    """A problem whose smooth part is a mean over rows.

    If the rows are sharded, each operation all-reduces, so a method never needs to know.
    """

    def batch_gradient(self, x: Array, rows: Indices) -> Array:
        """The smooth part's gradient estimated from these rows, unbiased if they are drawn uniformly.

        Rows may repeat and come in any order. Stochastic methods use this where they have no compiled loop.
        """
        raise NotImplementedError

    def sample(self, rows: float, rng: Generator) -> Self:
        """The problem on about this many rows, weighted to estimate this one, in the same variables."""
        return self

    def local(self) -> Self:
        """The problem on this rank's rows alone, in the same variables. It does not communicate."""
        return self

    @property
    def own_share(self) -> float:
        """This rank's share of the rows' weight. At 0 there is no local problem."""
        return 1.0
