"""The plan for a smooth, convex objective."""

from optserve import costs
from optserve.matrices import DENSE_FROM
from optserve.methods.needs import MOST_VARIABLES
from optserve.methods.second_order.lbfgs import Lbfgs
from optserve.methods.second_order.newton import Newton
from optserve.methods.second_order.subsampled_newton import SubsampledNewton
from optserve.plans import Plan, Stage
from optserve.spec import Shape, Traits

_HESSIANS = 5  # About as many as a solve builds.
_PASSES_PER_HESSIAN = 20  # Above this price, L-BFGS is likely to finish first.
_PLAIN_STEPS = 2000
_SAMPLED_STEPS = 100  # Five times what hard problems take.


def plan(traits: Traits) -> Plan:
    shape = traits.shape
    newton = (
        Stage(
            SubsampledNewton(sampling="row-norm", adaptive=True, memory=10, warm_start=True), _SAMPLED_STEPS
        ),
        Stage(Newton()),
        Stage(Lbfgs()),
    )
    price = _hessian_passes(shape)
    if price <= _PASSES_PER_HESSIAN and _hessian_fits(shape):
        return Plan(newton, f"the objective is smooth, and a Hessian on {shape.columns:,} columns is cheap")
    reason = f"the objective is smooth, and a Hessian on {shape.columns:,} columns is costly"
    if shape.columns > MOST_VARIABLES // 2:
        return Plan(matrix_free(traits), reason)
    # Switching once L-BFGS has used what Newton's method would need wastes at most half the time.
    steps = round(_HESSIANS * max(price, _PASSES_PER_HESSIAN))
    return Plan((Stage(lbfgs(traits), steps), *newton), reason)


def lbfgs(traits: Traits) -> Lbfgs:
    # With more columns than rows, most eigenvalues equal l2, and standardising would spread them out.
    return Lbfgs(standardize=not (traits.l2 and traits.shape.columns > traits.shape.rows))


def matrix_free(traits: Traits) -> tuple[Stage, ...]:
    first = lbfgs(traits)
    return Stage(first, None if first.standardize else _PLAIN_STEPS), Stage(Lbfgs())


def _hessian_passes(shape: Shape) -> float:
    """The cost of a sampled, factored Hessian, in passes."""
    width = shape.columns
    length = width if shape.density >= DENSE_FROM else shape.entries / shape.rows
    gram = min(shape.rows, 10 * width) * costs.gram_row(width, length, width)
    return (gram + costs.factor(width)) / costs.one_pass(shape.rows, length, width)


def _hessian_fits(shape: Shape) -> bool:
    """Whether the few copies of the Hessian are small, in themselves or beside the data."""
    return shape.columns <= MOST_VARIABLES and 5 * shape.columns**2 <= max(shape.entries / 4, 2**21)
