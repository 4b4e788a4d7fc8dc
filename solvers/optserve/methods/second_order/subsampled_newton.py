"""Sub-sampled Newton."""

from dataclasses import dataclass, replace
from typing import ClassVar

from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Method, setting
from optserve.methods.parts import hessians
from optserve.methods.parts.line_search import armijo
from optserve.methods.parts.secants import Secants, remember, two_loop
from optserve.methods.second_order.newton import NewtonState
from optserve.problems.base import FiniteSum, NewtonModel, Sampling
from optserve.spec import LinearModel, Shape

import os
E = lambda k, d: float(os.environ.get(k, d))
_ROWS_PER_VARIABLE = 20


@dataclass(frozen=True)
class SubsampledState(NewtonState):
    secants: Secants
    rows: float  # The size of the next sample.
    age: int  # Steps taken with this model.
    built_at: float  # The objective where it was built.
    decrement: float  # The decrease that the last step predicted.
    length: float  # Of the last step; 1 unless it had to be cut.


@dataclass(frozen=True)
class SubsampledNewton(Method[FiniteSum, SubsampledState]):
    """Newton's method with the Hessian of a row sample (Roosta-Khorasani and Mahoney, 2019).

    Gradients and the line search use every row, so the answer is exact, and the number of steps
    does not depend on conditioning. Rows are drawn as in Xu et al. (2016). A step costs one pass
    and the Gram matrix of the sample. `adaptive`, `memory` and `warm_start` are our additions.
    """

    name: ClassVar[str] = "subsampled-newton"

    sample_size: int | None = setting(None, "integer", "Rows in a sample; by default 20 a column.", minimum=1)
    sampling: Sampling = setting(
        "row-norm",
        "string",
        "row-norm favours rows of high curvature and rows that carry rare columns.",
        enum=["row-norm", "uniform"],
    )
    adaptive: bool = setting(
        False,
        "boolean",
        "Size the sample by its cost, keep a Hessian while it works, and enlarge the sample when steps are slow.",
    )
    memory: int = setting(0, "integer", "How many past steps refine the Hessian, as in L-BFGS.", minimum=0, maximum=1000)
    warm_start: bool = setting(False, "boolean", "Begin from a rough solution on a sample of the rows.")

    def refusal(self, model: LinearModel, shape: Shape) -> str | None:
        return hessians.needs_smooth(model) or hessians.needs_narrow(shape)

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> SubsampledState:
        rows: float = _ROWS_PER_VARIABLE * problem.size
        if self.adaptive:
            rows = max(E("MINR",10) * problem.size, problem.affordable_rows(E("HP", 0.5), problem.size))
        point = problem.evaluate(self._warm(problem, x, rng) if self.warm_start else x)
        return SubsampledState(point, None, (), self.sample_size or rows, 0, point.objective, 0.0, 1.0)

    def _warm(self, problem: FiniteSum, x: Array, rng: Generator) -> Array:
        rows = problem.rows / E("WR", 8)
        if problem.quadratic or rows < E("WM", 30) * problem.size or problem.affordable_rows(1, problem.size) < E("WA", 0):
            return x
        sample = problem.sample(rows, rng)
        state = self.init(sample, x, rng)
        for _ in range(int(E("WI", 8))):
            state = self.step(sample, state, rng)
            if state.decrement < E("WD", 3) * problem.size / rows * state.iterate.objective:
                break
        return state.iterate.x

    def step(self, problem: FiniteSum, state: SubsampledState, rng: Generator) -> SubsampledState:
        point = state.iterate
        direction = None if state.model is None or not self.adaptive else self._direction(state, state.model)
        if direction is not None:
            decrement = -float(point.gradient @ direction) / 2
            drifted = not problem.quadratic and state.built_at - point.objective > E("DR", 0.01) * point.objective
            slow = decrement > E("SL", 0.1) * state.decrement or state.length < 1
            if slow and not drifted and state.age >= E("AG", 2):
                state = replace(state, rows=E("GR",2) * state.rows)
                direction = None
            elif drifted:
                direction = None
        if direction is None:
            curvature = problem.curvature(point, state.rows, self.sampling, rng)
            model = hessians.factored(problem, curvature, rough=state.model is None or hessians.tolerates_rough(state.model))
            secants = state.secants if problem.quadratic or not self.adaptive else ()
            state = replace(state, model=model, secants=secants, age=0, built_at=point.objective)
            direction = self._direction(state, model)
        slope = float(point.gradient @ direction)
        moved, length = armijo(problem, point, direction, slope)
        if E("V",0): print(f"  n={problem.rows} F={moved.objective:.10f} dec={-slope/2:.2e} len={length:.2f} age={state.age} share={state.model.curvature.share:.3f} piv={state.model.factor.least_pivot:.1e}")
        secants = remember(state.secants, point, moved, self.memory)
        return replace(state, iterate=moved, secants=secants, age=state.age + 1, decrement=-slope / 2, length=length)

    def _direction(self, state: SubsampledState, model: NewtonModel) -> Array:
        return two_loop(state.secants, -state.iterate.gradient, model.factor.solve)
