"""The plan for least squares."""

from optserve import costs
from optserve.auto import smooth
from optserve.matrices import DENSE_FROM
from optserve.methods.least_squares.normal_equations import NormalEquations
from optserve.plans import Plan, Stage
from optserve.spec import Shape, Traits

# About the passes that L-BFGS needs on well-conditioned data. With no l2, a proof needs every digit.
_ITERATIVE_PASSES = 40
_UNPENALISED_PASSES = 120
_SMALL_TIME = 2e7  # Nanoseconds; below this, coefficients good to every digit are worth more than speed.
_LARGEST_SIDE = 8192  # A Gram matrix of half a GiB.


def plan(traits: Traits) -> Plan:
    shape, direct = traits.shape, Stage(NormalEquations())
    side = min(shape.rows, shape.columns)
    sides = "columns" if side == shape.columns else "rows"
    gram = f"the loss is squared, and the Gram matrix of {side:,} {sides}"
    if side > _LARGEST_SIDE:
        return Plan(smooth.matrix_free(traits), f"{gram} is too large")
    time, one_pass = _times(shape)
    if time <= max((_ITERATIVE_PASSES if traits.l2 else _UNPENALISED_PASSES) * one_pass, _SMALL_TIME):
        return Plan((direct,), f"{gram} is cheap")
    # Switching once L-BFGS has used what the normal equations would need wastes at most half the time.
    return Plan((Stage(smooth.lbfgs(traits), round(time / one_pass)), direct), f"{gram} is costly")


def _times(shape: Shape) -> tuple[float, float]:
    """Of the normal equations, and of one pass."""
    side, length = sorted((shape.rows, shape.columns))
    density = 1.0 if shape.density >= DENSE_FROM else shape.density
    time = length * costs.gram_row(side, density * side, side) + costs.factor(side)
    return time, costs.one_pass(shape.rows, density * shape.columns, shape.columns)
