"""The quadratic program that every kind here reduces to:

    V = the minimum of b.p + p' K p + sum of ridge_i p_i^2, over weights p >= 0 that sum to 1.

With a free intercept the two classes are two groups, and each group's weights sum to 1/2. A row's score
is the gradient's entry, v = b + 2 K p + 2 ridge p. By convexity, any point x = sum q_i a_i proves that

    V >= the mean over groups of the least b_i + 2 a_i.x, less |x|^2.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from optserve.arrays import Array
from optserve.errors import InputError
from optserve.problems import starts
from optserve.problems.brackets import Bracket, Bracketed
from optserve.problems.simplex.points import Block, Rows, is_sparse, merged
from optserve.problems.simplex.spaces import Lifted, Mix, Products, Space
from optserve.problems.simplex.surveys import Survey, groups_of, survey

TINY = 1e-300
_NO_GRADIENT = np.empty(0)
_MOST_NOISE = 2e-13  # Beyond this an image is made afresh, at the earliest.


@dataclass(frozen=True)
class Graded(Bracket):
    """x is the dual's rows and then its weights."""

    dual: Mix
    primal: Mix  # On the same rows. The survey is of its scores.
    survey: Survey
    fit: Array  # What else the kind needs to give the primal in the user's terms.


@dataclass(frozen=True)
class Subproblem:
    """The change in value is scores.d + d' gram d, when the weights of these rows change by d."""

    gram: Array
    weights: Array
    scores: Array
    linear: Array
    groups: Rows


@dataclass(frozen=True)
class Setting:
    """What was learnt of the rows when they were prepared."""

    groups: int
    vertex: Rows  # A row of each group.
    linear: float  # The largest size of b.
    ridge: float
    numbers: Rows | None  # The user's number for each row, unless it is the same.
    classes: list[Any] | None


