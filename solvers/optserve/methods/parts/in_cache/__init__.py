"""Solves a small dense problem in compiled code, on a float32 copy that stays in cache.

On so little data, the interpreter's share of a step takes as long as a whole step does here. The answer is
only a start: it is evaluated and proven on the user's own data, like any other.
"""

from functools import partial
from typing import Any, TypeGuard

import numpy as np
from numpy.random import Generator

from optserve import threads
from optserve.arrays import Array, frozen
from optserve.factors import Cholesky
from optserve.matrices import DenseMatrix, singles
from optserve.methods.parts.in_cache import jobs
from optserve.methods.parts.in_cache.steps import descend
from optserve.problems.base import Curvature, NewtonModel, Problem
from optserve.problems.linear import LinearProblem

_LEAST_ENTRIES = 50_000  # Fewer would not repay compiling.
_MOST_FLOATS = 2_750_000  # In the copy, and in what is kept for each row.
_MOST_VARIABLES = 320  # Beyond this, LAPACK's factorisation is worth the interpreter's time.
_SHARE = 1 / 3  # Of the tolerance, which leaves the rest for what the proof loses.


def fits(rows: float, size: int) -> bool:
    floats = rows * (size + 2 * singles.LINE)
    return size <= min(_MOST_VARIABLES, rows / 5) and rows * size >= _LEAST_ENTRIES and floats <= _MOST_FLOATS


def suits(problem: Problem, rows: float | None = None) -> TypeGuard[LinearProblem]:
    """Whether `solved` takes it, or a sample of so many of its rows."""
    return (
        isinstance(problem, LinearProblem)
        and isinstance(problem.design.matrix, DenseMatrix)
        and problem.comm.size == 1
        and fits(rows or problem.rows, problem.size)
        and 0 < problem.null_objective < np.inf
    )


def solved(
    problem: LinearProblem, tolerance: float, rng: Generator, *, proving: bool = False
) -> tuple[Array, NewtonModel | None]:
    """From the default start, to this relative gap; if `proving`, until a proof of it is within reach."""
    design, targets, count, width = problem.design, problem.targets, problem.rows, problem.width
    assert isinstance(design.matrix, DenseMatrix)
    units, level, table = np.ones(problem.size), problem.null_objective, singles.empty(count, width + 1)
    np.sqrt(design.columns.squares, out=units[:width], where=design.columns.squares > 0)
    copying = partial(design.matrix.copy_centered, design.columns.means, units[:width], table)
    parts = len(threads.split(copying, count, count * width))

    whole = problem.total_weight * level
    weights = np.full(count, 1 / whole) if targets.weights is None else targets.weights / whole
    rows = jobs.Rows(table, problem.loop, frozen(targets.y), weights, problem.ridge / (level * units**2))
    room, x, lower = jobs.room_for(rows, parts), problem.start(), np.zeros((problem.size, problem.size))
    z, _, _, _, drawn = room.per_row[:, :count]
    z[:] = (x[-1] if design.intercept else 0.0) + (0.0 if targets.offset is None else targets.offset)
    seed = int(rng.integers(2**52))

    def take_part(start: int, _: int) -> Any:
        if start:
            return jobs.share(rows, room, jobs.HELP)
        try:
            return descend(rows, room, x, lower, _SHARE * tolerance, proving, seed)
        finally:
            jobs.dismiss(room)

    pivot, thinning, passes = threads.split(take_part, count, count * width)[0]
    problem.work.read(passes * count / design.pass_rows, passes * count * width)
    if not (proving and pivot):
        return x / units, None
    chosen = (drawn > 0).nonzero()[0].astype(np.uint32)
    factor = Cholesky(np.multiply(lower, units[:, None] * level**0.5, order="F"), pivot)
    model = NewtonModel(Curvature(chosen, drawn.take(chosen) * whole, thinning), factor)
    return x / units, model if model.tolerates_rough else None
