"""Trust region with sampled Hessians."""

from dataclasses import dataclass

from optserve.methods.parts.local_model import Restraint
from optserve.methods.parts.restrained import Restrained
from optserve.settings import setting


@dataclass(frozen=True)
class TrustRegion(Restrained):
    """Trust region with the Hessian of a row sample, which leaves saddles (Xu, Roosta and Mahoney, 2020).

    The step minimises g.s + s'Hs/2 over |s| <= radius, exactly on a Lanczos subspace; the authors'
    truncated CG could not move where g = 0. The radius grows after an accepted step. After a rejected
    one it falls to half of that step, and the sample doubles. Objective and gradient use every row.
    """

    name = "trust-region"

    initial_radius: float = setting(1.0, "number", "The longest first step.", minimum=1e-100, maximum=1e100)

    @property
    def first_reach(self) -> float:
        return self.initial_radius

    def restraint(self, reach: float) -> Restraint:
        return Restraint(radius=reach)

    def after_rejection(self, reach: float, length: float, predicted: float) -> float:
        return min(reach, length) / 2