class SimplexProblem(Bracketed[Graded]):
    def __init__(self, space: Space, setting: Setting) -> None:
        self.space, self.points, self.setting, self.groups = space, space.points, setting, setting.groups
        self.comm, self.work, self.rows = self.points.comm, self.points.work, self.points.count
        self.unit = max(space.reach**2 + setting.ridge, setting.linear, TINY)  # The size of a score.

    def start(self) -> Array:
        return np.array([*self.setting.vertex.tolist(), *[1 / self.groups] * self.groups])

    def evaluate(self, x: Array) -> Graded:
        return self.graded(self.unpacked(x))

    def unpacked(self, x: Array) -> Mix:
        return self.space.mix(x[: len(x) // 2].astype(np.intp), x[len(x) // 2 :])

    def variables(self, solution: Mapping[str, Any]) -> Array:
        if solution.get("core_set") is None or solution.get("weights") is None:
            raise InputError("start must have core_set and weights, as a solution does", field="start")
        shape = (np.size(solution["core_set"]),)
        given, weights = (starts.checked(solution[name], name, shape) for name in ("core_set", "weights"))
        numbers = self.setting.numbers
        if numbers is None:
            places = np.clip(given, 0, self.rows - 1).astype(np.intp)
        else:
            order = numbers.argsort()
            places = order.take(numbers[order].searchsorted(given), mode="clip")
        if (self._numbered(places) != given).any() or (weights < 0).any():
            raise InputError("start's core_set must be rows of X, with weights of 0 or more", field="start")
        rows, where = np.unique(places[weights > 0], return_inverse=True)
        summed = np.bincount(where, weights[weights > 0])
        groups = groups_of(self.points.fetch(rows).signs, self.groups)
        if not (masses := np.bincount(groups, summed, self.groups)).all():
            raise InputError("start must give weight to some row, of each class if any", field="start")
        return np.append(rows, summed / (self.groups * masses[groups]))

    # What methods use.

    def graded(self, dual: Mix, primal: Mix | None = None, count: int = 1) -> Graded:
        """Both ends in one pass, which also finds each group's `count` lowest rows."""
        primal = self._representable(primal or dual)
        found = survey(self.points, self.scored(primal), primal.rows, self.groups, count)
        square = self.space.square(primal)
        masses = np.bincount(found.groups, dual.weights, self.groups)
        # The bound is for the weights as they would be if each group's summed exactly to its share.
        noise = 2 * dual.noise + sum(abs(mass - 1 / self.groups) for mass in masses.tolist())
        value = (
            self.space.ceiling(square if primal is dual else self.space.square(dual), noise)
            + float(found.linear @ dual.weights)
            + float(found.ridge @ dual.weights**2) * (1 + 8 * noise)
            + self._linear_error(noise)
        )
        objective, bound, fit = self._ends(value, primal, square, found)
        x = np.concatenate([dual.rows, dual.weights], dtype=np.float64)
        return Graded(x, objective, 0.0, _NO_GRADIENT, bound, dual, primal, found, fit)

    def scored(self, mix: Mix, products: Products | None = None) -> Iterator[tuple[Block, Array]]:
        """Each block with its scores, from these estimates of K p or else exactly."""
        for block, scores in self.space.products(mix) if products is None else products:
            scores *= 2
            if block.linear is not None:
                scores += block.linear
            if block.ridge is not None:
                which, places = block.own(mix.rows)
                scores[places] += 2 * block.ridge[places] * mix.weights[which]
            yield block, scores

    def subproblem(self, rows: Rows, mix: Mix) -> Subproblem:
        subset = self.points.fetch(rows)
        gram, products = self.space.restricted(subset, mix)
        if self.setting.classes:
            gram *= subset.signs
            gram *= subset.signs[:, None]
        weights = mix.on(rows)
        if self.setting.ridge:
            gram.flat[:: len(rows) + 1] += subset.ridge
            products += subset.ridge * weights
        groups = groups_of(subset.signs, self.groups)
        return Subproblem(gram, weights, subset.linear + 2 * products, subset.linear, groups)

    def moved(self, mix: Mix, rows: Rows, change: Array) -> Mix:
        """With these changes to the weights. The image is updated, unless it is better made afresh."""
        (changed,) = change.nonzero()
        rows, change = rows[changed], change[changed]
        noisy = mix.noise > _MOST_NOISE * max(1, len(mix.rows) / 200)
        if not (noisy or len(rows) > max(4, len(mix.rows) / 2)):
            return mix.plus(self.space.mix(rows, change))
        every = merged(mix.rows, rows)
        weights = mix.on(every)
        weights[every.searchsorted(rows)] += change
        kept = weights > 0
        return self.space.mix(every[kept], weights[kept])

    # What each kind makes of it.

    @abstractmethod
    def _ends(self, value: float, primal: Mix, square: float, found: Survey) -> tuple[float, float, Array]:
        """The objective, the lower bound and the `fit`, given a `value` of at least V."""

    def _representable(self, primal: Mix) -> Mix:
        """The point as the user would get it."""
        return primal

    def _linear_error(self, noise: float) -> float:
        return (noise + self.space.rounding) * self.setting.linear

    def _floor(self, primal: Mix, square: float, found: Survey) -> float:
        """The bound on V from below, where there is no ridge."""
        error = 3 * self.space.error(primal, square) + self._linear_error(0.0)
        return found.level - square - error

    def _numbered(self, rows: Rows) -> Rows:
        return rows if self.setting.numbers is None else self.setting.numbers[rows]

    def _core_set(self, point: Graded) -> dict[str, Any]:
        numbers = self._numbered(point.dual.rows)
        order = numbers.argsort()
        return {"core_set": numbers[order].tolist(), "weights": point.dual.weights[order]}

    def _primal_end(self, upper: Graded, lower: Graded) -> Graded:
        return upper

    def _expansion(self, point: Graded, factor: float) -> dict[str, Any]:
        """The primal, times the factor: as coefficients, or as a sum of kernel functions."""
        if not isinstance(self.space, Lifted):
            return {"coefficients": factor * point.primal.image}
        return {
            "support": self._numbered(point.primal.rows).tolist(),
            "dual_coefficients": factor * point.survey.signs * point.primal.weights,
        }

    def appendix(self, upper: Graded, lower: Graded) -> dict[str, Any]:
        """A kernel's predictions need the rows themselves."""
        if not isinstance(self.space, Lifted):
            return {}
        with self.verifying():
            data = self.points.fetch(self._primal_end(upper, lower).primal.rows, as_given=True).data
        if not is_sparse(data):
            return {"support_vectors": data}
        return {"support_starts": data.indptr, "support_columns": data.indices, "support_values": data.data}


class Plain(SimplexProblem):
    """The program itself. Its gap is relative to the size of its terms, since V may well be 0."""

    def _ends(self, value: float, primal: Mix, square: float, found: Survey) -> tuple[float, float, Array]:
        return value, self._floor(primal, square, found), _NO_GRADIENT

    def scale(self, objective: float) -> float:
        return self.unit

    def answer(self, upper: Graded, lower: Graded) -> dict[str, Any]:
        return self._expansion(lower, 1.0) | self._core_set(upper)


def root(square: float) -> float:
    return math.sqrt(max(square, 0.0)) + 0.0  # Never -0.
