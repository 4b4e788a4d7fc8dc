"""`auto`: chooses methods from the problem's shape, loss and penalty, and says why."""

from dataclasses import dataclass
from functools import partial

from optserve.auto import (
    games,
    geometry,
    kinked,
    least_squares,
    neighbors,
    nonconvex,
    proximal,
    smooth,
    softmax,
)
from optserve.methods.base import Solver
from optserve.models.geometry import SimplexTraits
from optserve.plans import Plan
from optserve.problems import refining
from optserve.problems.neighbors import NeighborTraits
from optserve.records import changed
from optserve.settings import setting
from optserve.spec import Traits


@dataclass(frozen=True)
class Auto(Solver):
    """Chooses from the problem's shape, loss and penalty, and changes method if progress is slow."""

    name = "auto"
    pools = ("cpu", "gpu", "cluster")

    direct_width: int | None = setting(
        None,
        "integer",
        "Least squares uses the normal equations up to this many columns (or rows, if fewer); "
        "by default wherever they are estimated to be quicker.",
        minimum=0,
    )
    refine: bool | None = setting(
        None,
        "boolean",
        "After the proof, take Newton steps until a smooth linear model's coefficients stop moving; "
        "by default for a table, and for rare columns with next to no penalty.",
    )

    def plan(self, traits: Traits) -> Plan:
        if isinstance(traits, SimplexTraits):
            return geometry.plan(traits)
        if isinstance(traits, NeighborTraits):
            return neighbors.plan(traits)
        if traits.kind == "game":
            return games.plan(traits)
        if traits.kind != "linear" or not traits.convex:
            return nonconvex.plan(traits)
        if not traits.smooth:
            return kinked.plan(traits)
        return changed(self._smooth(traits), refine=partial(refining.refined, self.refine))

    def _smooth(self, traits: Traits) -> Plan:
        if not traits.scalar:
            return softmax.plan(traits)
        if traits.l1 or traits.bounded:
            return proximal.plan(traits)
        return least_squares.plan(traits, self.direct_width) if traits.quadratic else smooth.plan(traits)
