"""The plan for a smooth loss with an l1 penalty or bounds."""

from optserve.methods.first_order.fista import Fista
from optserve.methods.second_order.prox_newton import ProxNewton
from optserve.plans import Plan, Stage
from optserve.spec import Traits


def plan(traits: Traits) -> Plan:
    # prox-newton chooses between a Hessian and coordinate descent anew for each model. Should its
    # models fail, gradient steps need none, and may lead to a point where they work again.
    stages = (
        Stage(ProxNewton(warm_start=True)),
        Stage(Fista(), steps=300),
        Stage(ProxNewton()),
        Stage(Fista()),
    )
    if traits.l1:
        return Plan(stages, "the l1 penalty keeps few columns in play, so Newton steps on them are cheap")
    return Plan(stages, "Newton steps on the coefficients that are off their bounds find the rest quickly")
