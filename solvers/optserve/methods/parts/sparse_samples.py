"""Samples of sparse rows for a Hessian, sized by the time that their Gram matrix takes."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve import costs, pointwise
from optserve.arrays import Array, Indices, frozen, optional
from optserve.jit import vector_kernel
from optserve.matrices import SparseMatrix
from optserve.pointwise import Loop
from optserve.problems.base import Curvature
from optserve.problems.linear import LinearPoint, LinearProblem
from optserve.problems.sampling import keep
from optserve.records import Record

_PRICED = 1000  # Rows, from which the time of a sample is estimated.
_LEAST_ROWS, _MOST_ROWS = 16, 256  # For each variable.
_FLOOR = 0.1  # The share of the mean curvature that is added to every row's, as in `draw`.
_SEARCHED = 1200  # Rows, from which a step's length is estimated.
_LONGEST = 2.5  # A longer step overshoots in rare columns, which a sample does not show.


def leverages(problem: LinearProblem, point: LinearPoint, diagonal: Array) -> Array:
    """Of each row, for a unit of curvature, if the Hessian were this diagonal."""
    scores = problem.design.row_norms(1 / diagonal)
    # Adding their mean keeps the drawn rows' weights, and so a proof's slack, moderate.
    scores += problem.size / (point.mean_curvature * problem.total_weight or 1.0)
    return scores


@dataclass(frozen=True)
class Prices(Record):
    """For some rows, the time that each takes to read and to add to a Gram matrix, as in `costs`."""

    rows: Indices
    reading: Array
    adding: Array

    @classmethod
    def of(cls, problem: LinearProblem, rng: Generator) -> "Prices":
        assert isinstance(problem.design.matrix, SparseMatrix)
        rows = rng.integers(problem.rows, size=_PRICED, dtype=np.uint32)
        lengths = problem.design.matrix.lengths(rows)
        return cls(rows, 15 + 2 * lengths, 0.35 * lengths**2)

    def exact(self, problem: LinearProblem, point: LinearPoint) -> Curvature | None:
        """Every row that has curvature, if that takes no longer than a pass."""
        if (self.reading + self.adding) @ (point.curvatures.take(self.rows) > 0) > _budget(problem):
            return None
        rows = np.flatnonzero(point.curvatures > 0).astype(np.uint32)
        return Curvature(rows, point.curvatures.take(rows), 1.0)

    def sample(
        self,
        problem: LinearProblem,
        point: LinearPoint,
        leverages: Array | None,
        passes: float,
        variables: int,
        rng: Generator,
    ) -> "Sample":
        """By curvature times leverage, for a Hessian of so many variables in the time of so many passes."""
        h, second, share = frozen(point.curvatures), optional(leverages), _PRICED / problem.rows
        floor = _FLOOR * point.mean_curvature * problem.total_weight / problem.rows or 1.0
        limits = (
            passes * _budget(problem),
            _LEAST_ROWS * variables * share,
            _MOST_ROWS * max(variables, 100) * share,
        )
        rate = _rate(self.rows, self.reading, self.adding, h, second, floor, *limits)
        rows, stands_for = keep(problem.rows, rng, h, second, floor, rate)
        weights = stands_for * h.take(rows)
        thinning = float(weights @ stands_for / (weights.sum() or 1.0))
        return Sample(Curvature(rows, weights, thinning), stands_for)


def _budget(problem: LinearProblem) -> float:
    """The priced rows' share of a pass."""
    return costs.one_pass(problem.rows, problem.row_length, problem.width) * _PRICED / problem.rows


@vector_kernel
def _rate(
    rows: Indices,
    reading: Array,
    adding: Array,
    h: Array,
    leverages: Array,
    floor: float,
    budget: float,
    least: float,
    most: float,
) -> float:
    """Rows that are certain to be drawn take no more as the rate rises, so it is found in rounds."""
    scores, times, rate = np.empty(len(rows)), np.empty(len(rows)), 1e-100
    for k in range(len(rows)):
        scores[k] = (h[rows[k]] + floor) * (leverages[rows[k]] if len(leverages) else 1.0)
        times[k] = reading[k] + (adding[k] if h[rows[k]] else 0.0)
    for _ in range(5):
        kept = spent = 0.0
        for k in range(len(rows)):
            chance = min(rate * scores[k], 1.0)
            kept, spent = kept + chance, spent + chance * times[k]
        rate *= max(min(budget / spent, most / kept), least / kept)
    return rate


@dataclass(frozen=True)
class Sample:
    """A curvature, and how many rows each of its own stands for."""

    curvature: Curvature
    stands_for: Array

    def likely_length(self, problem: LinearProblem, point: LinearPoint, direction: Array) -> float:
        """Where the objective is least along a direction, with the change in its slope taken from here."""
        assert self.curvature.rows is not None
        step = len(self.stands_for) // _SEARCHED + 1
        rows = self.curvature.rows[::step].copy()
        design, targets = problem.design.take(rows), problem.targets.take(rows)
        shares = self.stands_for[::step] * (step / problem.total_weight)
        shares *= 1.0 if targets.weights is None else targets.weights
        z = design.product(point.x) + (0.0 if targets.offset is None else targets.offset)
        slope, stiffness = float(point.gradient @ direction), float(direction @ (problem.ridge * direction))
        return _root(problem.loop, targets.y, z, design.product(direction), shares, slope, stiffness)


@vector_kernel
def _root(
    loop: Loop, y: Array, z: Array, move: Array, shares: Array, slope: float, stiffness: float
) -> float:
    """By Newton's method inside a bracket, to about a twentieth."""
    there, value, u, h = np.empty(len(z)), np.empty(len(z)), np.empty(len(z)), np.empty(len(z))
    low, high, length = 0.0, _LONGEST, 0.0
    for trial in range(12):
        for k in range(len(z)):
            there[k] = z[k] + length * move[k]
        pointwise.run(loop, len(z), y, there, value, u, h)
        first, second = length * stiffness, stiffness
        for k in range(len(z)):
            first += shares[k] * move[k] * u[k]
            second += shares[k] * move[k] * move[k] * h[k]
        if not trial:
            slope, length = slope - first, 1.0
            continue
        low, high = (length, high) if slope + first < 0 else (low, length)
        last, length = length, length - (slope + first) / second
        if not low <= length <= high:
            length = (low + high) / 2
        if abs(length - last) < length / 20:
            break
    return length
