"""ISTA and gradient descent."""

from dataclasses import dataclass

from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods import needs
from optserve.methods.base import State
from optserve.methods.parts.prox_gradient import ProxGradient, Steps, check_moved
from optserve.problems.base import FiniteSum, Point

_GROWTH = 1.1  # One step in seven then has to backtrack.


@dataclass(frozen=True)
class IstaState(State):
    iterate: Point
    steps: Steps


@dataclass(frozen=True)
class Ista(ProxGradient[IstaState]):
    """Proximal gradient descent (Beck and Teboulle, 2009).

    x+ = prox(x - steps * gradient(x)), at one pass a step. Step sizes grow a little each time, and
    are halved until the quadratic model at x bounds the objective at x+, so the objective never rises.
    """

    name = "ista"
    patience = 100

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> IstaState:
        point = problem.evaluate(x)
        return IstaState(point, self.first_steps(problem, point))

    def step(self, problem: FiniteSum, state: IstaState, rng: Generator) -> IstaState:
        point, steps = self.descend(problem, state.iterate, state.steps)
        check_moved(state.iterate, point)
        return IstaState(point, self.rescaled(problem, point, steps) or self.longer(steps, _GROWTH))


@dataclass(frozen=True)
class GradientDescent(Ista):
    """Gradient descent with backtracking, projected onto the bounds if there are any.

    This is what ISTA's step comes to without an l1 penalty.
    """

    name = "gd"
    needs = (needs.smooth_loss, needs.no_l1)
