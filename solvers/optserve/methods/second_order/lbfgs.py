"""Limited-memory BFGS."""

from dataclasses import dataclass

from numpy.random import Generator

from optserve.arrays import Array
from optserve.iterative import scaling
from optserve.methods import needs
from optserve.methods.base import Method, State
from optserve.methods.parts.line_search import strong_wolfe
from optserve.methods.parts.scales import diagonal_scales
from optserve.methods.parts.secants import Secants, initial_size, remember, two_loop
from optserve.problems.base import FiniteSum, Point
from optserve.settings import setting


@dataclass(frozen=True)
class LbfgsState(State):
    iterate: Point
    secants: Secants
    scales: Array  # The initial inverse Hessian is a multiple of this diagonal.


@dataclass(frozen=True)
class Lbfgs(Method[FiniteSum, LbfgsState]):
    """Limited-memory BFGS with a strong Wolfe line search (Liu and Nocedal, 1989).

    The direction comes from the last few steps and changes of gradient. A step usually costs one pass.
    """

    name = "lbfgs"
    needs = needs.SMOOTH
    pools = ("cpu", "gpu", "cluster")
    patience = 30

    memory: int = setting(10, "integer", "How many past steps shape the direction.", minimum=1, maximum=1000)
    standardize: bool = setting(True, "boolean", "Start from the columns' variances instead of the identity.")

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> LbfgsState:
        point = problem.evaluate(x)
        return LbfgsState(point, (), diagonal_scales(problem, point, self.standardize))

    def step(self, problem: FiniteSum, state: LbfgsState, rng: Generator) -> LbfgsState:
        point, scales = state.iterate, state.scales
        size = initial_size(state.secants, point, scales)
        direction = two_loop(state.secants, -point.gradient, scaling(size * scales))
        moved = strong_wolfe(problem, point, direction, 1.0)
        return LbfgsState(moved, remember(state.secants, point, moved, self.memory), scales)
