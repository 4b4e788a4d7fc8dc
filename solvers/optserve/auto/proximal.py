"""The plan for a smooth loss with an l1 penalty or bounds."""

from optserve.methods.first_order.fista import Fista
from optserve.methods.second_order.prox_newton import ProxNewton
from optserve.plans import Plan, Stage
from optserve.spec import Traits


def plan(traits: Traits) -> Plan:
    if traits.bounded:
        return Plan((Stage(Fista()),), "a projection keeps the coefficients within their bounds")
    reason = "the l1 penalty keeps few columns in play, so a Hessian on them is cheap"
    return Plan((Stage(ProxNewton()), Stage(Fista())), reason)
