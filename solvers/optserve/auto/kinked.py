"""The plan for a loss with a kink."""

import math
from dataclasses import dataclass

from numpy.random import Generator

from optserve import costs
from optserve.matrices import DENSE_FROM
from optserve.methods.base import Stuck
from optserve.methods.distributed.cocoa import Cocoa
from optserve.methods.first_order.subgradient import Subgradient
from optserve.methods.parts import kinks
from optserve.methods.second_order.interior_point import FEWEST_SCREENED, InteriorPoint
from optserve.methods.stochastic import duals
from optserve.methods.stochastic.sdca import Sdca, SdcaState
from optserve.plans import Plan, Stage
from optserve.problems.linear import LinearProblem
from optserve.problems.row_systems import MOST_FACTORED
from optserve.spec import Shape, Traits

_SCREENED_STEPS = 150  # Five times what hard problems take.
_ASCENT_PASS = 2.5  # A pass in random order takes about as long as this many ordinary ones.
_LEAST_ASCENT = 40.0  # Passes. Easy problems take nearly this many, and more with each node.
_SWEPT_PASSES = (
    100.0  # On one node, sweeps of the rows in play make this many in an interior-point solve's time.
)
LEAST_PACKED = 100_000  # Entries. With fewer, any method is quick, and sweeps would not repay compiling.


@dataclass(frozen=True)
class BriefSdca(Sdca):
    """`sdca` with shrinking, which gives way once it has made so many passes, or clearly would."""

    shrinking: bool = True
    passes: float = math.inf

    def most_passes(self, problem: LinearProblem) -> float:
        return min(super().most_passes(problem), self.passes)

    def step(self, problem: LinearProblem, state: SdcaState, rng: Generator) -> SdcaState:
        if problem.work.counts["passes"] >= self.passes:
            raise Stuck(f"it had not finished in {self.passes:,.0f} passes")
        if problem.rows > problem.width and 7 * math.sqrt(duals.stiffness(problem)) > self.passes:
            raise Stuck("l2 is weak beside the size of the rows")
        return super().step(problem, state, rng)


def plan(traits: Traits) -> Plan:
    if kinks.two_lines(traits):
        return Plan((Stage(Subgradient()),), "the loss is not smooth, and only its slopes are known")
    shape = traits.shape
    interior: tuple[Stage, ...] = (Stage(InteriorPoint()),)
    if shape.rows >= FEWEST_SCREENED and shape.nodes == 1:
        interior = (Stage(InteriorPoint(), _SCREENED_STEPS), Stage(InteriorPoint(screening=False)))
    if not traits.l2:
        return Plan(interior, "the loss has a kink and l2 is 0, which makes a linear program")
    if shape.device == "gpu":
        return Plan(interior, "the loss has a kink, and interior-point steps read the data in whole passes")
    if traits.uneven:
        return Plan(interior, "the loss has a kink, and the coefficients differ in their penalties")
    # Switching once sdca has used what the interior-point method would need wastes at most half the time.
    passes = _interior_passes(shape) / _ASCENT_PASS
    if shape.nodes == 1 and shape.entries >= LEAST_PACKED:
        passes = max(passes, _SWEPT_PASSES)
    if shape.columns > 10 * shape.rows:
        passes = max(passes, 5 * _LEAST_ASCENT)  # So few rows are seldom close to dependent.
    if passes < _LEAST_ASCENT * (1 if shape.nodes == 1 else 4 * shape.nodes):
        return Plan(interior, f"the loss has a kink, and a Gram matrix of side {shape.columns:,} is cheap")
    reason = "the loss has a kink, and with l2 above 0 each row's dual value has a closed form"
    ascent = Stage(BriefSdca(passes=passes)) if shape.nodes == 1 else Stage(Cocoa(), round(passes / 2))
    return Plan((ascent, *interior), reason)


def _interior_passes(shape: Shape) -> float:
    """The cost of a whole solve, in passes: some 20 steps, in which a third of the rows are in play."""
    rows, width = shape.rows, shape.columns
    length = width if shape.density >= DENSE_FROM else shape.entries / rows
    side, nodes = shape.short_side, shape.nodes
    one_pass = costs.shared_pass(rows, length, width, nodes)
    gram = (rows + width - side) / nodes * costs.gram_row(side, length * side / max(width, 1), side)
    products = 8 if side <= MOST_FACTORED else 600
    factor = costs.shared_factor(min(side, MOST_FACTORED), nodes)
    return 8 * (gram / one_pass + products) + 20 * factor / one_pass
