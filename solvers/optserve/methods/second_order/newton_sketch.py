"""Newton sketch."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from optserve.arrays import Array
from optserve.factors import factorise
from optserve.methods import needs
from optserve.methods.base import Method
from optserve.methods.parts.line_search import armijo
from optserve.methods.parts.sketches import sketched_hessian
from optserve.methods.second_order.newton import NewtonState
from optserve.problems.base import NewtonModel
from optserve.problems.linear import LinearPoint, LinearProblem
from optserve.settings import setting

_ROWS_PER_VARIABLE = 20


@dataclass(frozen=True)
class NewtonSketch(Method[LinearProblem, NewtonState]):
    """Newton's method with the Hessian of a fresh random sketch of the rows (Pilanci and Wainwright, 2017).

    A CountSketch adds each row, with a random sign, to one of a few buckets, so unlike a sample it
    misses none. The number of steps depends neither on conditioning nor on how few rows carry a
    column. A step costs two passes and the Gram matrix of the sketch.
    """

    name = "newton-sketch"
    needs = (*needs.SMOOTH, needs.convex, needs.scalar, needs.narrow)
    pools = ("cpu", "gpu", "cluster")

    sketch_size: int | None = setting(
        None, "integer", "Rows in a sketch; by default 20 a variable.", minimum=1
    )

    def init(self, problem: LinearProblem, x: Array, rng: Generator) -> NewtonState:
        return NewtonState(problem.evaluate(x), None)

    def step(self, problem: LinearProblem, state: NewtonState, rng: Generator) -> NewtonState:
        point, rows = state.iterate, self.sketch_size or _ROWS_PER_VARIABLE * problem.size
        assert isinstance(point, LinearPoint)
        exact = problem.curvature(point, math.inf, "uniform", rng)
        sketched = problem.size and rows < problem.rows
        hessian = sketched_hessian(problem, point, rows, rng) if sketched else problem.hessian(exact)
        model = NewtonModel(exact, factorise(hessian, problem.restricted_product(exact, None)))
        direction = model.factor.solve(-point.gradient)
        moved, _ = armijo(problem, point, direction, float(point.gradient @ direction))
        return NewtonState(moved, model)
