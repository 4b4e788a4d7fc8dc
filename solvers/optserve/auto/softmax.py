"""The plan for several predictors a row."""

from optserve.methods.first_order.fista import Fista
from optserve.methods.second_order.block_newton import BlockNewton
from optserve.methods.second_order.lbfgs import Lbfgs
from optserve.methods.second_order.prox_newton import ProxNewton
from optserve.plans import Plan, Stage
from optserve.spec import Traits


def plan(traits: Traits) -> Plan:
    if traits.l1 or traits.bounded:
        able = [method for method in (ProxNewton(), Fista()) if not method.refusal(traits)]
        return Plan(tuple(map(Stage, able)), "the l1 penalty or the bounds need a proximal method")
    return Plan((Stage(BlockNewton()), Stage(Lbfgs())), "the objective is smooth")
