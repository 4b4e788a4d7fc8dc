"""The plan for a problem that is not convex, or not known to be."""

from optserve.methods.first_order.fista import Fista
from optserve.methods.second_order.kronecker_lbfgs import KroneckerLbfgs
from optserve.methods.second_order.lbfgs import Lbfgs
from optserve.methods.second_order.trust_region import TrustRegion
from optserve.plans import Plan, Stage
from optserve.spec import Traits


def plan(traits: Traits) -> Plan:
    if traits.kind == "mlp":
        return Plan((Stage(KroneckerLbfgs()), Stage(TrustRegion())), "mlp")
    if traits.l1 or traits.bounded:
        return Plan((Stage(Fista()),), "prox")
    return Plan((Stage(Lbfgs()), Stage(TrustRegion())), "smooth")
