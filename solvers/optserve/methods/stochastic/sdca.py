"""Stochastic dual coordinate ascent."""

from dataclasses import astuple, dataclass

import numpy as np
from numpy.random import Generator

from optserve import pointwise
from optserve.arrays import Array
from optserve.methods import needs
from optserve.methods.base import Method, State
from optserve.problems.base import Hint
from optserve.problems.linear import LinearProblem
from optserve.problems.penalties import soft

# The intercept acts as a column whose squared entries are this share of a mean row's squared norm.
_INTERCEPT_SHARE = 0.1


@dataclass(frozen=True)
class SdcaState(State):
    iterate: Array
    dual: Array
    v: Array  # The coefficients before soft thresholding, and then the intercept of the stored rows.
    norms: Array  # Of the rows, squared.

    @property
    def hint(self) -> Hint:
        return self.dual


@dataclass(frozen=True)
class Sdca(Method[LinearProblem, SdcaState]):
    """Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013).

    A step visits every row once, in a fresh random order, and maximises the dual in that row's
    variable alone. It is fast when l2 * rows is not far below the squared row norms. The
    intercept is the multiplier of the constraint that the dual sums to zero, in an augmented
    Lagrangian that is updated after each pass. A dual method always starts from w = 0.
    """

    name = "sdca"
    needs = (needs.convex, needs.scalar, needs.some_l2, needs.smooth_loss, needs.no_bounds)
    patience = 200

    def init(self, problem: LinearProblem, x: Array, rng: Generator) -> SdcaState:
        v = np.zeros(problem.width + 1)
        v[-1] = problem.design.constant(problem.start())
        norms = problem.design.row_norms(np.ones(problem.width))
        return SdcaState(problem.start(), np.zeros(len(norms)), v, norms)

    def step(self, problem: LinearProblem, state: SdcaState, rng: Generator) -> SdcaState:
        design, penalty = problem.design, problem.penalty
        dual, v = state.dual.copy(), state.v.copy()
        step, threshold = 1 / (penalty.l2 * problem.total_weight), penalty.l1 / penalty.l2
        intercept_norm = 0.0
        if design.intercept:
            # The floor keeps the intercept moving when the penalty holds the coefficients still.
            intercept_norm = max(
                _INTERCEPT_SHARE * float(design.columns.stored @ design.columns.stored), 10 * penalty.l2
            )
            v[-1] -= intercept_norm / penalty.l2 * problem.mean(dual)
        loop = pointwise.bind(pointwise.dual_step_loop, problem.loss.derivatives, astuple(problem.loss))
        order = rng.permutation(len(design)).astype(np.uint32)
        design.count_pass()
        design.matrix.dual_ascent(
            order,
            loop,
            *problem.targets.arguments(),
            state.norms,
            step,
            threshold,
            intercept_norm,
            dual,
            v,
        )
        w = soft(v[:-1], threshold)
        return SdcaState(np.append(w, v[-1] - design.columns.lift @ w)[: problem.size], dual, v, state.norms)
