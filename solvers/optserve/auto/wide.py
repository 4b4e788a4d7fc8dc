"""What goes first for a smooth loss with l2, when the data has too many columns for a Hessian."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from optserve.auto.kinked import LEAST_PACKED, BriefSdca
from optserve.matrices import DENSE_FROM
from optserve.methods.base import Stuck
from optserve.methods.second_order.lbfgs import Lbfgs, LbfgsState
from optserve.methods.stochastic import duals
from optserve.plans import Plan, Stage
from optserve.problems.base import FiniteSum
from optserve.problems.linear import LinearProblem
from optserve.spec import Traits

_CLOSED_FORM = ("squared", "squared_hinge", "huber")
_MODELLED = ("logistic", "poisson", "gamma", "tweedie")
_WIDE_PASSES = 1000
_TALL_PASSES = 25  # Text takes a dozen. Unscaled columns take far more, and other methods standardise them.
_MANY_COLUMNS = 5000
_LONG_ROW = 20  # Shorter rows are mostly a table's levels, which Newton's method can precondition.
_EASY = 0.03  # A stiffness below which L-BFGS ends in a few passes, on all the cores and with no copy.
_EASY_STEPS = 10


@dataclass(frozen=True)
class _EasyLbfgs(Lbfgs):
    standardize: bool = False

    def step(self, problem: FiniteSum, state: LbfgsState, rng: Generator) -> LbfgsState:
        assert isinstance(problem, LinearProblem)
        if duals.squared_norm(problem) > _EASY * problem.penalty.l2 * problem.rows:
            raise Stuck("l2 is not strong beside the size of the rows")
        return super().step(problem, state, rng)


def with_dual_ascent(traits: Traits, then: Plan, passes: float = math.inf) -> Plan:
    """Put sdca first where it is likely to be several times quicker. It gives way by itself if it is not."""
    shape = traits.shape
    if not traits.l2 or traits.uneven or shape.nodes > 1 or shape.device != "cpu":
        return then
    is_large, is_sparse = shape.entries >= LEAST_PACKED, shape.density < DENSE_FROM
    if not (
        (traits.loss in _CLOSED_FORM and (is_sparse or is_large)) or (traits.loss in _MODELLED and is_large)
    ):
        return then
    if is_sparse and shape.columns > shape.rows:
        data, most = "wide and sparse", _WIDE_PASSES
    elif is_sparse and shape.columns >= _MANY_COLUMNS and shape.entries >= _LONG_ROW * shape.rows:
        data, most = "sparse, with many columns", _TALL_PASSES
    elif shape.columns >= 2 * shape.rows and not traits.quadratic:
        data, most = "wide", _WIDE_PASSES
    else:
        return then
    reason = f"the data is {data}, and with l2 above 0 each row's dual value can be improved alone"
    stages = (Stage(BriefSdca(passes=min(passes, most))), *then.stages)
    if is_sparse and _EASY * traits.l2 * shape.rows >= 1:
        reason = f"the data is {data}, and l2 would be strong for rows of length 1"
        return Plan((Stage(_EasyLbfgs(), _EASY_STEPS), *stages), reason)
    return Plan(stages, reason)
