"""The plan for a problem that is not convex, or not known to be.

Quasi-Newton steps lower the objective fastest, but they stop at a saddle, and in a long flat valley
their gradient stays large. A few trust-region steps cure both, so the two take turns.
"""

from dataclasses import dataclass
from typing import Any

from numpy.random import Generator

from optserve.methods.base import Method
from optserve.methods.first_order.fista import Fista, FistaState
from optserve.methods.parts import saddles
from optserve.methods.second_order.kronecker_lbfgs import KroneckerLbfgs
from optserve.methods.second_order.lbfgs import Lbfgs
from optserve.methods.second_order.owlqn import Owlqn
from optserve.methods.second_order.trust_region import TrustRegion
from optserve.plans import Plan, Stage
from optserve.problems.base import FiniteSum
from optserve.spec import Traits

_TURNS = ((1000, 20), (3000, 40), (10_000, None))  # Steps of the quasi-Newton method, and of trust region.
_SAMPLED_FROM = 40  # Rows a variable.
_SAMPLED_STEPS = 30


@dataclass(frozen=True)
class _EscapingFista(Fista):
    """FISTA, started again from a lower point whenever it has come to a saddle."""

    def step(self, problem: FiniteSum, state: FistaState, rng: Generator) -> FistaState:
        lower = saddles.escaped(problem, state.iterate, rng)
        return self.init(problem, lower.x, rng) if lower else super().step(problem, state, rng)


def plan(traits: Traits) -> Plan:
    if traits.kind == "mlp" and traits.nodes == 1:
        reason = "a network's curvature is close to one Kronecker product a layer, which is cheap to invert"
        return Plan(_in_turn(KroneckerLbfgs()), reason)
    if traits.bounded:
        reason = "a projection keeps to the bounds, and a step along negative curvature leaves any saddle"
        return Plan((Stage(_EscapingFista()),), reason)
    if traits.l1:
        reason = "quasi-Newton steps within an orthant suit a smooth function with an l1 penalty"
        return Plan((Stage(Owlqn(), _TURNS[0][0]), Stage(_EscapingFista())), reason)
    if traits.l2 and traits.shape.rows >= _SAMPLED_FROM * traits.variables:
        reason = "the objective is not convex, and a small share of the rows gives a good Hessian"
        return Plan((Stage(TrustRegion(), _SAMPLED_STEPS), *_in_turn(Lbfgs())), reason)
    return Plan(_in_turn(Lbfgs()), "the objective is smooth, and gradients cost less than its Hessian")


def _in_turn(quasi_newton: Method[Any, Any]) -> tuple[Stage, ...]:
    pairs = ((Stage(quasi_newton, many), Stage(TrustRegion(), few)) for many, few in _TURNS)
    return tuple(stage for pair in pairs for stage in pair)
