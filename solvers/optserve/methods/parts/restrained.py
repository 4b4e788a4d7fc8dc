"""What trust region and cubic regularisation share: try the model's step, and adapt the restraint."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods import needs
from optserve.methods.base import Method, State, Stuck
from optserve.methods.parts import local_model, saddles
from optserve.methods.parts.line_search import ROUNDING
from optserve.methods.parts.local_model import LocalModel, Restraint
from optserve.problems.base import Point, Problem, Sampling
from optserve.settings import setting

_GOOD, _ACCEPTABLE = 0.8, 1e-4  # Shares of the predicted decrease.
_TRIALS = 200
_MOST_REACH = 1e100
_BASIS_ENTRIES = 2**25


@dataclass(frozen=True)
class RestrainedState(State):
    iterate: Point
    reach: float  # The radius, or 1 / sigma.
    rows: float  # The size of the sample.
    units: Array  # Lengths are measured in x / units.
    first_slope: float


@dataclass(frozen=True)
class Restrained(Method[Problem, RestrainedState]):
    """An iteration is one accepted step, with the trials that were rejected on the way to it."""

    needs = needs.SMOOTH
    pools = ("cpu", "gpu", "cluster")
    patience = 10

    sample_size: int | None = setting(
        None,
        "integer",
        "Rows in the first Hessian; by default a twentieth of them, and at least 20 a variable.",
        minimum=1,
    )
    sampling: Sampling = setting(
        "row-norm",
        "string",
        "How a linear model's rows are drawn; row-norm favours high curvature and rare columns.",
        enum=["row-norm", "uniform"],
    )
    krylov_size: int = setting(
        100, "integer", "The most Hessian products in one model.", minimum=1, maximum=2000
    )
    standardize: bool = setting(True, "boolean", "Measure a step's length with the columns standardised.")

    @property
    @abstractmethod
    def first_reach(self) -> float: ...

    @abstractmethod
    def restraint(self, reach: float) -> Restraint: ...

    @abstractmethod
    def after_rejection(self, reach: float, length: float, predicted: float) -> float:
        """The reach to try after a step of this length failed to bring the predicted decrease."""

    def init(self, problem: Problem, x: Array, rng: Generator) -> RestrainedState:
        point = problem.evaluate(x)
        diagonal = problem.diagonal(point) if self.standardize else np.ones(problem.size)
        units = np.sqrt(np.median(diagonal) / diagonal) if problem.size else diagonal
        rows = self.sample_size or max(problem.rows / 20, 20 * problem.size)
        return RestrainedState(
            point, self.first_reach, rows, units, float(np.linalg.norm(units * point.gradient))
        )

    def step(self, problem: Problem, state: RestrainedState, rng: Generator) -> RestrainedState:
        point, escape = state.iterate, self._escape(problem, state, rng)
        model = escape or self._model(problem, state, rng)
        # With this on both sides of the ratio, a step at the level of rounding error counts as good.
        slack = ROUNDING * abs(point.objective)
        for _ in range(_TRIALS):
            move, predicted = model.step(self.restraint(state.reach))
            if not predicted > 0 or np.array_equal(x := point.x + state.units * move, point.x):
                break
            trial = problem.evaluate(x)
            ratio = (point.objective - trial.objective + slack) / (predicted + slack)
            if ratio >= _ACCEPTABLE:
                reach = min(state.reach * (2.0 if ratio >= _GOOD else 1.2), _MOST_REACH)
                return replace(state, iterate=trial, reach=reach)
            reach = self.after_rejection(state.reach, float(np.linalg.norm(move)), predicted)
            if problem.late():
                return replace(state, reach=reach)
            if not reach > 0:
                break
            state = replace(state, reach=reach)
            if not escape and state.rows < problem.rows:
                state = replace(state, rows=2 * state.rows)
                model = self._model(problem, state, rng)
        raise Stuck("no step lowers the objective, however short")

    def _model(self, problem: Problem, state: RestrainedState, rng: Generator) -> LocalModel:
        units, gradient = state.units, state.units * state.iterate.gradient
        curvature = problem.curvature(state.iterate, state.rows, self.sampling, rng)
        progress = math.sqrt(np.linalg.norm(gradient) / (state.first_slope or 1.0))
        return local_model.krylov(
            lambda v: units * problem.hessian_product(curvature, units * v),
            gradient,
            self.restraint(state.reach),
            # A sampled Hessian is not worth solving with more exactly than it is known.
            min(0.1, progress) if curvature.rows is None else 0.03,
            min(self.krylov_size, max(_BASIS_ENTRIES // max(problem.size, 1), 5)),
            problem.late,
        )

    def _escape(self, problem: Problem, state: RestrainedState, rng: Generator) -> LocalModel | None:
        """At a saddle, a model with the negative curvature, which the gradient's own subspace may lack."""
        point, units = state.iterate, state.units
        if (direction := saddles.downhill(problem, point, rng)) is None:
            return None
        curvature = problem.curvature(point, math.inf, "uniform", rng)
        return local_model.spanned(
            lambda v: units * problem.hessian_product(curvature, units * v),
            units * point.gradient,
            direction / units,
        )
