"""The normal equations of a sample of the rows, for data whose whole Gram matrix would cost many passes."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods import needs
from optserve.methods.base import Method, State, Stuck
from optserve.methods.least_squares.refinement import Refinement
from optserve.methods.parts.line_search import armijo
from optserve.methods.parts.secants import Secants, remember, two_loop
from optserve.problems.base import Hint, NewtonModel, Point
from optserve.problems.linear import LinearPoint, LinearProblem
from optserve.settings import setting

_MEMORY = 20
_ROWS_PER_VARIABLE = 32


@dataclass(frozen=True)
class SampledState(State):
    iterate: Point
    model: NewtonModel
    secants: Secants = ()

    @property
    def hint(self) -> Hint:
        return self.model


@dataclass(frozen=True)
class SampledEquations(Method[LinearProblem, SampledState]):
    """Least squares by L-BFGS, preconditioned by the Gram matrix of one sample of the rows.

    Rows are drawn by their norms, and it begins at the sample's own solution. A step is one pass, and
    leaves about columns / `sample_size` of what is left to gain, whatever the conditioning.
    """

    name = "sampled-equations"
    needs = (*Refinement.needs, needs.narrow)

    # It gives up once so many steps have not cut the gain of a step to a tenth.
    window: ClassVar[int] = _MEMORY - 1

    sample_size: int | None = setting(
        None, "integer", f"Rows in the sample; by default {_ROWS_PER_VARIABLE} a variable.", minimum=1
    )

    def init(self, problem: LinearProblem, x: Array, rng: Generator) -> SampledState:
        weights = problem.targets.weights
        # The curvature is the same at every point, so none need be evaluated.
        anywhere = LinearPoint(
            x, 0.0, 0.0, x, np.ones(len(problem.design)) if weights is None else weights, 1.0, 0.0
        )
        rows = self.sample_size or _ROWS_PER_VARIABLE * problem.size
        sample = problem.curvature(anywhere, rows, "row-norm", rng)
        model = problem.newton_model(sample, rough=True)
        if sample.rows is not None and np.array_equal(x, problem.start()):
            misses = sample.weights * (problem.targets.y.take(sample.rows) - problem.design.constant(x))
            pull = problem.design.take(sample.rows).transposed_product(misses) / problem.total_weight
            point = problem.evaluate(x + model.factor.solve(pull))
            if point.objective < 2 * problem.null_objective:  # A sample can be badly overfitted.
                return SampledState(point, model)
        return SampledState(problem.evaluate(x), model)

    def step(self, problem: LinearProblem, state: SampledState, rng: Generator) -> SampledState:
        point, secants = state.iterate, state.secants
        if len(secants) > self.window and secants[-1].curvature > secants[-1 - self.window].curvature / 10:
            raise Stuck("its sample was too small to guide it")
        direction = two_loop(secants, -point.gradient, state.model.factor.solve)
        moved, _ = armijo(problem, point, direction, float(point.gradient @ direction))
        return SampledState(moved, state.model, remember(secants, point, moved, _MEMORY))
