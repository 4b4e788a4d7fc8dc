"""The plan for several predictors a row."""

from optserve.matrices import DENSE_FROM
from optserve.methods.first_order.fista import Fista
from optserve.methods.second_order.block_newton import BlockNewton
from optserve.methods.second_order.lbfgs import Lbfgs
from optserve.methods.second_order.newton import Newton
from optserve.methods.second_order.owlqn import Owlqn
from optserve.methods.second_order.prox_newton import ProxNewton
from optserve.methods.second_order.subsampled_newton import SubsampledNewton
from optserve.plans import Plan, Stage
from optserve.problems.softmax.costs import Costs
from optserve.spec import Traits

_MOST_FACTORED = 2048
_HESSIAN_PASSES = 6  # Above this price for a sampled Hessian, products are cheaper.
_STEPS = 50  # Twice what hard problems take.


def plan(traits: Traits) -> Plan:
    if traits.l1 or traits.bounded:
        # Should the Newton models fail or grow too large, gradient steps need none.
        plain = Fista() if traits.bounded else Owlqn()
        stages = (Stage(ProxNewton()), Stage(plain, 300), Stage(ProxNewton()), Stage(plain), Stage(Fista()))
        return Plan(
            stages, "Newton steps on the coefficients that are off zero and their bounds find the rest"
        )
    shape = traits.shape
    length = shape.columns if shape.density >= DENSE_FROM else shape.entries / shape.rows
    costs, rows = Costs(shape.rows, length, shape.columns, shape.classes), 20 * traits.variables
    if traits.variables <= _MOST_FACTORED and costs.hessian(rows, traits.variables) <= _HESSIAN_PASSES:
        sampled = Stage(SubsampledNewton(adaptive=True, memory=10, warm_start=True), _STEPS)
        reason = f"the objective is smooth, and a Hessian on {traits.variables:,} variables is cheap"
        return Plan((sampled, Stage(Newton()), Stage(Lbfgs())), reason)
    reason = "the objective is smooth, and preconditioned Newton steps need few passes and no full Hessian"
    if traits.variables > _MOST_FACTORED:
        return Plan((Stage(BlockNewton()), Stage(Lbfgs())), reason)
    return Plan((Stage(BlockNewton(), _STEPS), Stage(Newton()), Stage(Lbfgs())), reason)
