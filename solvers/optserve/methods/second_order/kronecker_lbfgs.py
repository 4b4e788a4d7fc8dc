"""L-BFGS for networks, preconditioned layer by layer."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from numpy.random import Generator

from optserve.arrays import Array
from optserve.methods.base import Method, State, Stuck
from optserve.methods.parts.line_search import strong_wolfe
from optserve.methods.parts.secants import Secants, remember, two_loop
from optserve.problems.base import Point
from optserve.problems.mlp import MlpProblem, kronecker
from optserve.settings import setting
from optserve.spec import Traits

_MOST_DISTURBANCE = 1.0
_WARM_RATIO = 6  # Of all the rows to those of the first step.
_WARM_STEPS = 6
_LEAST_WARM_ROWS = 1000


def _network(traits: Traits) -> str | None:
    return None if traits.kind == "mlp" else "needs the layers of an mlp"


@dataclass(frozen=True)
class KroneckerState(State):
    iterate: Point
    secants: Secants = ()
    factors: kronecker.Factors = ()
    steps: int = 0
    due: int = 0  # The step at which the factors are estimated again.


@dataclass(frozen=True)
class KroneckerLbfgs(Method[MlpProblem, KroneckerState]):
    """L-BFGS for an mlp, starting each direction from a Kronecker-factored curvature instead of the identity.

    The factors (Martens and Grosse, 2015) come from a few hundred rows, at growing intervals, so a step
    costs little more than one pass. With many rows, the first step is a rough solve on a sample of them.
    """

    name = "kronecker-lbfgs"
    pools = ("cpu", "gpu")
    needs = (_network,)
    patience = 30

    memory: int = setting(10, "integer", "How many past steps shape the direction.", minimum=1, maximum=1000)
    refresh: int = setting(30, "integer", "The most steps between two estimates of the factors.", minimum=1)

    def init(self, problem: MlpProblem, x: Array, rng: Generator) -> KroneckerState:
        return KroneckerState(problem.evaluate(x))

    def step(self, problem: MlpProblem, state: KroneckerState, rng: Generator) -> KroneckerState:
        if state.steps >= state.due:
            factors = kronecker.estimate(problem, state.iterate.x, state.factors, rng)
            state = replace(state, factors=factors, due=state.steps + min(self.refresh, 1 + state.steps // 2))
        if state.steps == 0 and (warmed := self._warmed(problem, state, rng)):
            return warmed
        point, secants = state.iterate, state.secants
        initial = partial(kronecker.solve, problem, state.factors)
        size = secants[-1].curvature / float(secants[-1].y @ initial(secants[-1].y)) if secants else 0.5
        direction = two_loop(secants, -point.gradient, lambda vector: size * initial(vector))
        # One long step can saturate units for good, and leave the solve on a plateau.
        excess = kronecker.disturbance(problem, state.factors, direction) / _MOST_DISTURBANCE
        moved = strong_wolfe(problem, point, direction, 1 / max(excess, 1.0))
        return replace(
            state, iterate=moved, secants=remember(secants, point, moved, self.memory), steps=state.steps + 1
        )

    def _warmed(self, problem: MlpProblem, state: KroneckerState, rng: Generator) -> KroneckerState | None:
        """A few steps on a sample, if there are rows to spare and the steps help on all of them."""
        if problem.rows < _WARM_RATIO * _LEAST_WARM_ROWS:
            return None
        sample = problem.sample(problem.rows / _WARM_RATIO, rng)
        rough = replace(state, iterate=sample.evaluate(state.iterate.x))
        with suppress(Stuck):
            while rough.steps < _WARM_STEPS and not problem.late():
                rough = self.step(sample, rough, rng)
        point = problem.evaluate(rough.iterate.x)
        # The sample's secants would only teach the next steps to fit it further.
        return (
            KroneckerState(point, (), rough.factors, 1, 1)
            if point.objective < state.iterate.objective
            else None
        )
