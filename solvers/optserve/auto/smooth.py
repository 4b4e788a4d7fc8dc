"""The plan for a smooth, convex objective."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.random import Generator

from optserve import costs
from optserve.arrays import Array
from optserve.auto.tall_sparse import with_sparse_newton
from optserve.auto.wide import with_dual_ascent
from optserve.matrices import DENSE_FROM
from optserve.methods.base import Stuck
from optserve.methods.needs import MOST_VARIABLES
from optserve.methods.parts import in_cache
from optserve.methods.second_order.barrier_newton import BarrierNewton
from optserve.methods.second_order.lbfgs import Lbfgs, LbfgsState
from optserve.methods.second_order.newton import Newton
from optserve.methods.second_order.newton_cg import NewtonCg
from optserve.methods.second_order.subsampled_newton import GrowingState, SubsampledNewton, SubsampledState
from optserve.plans import Plan, Stage
from optserve.problems.base import Curvature, FiniteSum, Point
from optserve.problems.linear import LinearPoint, LinearProblem
from optserve.records import changed
from optserve.spec import Shape, Traits

# Prices are of one sampled, factored Hessian, in passes.
_CHEAP = 3  # Up to this price, Newton's method is about as quick as L-BFGS at its best.
_COSTLY = 20  # Above it, L-BFGS is likely to finish first.
_HESSIANS = 5  # About as many as a solve builds.
_PLAIN_STEPS = 2000
_TRIAL_STEPS = 12  # About what sparse-newton takes on long rows, in passes.
_SAMPLED_STEPS = 100  # Five times what hard problems take.
_PIECEWISE_STEPS = 25  # Where barrier-newton can take over.


@dataclass(frozen=True)
class Hopeful(Lbfgs):
    """L-BFGS that gives up as soon as it looks set to need more than `steps` further steps."""

    steps: int = 0
    goal: float | None = None  # The relative decrease at which a proof is expected, if not the usual one.

    def step(self, problem: FiniteSum, state: LbfgsState, rng: Generator) -> LbfgsState:
        gains = [pair.curvature for pair in state.secants[-4:]]
        if len(gains) == 4:
            rate = min(math.sqrt(sum(gains[2:]) / sum(gains[:2])), 1.0)
            # A proof from the gradient alone needs a point well within the tolerance.
            goal = self.goal or 0.01 * problem.stop.tolerance
            if gains[-1] * rate**self.steps > goal * state.iterate.objective:
                raise Stuck("it was converging slowly")
        return super().step(problem, state, rng)


@dataclass(frozen=True)
class _Tuned(SubsampledNewton):
    """On a small dense problem, it takes its steps in compiled code before the first iteration."""

    sampling: Literal["row-norm"] = "row-norm"
    adaptive: bool = True
    memory: int = 10
    warm_start: bool = True

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> SubsampledState | GrowingState:
        if not (in_cache.suits(problem) and np.array_equal(x, problem.start())):
            return super().init(problem, x, rng)
        x, model = in_cache.solved(problem, problem.stop.tolerance, rng, proving=True)
        point = problem.evaluate(x)
        return changed(self._at(problem, point), model=model, decrement=point.objective)


class _Wary(_Tuned):
    """For losses that have no curvature in many rows, which it leaves out of its Hessians.

    It gives up when fewer rows are left than there are variables, unless l2 makes up for that.
    """

    def step(
        self, problem: FiniteSum, state: SubsampledState | GrowingState, rng: Generator
    ) -> SubsampledState | GrowingState:
        assert isinstance(state, SubsampledState)
        assert isinstance(state.iterate, LinearPoint)
        assert isinstance(problem, LinearProblem)
        curved = problem.design.total(int(np.count_nonzero(state.iterate.curvatures)))
        if state.model and curved < problem.size and not (state.decrement and problem.penalty.least_l2):
            raise Stuck("too few rows had curvature")
        return super().step(problem, state, rng)

    def _first_rows(self, problem: FiniteSum) -> float:
        # Rows with no curvature cost nothing, so a larger sample pays as long as its factor is the dearer.
        assert isinstance(problem, LinearProblem)
        more = problem.affordable_rows(2 * problem.factor_passes(problem.size), problem.size)
        return super()._first_rows(problem) + more

    def _curvature(self, problem: FiniteSum, point: Point, rows: float, rng: Generator) -> Curvature:
        drawn = super()._curvature(problem, point, rows, rng)
        kept = np.flatnonzero(drawn.weights).astype(np.uint32)
        chosen = kept if drawn.rows is None else drawn.rows.take(kept)
        return Curvature(chosen, drawn.weights.take(kept), drawn.thinning)


_BARRIER = BarrierNewton()
_LAST = Stage(Newton(), _SAMPLED_STEPS), Stage(Lbfgs()), Stage(Newton())
_NEWTON = Stage(_Tuned(), _SAMPLED_STEPS), *_LAST
_PIECEWISE = Stage(_Wary(), _PIECEWISE_STEPS), Stage(_BARRIER), *_LAST


def plan(traits: Traits) -> Plan:
    trial = partial(hopeful_lbfgs, traits, _TRIAL_STEPS)
    return with_dual_ascent(traits, with_sparse_newton(traits, trial, _by_hessian_price(traits)))


def _by_hessian_price(traits: Traits) -> Plan:
    shape, price = traits.shape, _hessian_passes(traits.shape)
    newton = _NEWTON if _BARRIER.refusal(traits) else _PIECEWISE
    hessian = f"the objective is smooth, and a Hessian of side {shape.columns:,}"
    if shape.columns > MOST_VARIABLES // 2:
        return Plan(_matrix_free(traits), f"{hessian} is too large")
    is_dense_here = shape.density >= DENSE_FROM and shape.nodes == 1 and shape.device == "cpu"
    if is_dense_here and in_cache.fits(shape.rows, shape.columns + 1):
        return Plan(newton, f"{hessian} is cheap, on data that fits in the processor's cache")
    # Switching once L-BFGS has used what Newton's method would need wastes at most half the time.
    if price > _COSTLY or not _hessian_fits(shape):
        steps = round(_HESSIANS * max(price, _COSTLY))
        return Plan((Stage(lbfgs(traits), steps), *newton), f"{hessian} is costly")
    if price > _CHEAP:
        first = hopeful_lbfgs(traits, round(_HESSIANS * price))
        return Plan((first, *newton), f"{hessian} costs several passes, which easy problems do not repay")
    return Plan(newton, f"{hessian} is cheap")


def lbfgs(traits: Traits) -> Lbfgs:
    # With more columns than rows, most eigenvalues equal l2, and standardising would spread them out.
    return Lbfgs(standardize=traits.uneven or not (traits.l2 and traits.shape.columns > traits.shape.rows))


def hopeful_lbfgs(traits: Traits, steps: int, goal: float | None = None) -> Stage:
    """A trial of L-BFGS, before a method that costs about so many passes."""
    return Stage(Hopeful(standardize=lbfgs(traits).standardize, steps=steps, goal=goal), 2 * steps)


def _matrix_free(traits: Traits) -> tuple[Stage, ...]:
    first = lbfgs(traits)
    if traits.shape.device == "gpu" and first.standardize:
        # A Hessian product brings nothing back for each row, and leaves the host less to do than a step.
        return Stage(NewtonCg(), _SAMPLED_STEPS), Stage(first)
    return Stage(first, None if first.standardize else _PLAIN_STEPS), Stage(Lbfgs())


def _hessian_passes(shape: Shape) -> float:
    """The cost of a sampled, factored Hessian, in passes."""
    width = shape.columns
    length = width if shape.density >= DENSE_FROM else shape.entries / shape.rows
    gram = min(shape.rows, 10 * width) * costs.gram_row(width, length, width, shape.device)
    # The nodes share the rows, but each factors the whole matrix.
    one_pass = costs.shared_pass(shape.rows, length, width, shape.nodes, shape.device)
    return (gram / shape.nodes + costs.shared_factor(width, shape.nodes, shape.device)) / one_pass


def _hessian_fits(shape: Shape) -> bool:
    """Whether the few copies of the Hessian are small, in themselves or beside the data."""
    if shape.device == "gpu" and shape.nodes == 1:
        return shape.columns <= MOST_VARIABLES // 2
    return shape.columns <= MOST_VARIABLES and 5 * shape.columns**2 <= max(
        shape.entries / shape.nodes / 4, 2**21
    )
