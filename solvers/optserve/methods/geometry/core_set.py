"""The core-set method."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import EPSILON, Array
from optserve.methods.base import Method, Stuck
from optserve.methods.geometry import subset_kernels
from optserve.methods.geometry.base import Surveyed
from optserve.methods.geometry.head_starts import from_primal, likely_rows
from optserve.models.geometry import KINDS
from optserve.problems.simplex.classifiers import Svm
from optserve.problems.simplex.points import Rows
from optserve.problems.simplex.problem import SimplexProblem
from optserve.problems.simplex.spaces import Flat, Mix
from optserve.settings import setting

_MOST_SOLVED = 1536  # Supporting rows. Pivots on more would take seconds, with no way to stop them.
_MOST_RESERVED = 512
_FEW = 64  # Up to so many, pivots are cheaper than exchanges.


@dataclass(frozen=True)
class CoreSetState(Surveyed):
    reserve: Rows  # Those that came nearest to having weight. If forgotten, they would take turns to return.


@dataclass(frozen=True)
class CoreSet(Method[SimplexProblem, CoreSetState]):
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
    head_start: bool = setting(
        False,
        "boolean",
        "Begin by solving on a sample of the rows; for a large linear l2_svm, from its squared_hinge fit.",
    )

    def init(self, problem: SimplexProblem, x: Array, rng: Generator) -> CoreSetState:
        mix, reserve = problem.unpacked(x), np.empty(0, np.intp)
        if self.head_start and np.array_equal(x, problem.start()):
            if isinstance(problem, Svm) and isinstance(problem.space, Flat) and problem.rows > _MOST_SOLVED:
                mix = from_primal(problem) or mix
            else:
                rows = likely_rows(problem, self._batch(problem, 0))
                mix, reserve = _improved(problem, mix, np.union1d(mix.rows, rows))
        return self._surveyed(problem, mix, reserve)

    def step(self, problem: SimplexProblem, state: CoreSetState, rng: Generator) -> CoreSetState:
        mix, reserve = _improved(problem, state.iterate.dual, _working_set(state))
        if mix is state.iterate.dual:
            raise Stuck("the core-set is solved, and no other row would improve it")
        return self._surveyed(problem, mix, reserve)

    def _surveyed(self, problem: SimplexProblem, mix: Mix, reserve: Rows) -> CoreSetState:
        return CoreSetState(problem.graded(mix, count=self._batch(problem, len(mix.rows))), reserve)

    def _batch(self, problem: SimplexProblem, support: int) -> int:
        """So many that their Gram matrix takes about as long as a pass, or as factoring the support's."""
        balanced = min(math.isqrt(4 * problem.rows), 32 * problem.points.width)
        return self.batch_size or min(max(balanced, 4 * support, 64), 512)


def _working_set(state: CoreSetState) -> Rows:
    found, rows = state.iterate.survey, state.iterate.dual.rows
    if len(rows) > _MOST_SOLVED:
        groups = [np.flatnonzero(found.groups == group) for group in range(len(found.least))]
        count = max(map(len, found.lowest))
        rows = np.concatenate([rows[own[np.argsort(-found.scores[own])[:count]]] for own in groups])
    return np.unique(np.concatenate([rows, state.reserve, *found.lowest]))


def _improved(problem: SimplexProblem, mix: Mix, rows: Rows) -> tuple[Mix, Rows]:
    """With these rows' weights optimised and the others' fixed, and the new reserve."""
    part, before = problem.subproblem(rows, mix), mix.on(rows)
    # The kernels take a typical row to have length 1.
    typical = part.gram.diagonal() @ before / before.sum()
    unit = max(typical, EPSILON * problem.unit, (part.linear.max() - part.linear.min()) / 4)
    gram, weights, scores = np.divide(part.gram, unit, out=part.gram), before.copy(), part.scores / unit
    # On a sphere all rows tie, and pivots among differences that the certificate cannot see would not end.
    noise = (
        problem.space.error(mix, problem.space.square(mix)) + problem.space.rounding * problem.setting.linear
    )
    tolerance, supported = max(noise / unit, 4 * EPSILON * abs(scores).max()), np.count_nonzero(before)
    is_whole = supported == len(mix.rows)
    # Exchanges would spread the weight over dependent rows, which pivots must then take out again.
    dependent = (
        isinstance(problem.space, Flat) and not problem.setting.ridge and len(rows) > problem.points.width
    )
    if not is_whole or (supported > _FEW and not dependent):
        subset_kernels.exchange(gram, part.groups, weights, scores, tolerance, 4 * len(rows))
    if is_whole:
        subset_kernels.pivot(gram, part.groups, weights, scores, tolerance, 4 * len(rows) + 20)
    masses = np.bincount(part.groups, weights)[part.groups]
    weights *= np.bincount(part.groups, before)[part.groups] / masses
    idle = np.flatnonzero(weights == 0)
    excess = scores[idle] - (np.bincount(part.groups, weights * scores)[part.groups] / masses)[idle]
    reserve = rows[idle[excess.argsort()[: min(2 * (len(rows) - len(idle)), _MOST_RESERVED)]]]
    return (mix if np.array_equal(weights, before) else problem.moved(mix, rows, weights - before)), reserve
