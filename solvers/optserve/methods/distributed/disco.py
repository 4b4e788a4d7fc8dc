"""DiSCO."""

import math
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.iterative import conjugate_steps
from optserve.methods import needs
from optserve.methods.base import Method, State
from optserve.methods.distributed.local import NEEDS, Anchored, inverse_hessian
from optserve.methods.parts.line_search import armijo
from optserve.problems.base import FiniteSum, NewtonModel, Point
from optserve.settings import setting

_RESIDUAL = 0.1  # Of the gradient, with the columns standardised.
_MOST_PRODUCTS = 200


@dataclass(frozen=True)
class DiscoState(State):
    iterate: Point
    root: int  # The rank that preconditions, which is the first of those with the most weight.
    model: NewtonModel | None = None  # On a quadratic: the root's factor,
    carried: Array | None = None  # and where conjugate gradients left off.


@dataclass(frozen=True)
class Disco(Method[FiniteSum, DiscoState]):
    """Damped Newton-CG, preconditioned by one shard's Hessian (Zhang and Xiao, 2015).

    Each product takes two rounds: one rank solves with its Hessian plus mu and broadcasts, and all
    add up the product. That converges for any mu and any partition, and quickly on related shards.
    On a quadratic we go on with one undamped run of conjugate gradients.
    """

    name = "disco"
    needs = (*NEEDS, *needs.SMOOTH)
    pools = ("cpu", "gpu", "cluster")

    mu: float | None = setting(
        None,
        "number",
        "Added to the preconditioner's diagonal; by default that diagonal over 10 times the root of a "
        "shard's rows.",
        maximum=1e100,
    )

    def init(self, problem: FiniteSum, x: Array, rng: Generator) -> DiscoState:
        return DiscoState(problem.evaluate(x), int(problem.comm.stack(problem.own_share).argmax()))

    def step(self, problem: FiniteSum, state: DiscoState, rng: Generator) -> DiscoState:
        point, comm, diagonal = state.iterate, problem.comm, problem.diagonal(state.iterate)
        solve, model = None, None
        if comm.rank == state.root:
            usual = diagonal / (10 * math.sqrt(problem.rows / comm.size))
            stiffness = usual if self.mu is None else np.full(problem.size, self.mu)
            solve, model = inverse_hessian(Anchored(problem.local(), point.x, stiffness), state.model, rng)

        def precondition(residual: Array) -> Array:
            return comm.broadcast(solve(residual) if solve else residual, state.root)

        product = problem.restricted_product(problem.curvature(point, math.inf, "uniform", rng), None)
        enough = _RESIDUAL**2 * float(point.gradient @ (point.gradient / diagonal))
        direction, carried = np.zeros(problem.size), None
        for reached in islice(
            conjugate_steps(product, -point.gradient, precondition, state.carried), _MOST_PRODUCTS
        ):
            direction, carried = reached.solution, reached.carried
            if reached.residual @ (reached.residual / diagonal) <= enough or problem.late():
                break
        if not problem.quadratic:
            # The paper's damping is for an objective of about unit size.
            decrement = abs(point.gradient @ direction) / max(point.objective, 1.0)
            direction, carried = direction / (1 + math.sqrt(decrement)), None
        moved, length = armijo(problem, point, direction, float(point.gradient @ direction))
        return replace(state, iterate=moved, model=model, carried=carried if length == 1 else None)
