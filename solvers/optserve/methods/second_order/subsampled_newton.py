"""Sub-sampled Newton."""

from contextlib import suppress
from dataclasses import dataclass

from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods import needs
from optserve.methods.base import Method, Stuck
from optserve.methods.parts.line_search import armijo
from optserve.methods.parts.secants import Secants, remember, two_loop
from optserve.methods.second_order.newton import NewtonState
from optserve.problems.base import FiniteSum, Point, Sampling
from optserve.settings import setting

# Solve times change by under 10% when any one of these is halved or doubled.
_ROWS_PER_VARIABLE = 20
_HESSIAN_PASSES = 0.5  # An adaptive sample is at least as large as this much time allows.
_DRIFT = 0.03  # A Hessian is out of date once the objective has fallen by this share.
_SLOW = 0.15  # A step is slow if it leaves this share of the Newton decrement.
_WARM_RATIO = 6  # Of the rows in one level of the warm start to those in the next.
_WARM_STEPS = 8
_WARM_ERROR = 5  # A level ends at a decrement of this many times its sampling error.


@dataclass(frozen=True)
class SubsampledState(NewtonState):
    secants: Secants
    rows: float  # The size of the sample.
    built_at: float  # The objective where the model was built.
    decrement: float  # The decrease that the last step predicted; 0 if that step had to be cut.


@dataclass(frozen=True)
class SubsampledNewton(Method[FiniteSum, SubsampledState]):
    """Newton's method with the Hessian of a row sample (Roosta-Khorasani and Mahoney, 2019).

    Gradients and the line search use every row, so the answer is exact, and the number of steps
    does not depend on conditioning. A step costs one pass and the Gram matrix of the sample.
    Row norms (Xu et al., 2016) are taken with the columns standardised, which keeps the rows of
    rare columns. `adaptive`, `memory` and `warm_start` are our additions, and `auto` uses them.
    """

    name = "subsampled-newton"
    needs = (*needs.SMOOTH, needs.convex, needs.rows, needs.narrow)

    sample_size: int | None = setting(
        None, "integer", "Rows in a sample; by default 20 a variable.", minimum=1
    )
    sampling: Sampling = setting(
        "row-norm",
        "string",
        "How rows are drawn; row-norm favours high curvature and rare columns.",
        enum=["row-norm", "uniform"],
    )
    adaptive: bool = setting(
        False, "boolean", "Keep a Hessian while it works, and double the sample after a slow step."
    )
    memory: int = setting(
        0, "integer", "How many past steps refine the Hessian, as in L-BFGS.", minimum=0, maximum=1000
    )
    warm_start: bool = setting(False, "boolean", "Begin from a rough solution on a sample of the rows.")

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> SubsampledState:
        rows: float = _ROWS_PER_VARIABLE * problem.size
        if self.adaptive:
            rows = max(rows, problem.affordable_rows(_HESSIAN_PASSES, problem.size))
        point = self._warmed(problem, x, rng) if self.warm_start else problem.evaluate(x)
        return SubsampledState(point, None, (), self.sample_size or rows, point.objective, 0.0)

    def _warmed(self, problem: FiniteSum, x: Array, rng: Generator) -> Point:
        """Solve on a sample, itself warm started, until what is left is below its sampling error."""
        rows = problem.rows / _WARM_RATIO
        if problem.quadratic or rows < max(10 * problem.size, 1500):
            return problem.evaluate(x)
        sample = problem.sample(rows, rng)
        state = self.init(sample, x, rng)
        expected = state.iterate.objective
        with suppress(Stuck):
            for _ in range(_WARM_STEPS):
                state = self.step(sample, state, rng)
                if 0 < state.decrement < _WARM_ERROR * problem.size / rows * state.iterate.objective:
                    break
        point = problem.evaluate(state.iterate.x)
        if point.objective <= 1.5 * expected:
            return point
        # A sample can be overfitted, for one if it is separable.
        return min(point, problem.evaluate(x), key=lambda candidate: candidate.objective)

    def step(self, problem: FiniteSum, state: SubsampledState, rng: Generator) -> SubsampledState:
        point, model, secants, rows, built_at = (
            state.iterate,
            state.model,
            state.secants,
            state.rows,
            state.built_at,
        )
        direction = None
        if self.adaptive and model and (problem.quadratic or built_at <= (1 + _DRIFT) * point.objective):
            direction = two_loop(secants, -point.gradient, model.factor.solve)
            if -point.gradient @ direction / 2 > _SLOW * state.decrement:
                direction, rows = None, min(2 * rows, problem.rows)
        if direction is None:
            curvature = problem.curvature(point, rows, self.sampling, rng)
            model = problem.newton_model(curvature, rough=model is None or model.tolerates_rough)
            # Pairs from where the Hessian was different would only spoil the new one.
            secants = () if self.adaptive and not problem.quadratic else secants
            direction, built_at = two_loop(secants, -point.gradient, model.factor.solve), point.objective
        slope = float(point.gradient @ direction)
        moved, length = armijo(problem, point, direction, slope)
        secants = remember(secants, point, moved, self.memory)
        return SubsampledState(moved, model, secants, rows, built_at, -slope / 2 if length == 1 else 0.0)
