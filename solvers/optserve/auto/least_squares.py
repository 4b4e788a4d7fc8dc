"""The plan for least squares."""

import math

from optserve import costs
from optserve.auto import smooth
from optserve.auto.wide import with_dual_ascent
from optserve.matrices import DENSE_FROM
from optserve.methods.least_squares.normal_equations import NormalEquations
from optserve.methods.least_squares.sampled import SampledEquations
from optserve.methods.second_order.lbfgs import Lbfgs
from optserve.methods.second_order.newton_cg import NewtonCg
from optserve.plans import Plan, Stage
from optserve.spec import Shape, Traits

_ITERATIVE_PASSES = 25  # What L-BFGS needs for every digit on well-conditioned data; 1,200 dense columns.
_SHORT_RUN = 120
_EVERY_DIGIT = 1e-24  # With no l2, a proof needs a gradient at the level of rounding.
_SMALL_TIME = 2e7  # Nanoseconds; below this, coefficients good to every digit are worth more than speed.
_SAMPLED_GAP = 3e-7  # A proof from a sample needs this gap times the sample's share of the rows.
_SAMPLED_STEPS = 40
_ROUGH_SPEED = 2.2  # Of a rough Gram matrix of dense data, beside an exact one.
_AHEAD = 1.1  # The whole Gram matrix gives more digits, which are worth so much time.
_LARGEST_SAMPLED = 4096
_LARGEST_SIDE = 8192  # A Gram matrix of half a GiB.


class _HopefulSampled(SampledEquations):
    """It gives up sooner, since the whole Gram matrix can follow."""

    window = 4


def plan(traits: Traits, direct_width: int | None = None) -> Plan:
    """With no l2 the coefficients are what is read, so speed is not bought with their digits."""
    shape, direct = traits.shape, Stage(NormalEquations(every_digit=not traits.l2))
    if traits.loss != "squared":  # A quadratic loss of the user's own.
        return smooth.plan(traits)
    side = traits.short_side
    sides = "columns" if side == shape.columns else "rows"
    gram = f"the loss is squared, and the {sides}' Gram matrix of side {side:,}"
    time, one_pass = _times(shape, side, rough=bool(traits.l2))
    if direct_width is None:
        if traits.l2 and time > _SMALL_TIME and (rows := _sample_rows(traits, time, one_pass)):
            sampled = Stage(_HopefulSampled(sample_size=rows), _SAMPLED_STEPS)
            return Plan((sampled, direct), f"{gram} is cheaper from a sample")
        if side <= _LARGEST_SIDE and time <= max(_ITERATIVE_PASSES * one_pass, _SMALL_TIME):
            return Plan((direct,), f"{gram} is cheap")
    elif side <= min(direct_width, NormalEquations.largest_side):
        return Plan((direct,), f"{gram} is within direct_width")
    conjugate = NewtonCg(standardize=smooth.lbfgs(traits).standardize)
    if side > _LARGEST_SIDE or direct_width is not None:
        return with_dual_ascent(traits, Plan((Stage(conjugate), Stage(Lbfgs())), f"{gram} is too large"))
    # Switching after the time that the normal equations would take wastes at most half of it.
    passes = round(time / one_pass)
    # L-BFGS can be proven after every pass, and conjugate gradients need fewer passes in a long run.
    if passes <= _SHORT_RUN:
        first = smooth.hopeful_lbfgs(traits, passes, None if traits.l2 else _EVERY_DIGIT)
    else:
        first = Stage(conjugate, math.isqrt(2 * passes))
    return with_dual_ascent(traits, Plan((first, direct), f"{gram} is costly"), passes / 2)


def _sample_rows(traits: Traits, whole: float, one_pass: float) -> int:
    """The sample with which a solve is quickest; 0 unless it is well ahead of the `whole` Gram matrix."""
    shape, side = traits.shape, traits.shape.columns
    if shape.nodes > 1 or shape.device != "cpu" or shape.density < DENSE_FROM or side > _LARGEST_SAMPLED:
        return 0
    factor = costs.factor(side)

    def time(rows: int) -> float:
        share = rows / shape.rows
        passes = math.log(_SAMPLED_GAP * share) / math.log(side / rows * (1 - share))
        return (whole - factor) * share + factor + (1 + passes + 3 * share) * one_pass

    sizes = [round(side * 2 ** (power / 2)) for power in range(4, 21)]
    best = min((rows for rows in sizes if 0 < rows < shape.rows / 2), key=time, default=0)
    return best if best and _AHEAD * time(best) < whole + 2 * one_pass else 0


def _times(shape: Shape, side: int, *, rough: bool) -> tuple[float, float]:
    """Of the normal equations, and of one pass."""
    nodes, device = shape.nodes, shape.device
    length = (shape.rows + shape.columns - side) / nodes
    density = 1.0 if shape.density >= DENSE_FROM else shape.density
    # The rows' Gram matrix is factored on the host.
    factor = costs.shared_factor(side, nodes, device if side == shape.columns else "cpu")
    speed = _ROUGH_SPEED if rough and density == 1 and device == "cpu" else 1.0
    time = length * costs.gram_row(side, density * side, side, device) / speed + factor
    return time, costs.shared_pass(shape.rows, density * shape.columns, shape.columns, nodes, device)
