"""Adaptive cubic regularisation with sampled Hessians."""

from dataclasses import dataclass

from optserve.methods.parts.local_model import Restraint
from optserve.methods.parts.restrained import Restrained
from optserve.settings import setting


@dataclass(frozen=True)
class Arc(Restrained):
    """Adaptive cubic regularisation with the Hessian of a row sample (Xu, Roosta and Mahoney, 2020).

    The step minimises g.s + s'Hs/2 + sigma |s|^3/3, exactly on a Lanczos subspace. Sigma shrinks after
    an accepted step. After a rejected one the sample doubles, and so does sigma; we raise it further if
    the cubic term would still be too small to shorten the step. Objective and gradient use every row.
    """

    name = "arc"

    initial_sigma: float = setting(
        1.0, "number", "The first weight of the cubic term.", minimum=1e-100, maximum=1e100
    )

    @property
    def first_reach(self) -> float:
        return 1 / self.initial_sigma

    def restraint(self, reach: float) -> Restraint:
        return Restraint(give=reach)

    def after_rejection(self, reach: float, length: float, predicted: float) -> float:
        return min(reach / 2, length * length * length / predicted)
