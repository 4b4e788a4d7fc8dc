"""The plan for several predictors a row."""

from optserve.auto.smooth import Hopeful, lbfgs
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
_CHEAP = 6  # Above this many passes for a sampled Hessian, products are cheaper.
_SAMPLED_STEPS, _BLOCK_STEPS = 30, 100  # Only all but separable classes take more.
_PLAIN_STEPS = 50  # They take about as long as a solve by block-newton.
_FULL_COLUMN = 100  # With fewer entries a column, L-BFGS spends more on its own vectors than on the data.


def plan(traits: Traits) -> Plan:
    if traits.l1 or traits.bounded:
        # Should the Newton models fail or grow too large, gradient steps need none.
        plain = Fista() if traits.bounded else Owlqn()
        stages = (Stage(ProxNewton()), Stage(plain, 300), Stage(ProxNewton()), Stage(plain), Stage(Fista()))
        return Plan(stages, "Newton steps need only the coefficients that are off zero and off their bounds")
    shape = traits.shape
    length = shape.columns if shape.density >= DENSE_FROM else shape.entries / shape.rows
    costs = Costs(shape.rows, length, shape.columns, shape.classes, shape.nodes, shape.device)
    hessian = f"the objective is smooth, and a Hessian on {traits.variables:,} variables"
    newton: tuple[Stage, ...] = (Stage(BlockNewton()), Stage(Lbfgs()))
    if traits.variables <= _MOST_FACTORED:
        newton = (Stage(BlockNewton(), _BLOCK_STEPS), Stage(Newton()), Stage(Lbfgs()))
        if costs.hessian(20 * traits.variables, traits.variables) <= _CHEAP:
            sampled = SubsampledNewton(sampling="row-norm", adaptive=True, memory=10, warm_start=True)
            return Plan((Stage(sampled, _SAMPLED_STEPS), *newton), f"{hessian} is cheap")
    if shape.entries < _FULL_COLUMN * shape.columns:
        return Plan(newton, f"{hessian} is costly, but products with it are cheap")
    hopeful = Hopeful(standardize=lbfgs(traits).standardize, steps=_PLAIN_STEPS)
    return Plan(
        (Stage(hopeful, _PLAIN_STEPS), *newton), f"{hessian} is costly, and an easy problem needs none"
    )
