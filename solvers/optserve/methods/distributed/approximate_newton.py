"""DANE and GIANT, whose direction is the mean of what each rank makes of the global gradient."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods import needs
from optserve.methods.base import Method, State, Stuck
from optserve.methods.distributed.local import (
    NEEDS,
    Anchored,
    Solved,
    averaged,
    inverse_hessian,
    minimise,
    on_own_rows,
)
from optserve.methods.needs import Need
from optserve.methods.parts.line_search import armijo
from optserve.problems.base import FiniteSum, NewtonModel, Point
from optserve.settings import setting

_OVERSHOT = 0.3  # A step that ends on this share of its first slope, uphill, is worth shortening.
_SHORT = 0.3
_FIRST_DAMPING = 1e-3


@dataclass(frozen=True)
class ApproximateNewtonState(State):
    iterate: Point
    damping: float = 0.0  # As a share of the Hessian's diagonal.
    model: NewtonModel | None = None  # This rank's own, so it is no hint.


@dataclass(frozen=True)
class ApproximateNewton(Method[FiniteSum, ApproximateNewtonState]):
    """A step takes one round for the direction, and one for each point that it tries."""

    needs: ClassVar[tuple[Need, ...]] = (*NEEDS, *needs.SMOOTH)
    pools = ("cpu", "gpu", "cluster")
    patience = 20

    mu: float | None = setting(
        None,
        "number",
        "Added to each local Hessian's diagonal. By default nothing is, until steps have to be cut short.",
        maximum=1e100,
    )
    line_search: bool = setting(
        True, "boolean", "Shorten a step that overshoots. Whole steps diverge on small or unrelated shards."
    )

    @abstractmethod
    def own_move(
        self, local: FiniteSum, point: Point, stiffness: Array, kept: NewtonModel | None, rng: Generator
    ) -> Solved: ...

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> ApproximateNewtonState:
        return ApproximateNewtonState(problem.evaluate(x))

    def step(
        self, problem: FiniteSum, state: ApproximateNewtonState, rng: Generator
    ) -> ApproximateNewtonState:
        point, damping = state.iterate, state.damping
        stiffness = damping * problem.diagonal(point) if damping else np.full(problem.size, self.mu or 0.0)
        own, model = on_own_rows(
            problem, lambda local: self.own_move(local, point, stiffness, state.model, rng)
        )
        direction = averaged(problem, own)
        if not self.line_search:
            return ApproximateNewtonState(problem.evaluate(point.x + direction), 0.0, model)
        try:
            point, length = searched(problem, point, direction)
        except Stuck:
            if self.mu is not None or damping:
                raise
            length = 0.0  # A local problem may have had no minimum.
        if self.mu is None and length < _SHORT:
            damping = max(4 * damping, _FIRST_DAMPING)
        elif length == 1:
            damping /= 2
        return ApproximateNewtonState(point, damping, model if damping == state.damping else None)


def searched(problem: FiniteSum, point: Point, direction: Array) -> tuple[Point, float]:
    """Backtrack, and try the secant's length too if the slope has turned well uphill."""
    slope = float(point.gradient @ direction)
    moved, length = armijo(problem, point, direction, slope)
    if (uphill := float(moved.gradient @ direction)) > -_OVERSHOT * slope:
        shorter = length * slope / (slope - uphill)
        if (trial := problem.evaluate(point.x + shorter * direction)).objective < moved.objective:
            return trial, shorter
    return moved, length


@dataclass(frozen=True)
class Dane(ApproximateNewton):
    """Distributed approximate Newton (Shamir, Srebro and Zhang, 2014).

    Each rank minimises its own objective, tilted to have the global gradient at x, plus
    mu/2 |v - x|^2, and the answers are averaged. On a random partition, larger shards mean fewer
    steps. The line search and the rule for mu are ours.
    """

    name = "dane"

    def own_move(
        self, local: FiniteSum, point: Point, stiffness: Array, kept: NewtonModel | None, rng: Generator
    ) -> Solved:
        tilt = point.gradient - local.evaluate(point.x).gradient
        x, model = minimise(Anchored(local, point.x, stiffness, tilt), point.x, kept, rng)
        return x - point.x, model


@dataclass(frozen=True)
class Giant(ApproximateNewton):
    """The mean of the shards' Newton steps on the global gradient (Wang et al., 2018).

    A step solves one local linear system, where DANE's solves a whole local problem. On a quadratic
    they are the same.
    """

    name = "giant"

    def own_move(
        self, local: FiniteSum, point: Point, stiffness: Array, kept: NewtonModel | None, rng: Generator
    ) -> Solved:
        solve, model = inverse_hessian(Anchored(local, point.x, stiffness), kept, rng)
        return solve(-point.gradient), model
