"""The core-set method."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Method, Stuck
from optserve.methods.geometry.base import Surveyed
from optserve.methods.geometry.head_starts import from_low_rank, from_primal, likely_rows
from optserve.methods.geometry.subsets import improved
from optserve.models.geometry import KINDS
from optserve.problems.simplex.classifiers import Svm
from optserve.problems.simplex.points import Rows, merged
from optserve.problems.simplex.problem import SimplexProblem
from optserve.problems.simplex.spaces import Flat, Mix
from optserve.settings import setting

_MOST_WHOLE = 5000  # Supporting rows, whose Gram matrix with the candidates' takes 350 MB.
_PART = 2048  # Of more, a step draws so many.
_FEW_ROWS, _MANY_ROWS = 1024, 1536


@dataclass(frozen=True)
class CoreSetState(Surveyed):
    reserve: Rows  # Those that came nearest to having weight. If forgotten, they would take turns to return.


@dataclass(frozen=True)
class CoreSet(Method[SimplexProblem, CoreSetState]):
    """Core-sets (Badoiu and Clarkson, 2003): add the worst rows to a small set, and solve on it exactly.

    One pass a step. Rows that lose their weight leave the set, so a ball's ends with at most one more than
    the dimension. Of a set too large to solve on, each step improves a part.
    """

    name = "core-set"
    pools = ("cpu", "gpu", "cluster")
    kinds = KINDS
    patience = 12

    batch_size: int | None = setting(
        None,
        "integer",
        "The rows that a step may add, of each class if there is an intercept; by default 64 or more.",
        minimum=1,
        maximum=1024,
    )
    head_start: bool = setting(
        False,
        "boolean",
        "Begin by solving on a sample of the rows; for a large l2_svm, from a squared_hinge fit.",
    )

    def init(self, problem: SimplexProblem, x: Array, rng: Generator) -> CoreSetState:
        mix, reserve = problem.unpacked(x), np.empty(0, np.intp)
        if self.head_start and x.tobytes() == problem.start().tobytes():
            is_flat = isinstance(problem.space, Flat)
            if isinstance(problem, Svm) and is_flat and problem.rows > _MANY_ROWS:
                mix = from_primal(problem) or mix
            elif isinstance(problem, Svm) and not is_flat and problem.rows <= _FEW_ROWS:
                mix, reserve = improved(problem, mix, np.arange(problem.rows))
            elif isinstance(problem, Svm) and not is_flat and problem.comm.size == 1:
                mix = from_low_rank(problem, mix, _MOST_WHOLE, rng) or mix
            else:
                rows = likely_rows(problem, self._batch(problem, 0))
                mix, reserve = improved(problem, mix, merged(mix.rows, *rows))
        return self._surveyed(problem, mix, reserve)

    def step(self, problem: SimplexProblem, state: CoreSetState, rng: Generator) -> CoreSetState:
        mix, reserve = improved(problem, state.iterate.dual, _working_set(state, rng))
        if mix is state.iterate.dual:
            raise Stuck("the core-set is solved, and no other row would improve it")
        return self._surveyed(problem, mix, reserve)

    def _surveyed(self, problem: SimplexProblem, mix: Mix, reserve: Rows) -> CoreSetState:
        return CoreSetState(problem.graded(mix, count=self._batch(problem, len(mix.rows))), reserve)

    def _batch(self, problem: SimplexProblem, support: int) -> int:
        """So many that their Gram matrix takes about as long as a pass, or as factoring the support's."""
        balanced = min(math.isqrt(4 * problem.rows), 32 * problem.points.width)
        growing = min(2 * support, (_MOST_WHOLE - support) // problem.groups) if support > 256 else 0
        return self.batch_size or max(min(max(balanced, 4 * support, 64), 512), growing)


def _working_set(state: CoreSetState, rng: Generator) -> Rows:
    found, rows = state.iterate.survey, state.iterate.dual.rows
    if len(rows) <= _MOST_WHOLE:
        return merged(rows, state.reserve, *found.lowest)
    # The worst rows alone lie close together, and to improve them spoils the rest.
    groups = [np.flatnonzero(found.groups == group) for group in range(len(found.least))]
    highest = [rows[own[np.argsort(-found.scores[own])[: _PART // 8]]] for own in groups]
    return merged(rng.choice(rows, _PART, replace=False), *highest, *found.lowest)
