"""The plan for several predictors a row."""

from optserve.auto.smooth import Hopeful, lbfgs
from optserve.matrices import DENSE_FROM
from optserve.methods.first_order.fista import Fista
from optserve.methods.second_order.block_lbfgs import BlockLbfgs
from optserve.methods.second_order.block_newton import BlockNewton
from optserve.methods.second_order.kernel_lbfgs import KernelLbfgs
from optserve.methods.second_order.lbfgs import Lbfgs
from optserve.methods.second_order.newton import Newton
from optserve.methods.second_order.owlqn import Owlqn
from optserve.methods.second_order.prox_newton import ProxNewton
from optserve.methods.second_order.subsampled_newton import SubsampledNewton
from optserve.plans import Plan, Stage
from optserve.problems.softmax import SoftmaxProblem
from optserve.problems.softmax.costs import Costs
from optserve.problems.softmax.preconditioners import block_count
from optserve.spec import Traits

_MOST_FACTORED = 2048
_CHEAP = 6  # Above this many passes for a sampled Hessian, products are cheaper.
_SAMPLED_STEPS, _BLOCK_STEPS = 30, 100  # Only all but separable classes take more.
_SECANT_STEPS = 100
_PLAIN_STEPS = 50  # They take about as long as a solve by block-newton.
_FULL_COLUMN = 100  # With fewer entries a column, L-BFGS spends more on its own vectors than on the data.
_REVIEW = 15  # Inner steps of kernel-lbfgs between two looks at its rate.
_KERNEL_STEPS = 200
_LEAST_SPANNED = 2000  # Entries. On fewer, Newton's steps are as quick, and end nearer the minimum.


class _HopefulKernel(KernelLbfgs):
    """It gives up when, at the rate of their later half, its inner steps would outlast block-newton."""

    def gives_up(self, problem: SoftmaxProblem, gaps: list[float], target: float) -> bool:
        taken = len(gaps) - 1
        if taken < 2 * _REVIEW or taken % _REVIEW:
            return False
        return bool(
            gaps[-1] * (gaps[-1] / gaps[taken // 2]) ** (2 * (_KERNEL_STEPS - taken) / taken) > target
        )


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
        # With no penalty, the proof needs a Hessian that it can solve with.
        if not traits.l2 and costs.hessian(20 * traits.variables, traits.variables) <= _CHEAP:
            sampled = SubsampledNewton(sampling="row-norm", adaptive=True, memory=10, warm_start=True)
            return Plan((Stage(sampled, _SAMPLED_STEPS), *newton), f"{hessian} is cheap")
    if block_count(costs) and shape.device == "cpu":
        first = Stage(BlockLbfgs(), _SECANT_STEPS)
        return Plan(
            (first, *newton), "the objective is smooth, and each class's block of the Hessian is cheap"
        )
    if shape.rows < shape.columns and shape.entries >= _LEAST_SPANNED and not KernelLbfgs().refusal(traits):
        return Plan(
            (Stage(_HopefulKernel(), 2), *newton),
            "the data is wide, and l2 keeps the answer in the rows' span",
        )
    if shape.entries < _FULL_COLUMN * shape.columns:
        return Plan(newton, f"{hessian} is costly, but products with it are cheap")
    hopeful = Hopeful(standardize=lbfgs(traits).standardize, steps=_PLAIN_STEPS)
    return Plan(
        (Stage(hopeful, _PLAIN_STEPS), *newton), f"{hessian} is costly, and an easy problem needs none"
    )
