"""Sub-sampled Newton."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods import needs
from optserve.methods.base import Method, State, Stuck
from optserve.methods.parts import in_cache
from optserve.methods.parts.inexact import truncated_newton
from optserve.methods.parts.line_search import armijo
from optserve.methods.parts.secants import Secants, remember, two_loop
from optserve.methods.parts.sketches import by_leverage
from optserve.methods.second_order.newton import NewtonState
from optserve.problems.base import Curvature, FiniteSum, Point
from optserve.problems.linear import LinearPoint, LinearProblem
from optserve.problems.sampling import own_stream
from optserve.records import changed
from optserve.settings import setting
from optserve.spec import Traits

# Solve times change by under 10% when any one of these is halved or doubled.
_ROWS_PER_VARIABLE = 20
_HESSIAN_PASSES = 0.5  # An adaptive sample is at least as large as this much time allows.
_DRIFT = 0.2  # A Hessian is out of date once the objective has fallen by this share.
_SLOW = 0.15  # A step is slow if it leaves this share of the Newton decrement.
_STALE = 0.01  # After this much of a fall, a slow step is blamed on the Hessian's age and not on its sample.
_WARM_RATIO = 6  # Of the rows in one level of the warm start to those in the next.
_WARM_STEPS = 8
_SHORT = 0.02  # Of the objective. A level's last step is not evaluated if it promises less.
_WARM_ERROR = 5  # A level ends at a decrement of this many times its sampling error.


@dataclass(frozen=True)
class SubsampledState(NewtonState):
    secants: Secants
    rows: float  # The size of the sample.
    built_at: float  # The objective where the model was built.
    decrement: float  # The decrease that the last step predicted; 0 if that step had to be cut.


@dataclass(frozen=True)
class GrowingState(State):
    """While gradients are sampled."""

    iterate: Array
    rows: float


@dataclass(frozen=True)
class SubsampledNewton(Method[FiniteSum, SubsampledState | GrowingState]):
    """Newton's method with the Hessian of a row sample (Roosta-Khorasani and Mahoney, 2019).

    Gradients and the line search use every row, so the answer is exact, and the number of steps
    does not depend on conditioning. A step costs one pass and the Gram matrix of the sample.
    Leverage scores (Xu et al., 2016) find every row that carries a direction alone, for two more
    passes a step. Row norms are taken once, with the columns standardised, and find the rows of
    rare columns. `adaptive`, `memory` and `warm_start` are our additions, and `auto` uses them.
    """

    name = "subsampled-newton"
    needs = (*needs.SMOOTH, needs.convex, needs.rows)
    pools = ("cpu", "gpu", "cluster")

    sample_size: int | None = setting(
        None, "integer", "Rows in a sample; by default 20 a variable.", minimum=1
    )
    sampling: Literal["uniform", "row-norm", "leverage"] | None = setting(
        None,
        "string",
        "How rows are drawn; by default leverage, or row-norm with cg or the softmax loss.",
        enum=["leverage", "row-norm", "uniform"],
    )
    inner_solver: Literal["cholesky", "cg"] = setting(
        "cholesky",
        "string",
        "Solve exactly, or by conjugate gradients, which store no matrix.",
        enum=["cholesky", "cg"],
    )
    inner_tolerance: float = setting(
        0.01, "number", "The share of the residual that cg leaves.", exclusiveMinimum=0, exclusiveMaximum=1
    )
    sampled_gradient: bool = setting(
        False,
        "boolean",
        "Take gradients from a sample too, which doubles each step until it is all the rows.",
    )
    adaptive: bool = setting(
        False, "boolean", "Keep a Hessian while it works, and double the sample after a slow step."
    )
    memory: int = setting(
        0, "integer", "How many past steps refine the Hessian, as in L-BFGS.", minimum=0, maximum=1000
    )
    warm_start: bool = setting(False, "boolean", "Begin from a rough solution on a sample of the rows.")

    def refusal(self, traits: Traits) -> str | None:
        if refusal := super().refusal(traits):
            return refusal
        if self.sampling == "leverage" and (refusal := needs.scalar(traits)):
            return f"with leverage sampling {refusal}"
        return (
            needs.narrow(traits) if self.inner_solver == "cholesky" or self.sampling == "leverage" else None
        )

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> SubsampledState | GrowingState:
        rows = max(self._first_rows(problem), _ROWS_PER_VARIABLE * problem.size)
        if self.sampled_gradient and rows < problem.rows:
            return GrowingState(x, rows)
        # A start that the user or an earlier method gave is likely to be better than a sample's.
        cold = self.warm_start and np.array_equal(x, problem.start())
        return self._at(problem, self._warmed(problem, x, rng) if cold else problem.evaluate(x))

    def step(
        self, problem: FiniteSum, state: SubsampledState | GrowingState, rng: Generator
    ) -> SubsampledState | GrowingState:
        if isinstance(state, SubsampledState):
            return self._stepped(problem, state, rng)
        sample, x = problem.sample(state.rows, rng), state.iterate
        with suppress(Stuck):
            x = self._stepped(sample, self._at(sample, sample.evaluate(x)), rng).iterate.x
        if 2 * state.rows < problem.rows:
            return GrowingState(x, 2 * state.rows)
        return self._at(problem, problem.evaluate(x))

    def _first_rows(self, problem: FiniteSum) -> float:
        least = problem.affordable_rows(_HESSIAN_PASSES, problem.size) if self.adaptive else 0
        return self.sample_size or max(_ROWS_PER_VARIABLE * problem.size, least)

    def _at(self, problem: FiniteSum, point: Point) -> SubsampledState:
        return SubsampledState(point, None, (), self._first_rows(problem), point.objective, 0.0)

    def _warmed(self, problem: FiniteSum, x: Array, rng: Generator) -> Point:
        """Solve on a sample. Each shard solves on its own part, and one round averages the answers."""
        rows = problem.rows / _WARM_RATIO
        if problem.quadratic or rows / problem.comm.size < max(10 * problem.size, 1500):
            return problem.evaluate(x)
        sample = (
            problem.sample(rows, rng, once=True)
            if in_cache.suits(problem, rows)
            else problem.sample(rows, rng)
        )
        if problem.comm.size == 1:
            rough, expected = self._rough(sample, rows, x, rng)
        else:
            own_rng, share, own = own_stream(problem.comm, rng), sample.own_share, np.zeros(len(x) + 1)
            if share:
                own = share * np.append(*self._rough(sample.local(), rows, x, own_rng))
            rough, (expected,) = np.split(problem.comm.all_reduce(own), [-1])
        point = problem.evaluate(rough)
        if point.objective <= 1.5 * expected:
            return point
        # A sample can be overfitted, for one if it is separable.
        return min(problem.evaluate(x), point, key=lambda candidate: candidate.objective)

    def _rough(self, sample: FiniteSum, rows: float, x: Array, rng: Generator) -> tuple[Array, float]:
        """From a warm start, until less is left than the sampling error; and that start's objective."""
        if in_cache.suits(sample):
            return in_cache.solved(sample, 0.3 * sample.size / rows, rng)[0], sample.null_objective
        state = self._at(sample, self._warmed(sample, x, rng))
        expected = state.iterate.objective
        with suppress(Stuck):
            for _ in range(_WARM_STEPS):
                state, direction = self._aimed(sample, state, rng)
                point = state.iterate
                enough = _WARM_ERROR * sample.size / rows * point.objective
                # Such a step is short, and every sample has much the same Hessian, so it needs no check.
                is_safe = isinstance(sample, LinearProblem) and sample.has_even_columns
                if is_safe and -point.gradient.dot(direction) / 2 < min(2 * enough, _SHORT * point.objective):
                    return point.x + direction, expected
                state = self._moved(sample, state, direction)
                if 0 < state.decrement < enough:
                    break
        return state.iterate.x, expected

    def _stepped(self, problem: FiniteSum, state: SubsampledState, rng: Generator) -> SubsampledState:
        return self._moved(problem, *self._aimed(problem, state, rng))

    def _aimed(
        self, problem: FiniteSum, state: SubsampledState, rng: Generator
    ) -> tuple[SubsampledState, Array]:
        """The state with the Hessian for the next step, and that step's direction."""
        point, model, secants, rows = state.iterate, state.model, state.secants, state.rows
        if self.inner_solver == "cg":
            rows = min(2 * rows, problem.rows) if self.adaptive and not state.decrement else rows
            curvature, scales = self._curvature(problem, point, rows, rng), 1 / problem.diagonal(point)
            return changed(state, rows=rows), two_loop(
                secants,
                -point.gradient,
                lambda right: truncated_newton(problem, curvature, -right, scales, self.inner_tolerance),
            )
        is_current = problem.quadratic or state.built_at <= (1 + _DRIFT) * point.objective
        if self.adaptive and model and is_current:
            direction = two_loop(secants, -point.gradient, model.factor.solve)
            if -point.gradient.dot(direction) / 2 <= _SLOW * state.decrement:
                return state, direction
            is_stale = not problem.quadratic and state.built_at > (1 + _STALE) * point.objective
            rows = rows if is_stale and state.decrement else min(2 * rows, problem.rows)
        curvature = self._curvature(problem, point, rows, rng)
        model = problem.newton_model(curvature, rough=model is None or model.tolerates_rough)
        # Pairs from where the Hessian was different would only spoil the new one.
        secants = () if self.adaptive and not problem.quadratic else secants
        state = SubsampledState(point, model, secants, rows, point.objective, state.decrement)
        return state, two_loop(secants, -point.gradient, model.factor.solve)

    def _moved(self, problem: FiniteSum, state: SubsampledState, direction: Array) -> SubsampledState:
        slope = float(state.iterate.gradient.dot(direction))
        moved, length = armijo(problem, state.iterate, direction, slope)
        secants = remember(state.secants, state.iterate, moved, self.memory)
        return changed(state, iterate=moved, secants=secants, decrement=-slope / 2 if length == 1 else 0.0)

    def _curvature(self, problem: FiniteSum, point: Point, rows: float, rng: Generator) -> Curvature:
        wanted = self.sampling or ("leverage" if self.inner_solver == "cholesky" else "row-norm")
        if wanted == "leverage" and isinstance(problem, LinearProblem) and isinstance(point, LinearPoint):
            return by_leverage(problem, point, rows, rng)
        return problem.curvature(point, rows, "uniform" if wanted == "uniform" else "row-norm", rng)
