"""The core-set method."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import EPSILON, Array
from optserve.methods.base import Method, Stuck
from optserve.methods.geometry import subset_kernels
from optserve.methods.geometry.base import Surveyed
from optserve.models.geometry import KINDS
from optserve.problems.simplex.points import Rows
from optserve.problems.simplex.problem import Graded, SimplexProblem
from optserve.problems.simplex.spaces import Mix
from optserve.settings import setting

_MOST_SOLVED = 1536  # Supporting rows. Pivots on more would take seconds, with no way to stop them.
_FEW = 64  # Up to so many, pivots are cheaper than exchanges.


@dataclass(frozen=True)
class CoreSet(Method[SimplexProblem, Surveyed]):
    """Core-sets (Badoiu and Clarkson, 2003): add the worst rows to a small set, and solve on it exactly.

    One pass a step. Rows that lose their weight leave the set, so a ball's ends with at most one more than
    the dimension. Of a set too large to solve on, each step improves the part that is furthest from optimal.
    """

    name = "core-set"
    pools = ("cpu", "cluster")
    kinds = KINDS
    patience = 12

    batch_size: int | None = setting(
        None,
        "integer",
        "The rows that a step may add, of each class if there is an intercept; by default 64 to 512.",
        minimum=1,
        maximum=1024,
    )
    head_start: bool = setting(False, "boolean", "Before the first pass, solve on evenly spaced rows.")

    def init(self, problem: SimplexProblem, x: Array, rng: Generator) -> Surveyed:
        mix, count = problem.unpacked(x), self._batch(problem)
        if self.head_start and len(mix.rows) <= _MOST_SOLVED:
            spaced = np.arange(0, problem.rows, -(-problem.rows // count))
            mix = _improved(problem, mix, np.union1d(mix.rows, spaced)) or mix
        return Surveyed(problem.graded(mix, count=count))

    def step(self, problem: SimplexProblem, state: Surveyed, rng: Generator) -> Surveyed:
        point = state.iterate
        if not (mix := _improved(problem, point.dual, _working_set(point))):
            raise Stuck("the core-set is solved, and no other row would improve it")
        return Surveyed(problem.graded(mix, count=self._batch(problem)))

    def _batch(self, problem: SimplexProblem) -> int:
        """So many that their Gram matrix takes about as long as a pass."""
        balanced = min(math.isqrt(4 * problem.rows), 32 * problem.points.width, 512)
        return self.batch_size or max(balanced, 64)


def _working_set(point: Graded) -> Rows:
    found, rows = point.survey, point.dual.rows
    if len(rows) > _MOST_SOLVED:
        groups = [np.flatnonzero(found.groups == group) for group in range(len(found.least))]
        count = max(map(len, found.lowest))
        rows = np.concatenate([rows[own[np.argsort(-found.scores[own])[:count]]] for own in groups])
    return np.unique(np.concatenate([rows, *found.lowest]))


def _improved(problem: SimplexProblem, mix: Mix, rows: Rows) -> Mix | None:
    """With these rows' weights optimised, and the others' fixed. None if nothing changes."""
    part, before = problem.subproblem(rows, mix), mix.on(rows)
    # The kernels take a typical row to have length 1.
    unit = max(np.median(part.gram.diagonal()[before > 0]), EPSILON * problem.unit, np.ptp(part.linear) / 4)
    gram, weights, scores = np.divide(part.gram, unit, out=part.gram), before.copy(), part.scores / unit
    tolerance, supported = 4 * EPSILON * abs(scores).max(), np.count_nonzero(before)
    if supported > _FEW or len(mix.rows) > supported:
        subset_kernels.exchange(gram, part.groups, weights, scores, tolerance, 4 * len(rows))
    if len(mix.rows) == supported:
        subset_kernels.pivot(gram, part.groups, weights, scores, tolerance, 4 * len(rows) + 20)
    shares = (np.bincount(part.groups, side, 2) for side in (before, weights))
    weights *= np.nan_to_num(np.divide(*shares))[part.groups]
    return None if np.array_equal(weights, before) else problem.moved(mix, rows, weights - before)
