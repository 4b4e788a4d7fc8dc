"""Where the core-set method can begin, to save passes."""

import math

import numpy as np
from numpy.random import Generator

import optserve
from optserve.arrays import Array
from optserve.matrices import DenseMatrix, Matrix
from optserve.methods.geometry import low_rank
from optserve.methods.geometry.subsets import improved
from optserve.problems.simplex.classifiers import Svm
from optserve.problems.simplex.points import Rows, merged
from optserve.problems.simplex.problem import SimplexProblem
from optserve.problems.simplex.spaces import Lifted, Mix
from optserve.problems.simplex.surveys import groups_of, lowest_places, survey

_TRACE_OVER_NORM = 100.0  # Of what a low rank misses of a kernel, which is spread over many directions.
_GUESS, _FINEST = 1e-3, 1e-12  # Tolerances.
_SPARE = 768  # So many rows beyond the margin cost less than a second solve.


def likely_rows(problem: SimplexProblem, count: int) -> list[Rows]:
    """Some evenly spaced, and those with the least b: for a ball, the farthest from the middle."""
    points = problem.points
    if points.streamed or (linear := points.block.linear) is None:
        return [np.arange(0, points.count, -(-points.count // count))]
    spaced = np.arange(0, points.count, -(-4 * points.count // count))
    if problem.comm.size == 1:
        return [spaced, lowest_places(linear, count)]
    return [spaced, *survey(points, [(points.block, linear)], np.empty(0, np.intp), 1, count).lowest]


def from_primal(problem: Svm) -> Mix | None:
    """Newton's method on a few coefficients finds many supporting rows sooner than work on weights does."""
    points, block = problem.points, problem.points.block
    if not points.lengths.all():  # A rank whose rows all lack weight has nothing to pass on.
        return None
    assert block.ridge is not None
    slacks, entries = _slacks(problem, block.given, block.ridge, problem.stop.tolerance / 1000)
    points.read(entries + points.entries)
    if (weights := _weights(problem, slacks, block.ridge)) is None:
        return None
    return problem.space.mix(rows := np.flatnonzero(weights), weights[rows])


def from_low_rank(problem: Svm, mix: Mix, most: int, rng: Generator) -> Mix | None:
    """With a kernel, fit a few coordinates that stand for it. What they miss of a row adds to its ridge.

    Unless they miss next to nothing, solve on the rows then near the margin, if at `most` so many.
    """
    space, ridge = problem.space, problem.points.block.ridge
    assert isinstance(space, Lifted)
    assert ridge is not None
    # The gap that is left is about the square of the kernel's error over the ridge.
    goal = _TRACE_OVER_NORM * math.sqrt(problem.stop.tolerance) * float(ridge.min())
    weights = None
    for F, missed in low_rank.coordinates(problem, space, goal, rng):
        # Weights taken from a fit magnify its error, while a guess at the supporting rows needs few digits.
        is_rough = missed.sum() > goal
        tolerance = _GUESS if is_rough else max(problem.stop.tolerance**2, _FINEST)
        slacks, _ = _slacks(problem, DenseMatrix(F), ridge + missed, tolerance)
        weights = _weights(problem, slacks, ridge + missed)
        if is_rough and weights is not None and (held := int(np.count_nonzero(weights))) <= most:
            rows = merged(mix.rows, np.argsort(-slacks)[: held + max(held // 4, min(held, _SPARE)) + 128])
            return improved(problem, mix, rows, weights[rows])[0]
    return None if weights is None else space.mix(rows := np.flatnonzero(weights), weights[rows])


def _slacks(problem: Svm, X: Matrix, ridge: Array, tolerance: float) -> tuple[Array, float]:
    """How far inside the margin each row is in the fit of these features, and the entries that it read."""
    block = problem.points.block
    assert block.signs is not None
    (total,) = problem.comm.total((1 / ridge).sum())
    fit = optserve.solve(
        X,
        block.signs,
        weights=1 / ridge,
        loss="squared_hinge",
        l2=2 / total,
        intercept=problem.groups == 2,
        tolerance=tolerance,
        max_seconds=None,
        cancelled=lambda: problem.seconds_left() <= 0,
        comm=problem.comm,
        device=X.device,
    )
    return 1 - block.signed(X.product(fit.coefficients, fit.intercept)), fit.counters["entries_read"]


def _weights(problem: Svm, slacks: Array, ridge: Array) -> Array | None:
    """For every rank's rows. At the optimum a row's weight is in proportion to its slack over its ridge."""
    signs = problem.points.block.signs
    assert signs is not None
    weights, groups = np.maximum(slacks, 0.0) / ridge, groups_of(signs, problem.groups)
    masses = np.array(problem.comm.total(*np.bincount(groups, weights, problem.groups)))
    if not masses.all():
        return None
    return problem.comm.joined(weights / (problem.groups * masses[groups]), problem.points.lengths)
