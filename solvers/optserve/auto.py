"""`auto`: chooses methods from the problem's shape and penalty, and says why."""

from dataclasses import dataclass
from typing import ClassVar

from optserve import costs
from optserve.matrices import DENSE_FROM
from optserve.methods.base import Settings
from optserve.methods.first_order.fista import Fista
from optserve.methods.parts.refusals import MOST_COLUMNS
from optserve.methods.second_order.lbfgs import Lbfgs
from optserve.methods.second_order.newton import Newton
from optserve.methods.second_order.prox_newton import ProxNewton
from optserve.methods.second_order.subsampled_newton import SubsampledNewton
from optserve.plans import Plan, Stage
from optserve.spec import LinearModel, Shape

_HESSIANS = 5  # About as many as a solve builds.
_PASSES_PER_HESSIAN = 20  # Above this price, L-BFGS is likely to finish first.
_PLAIN_STEPS = 2000
_SAMPLED_STEPS = 100  # Five times what hard problems take.


@dataclass(frozen=True)
class Auto(Settings):
    """Chooses from the problem's shape and penalty, and changes method if progress is slow."""

    name: ClassVar[str] = "auto"

    def plan(self, model: LinearModel, shape: Shape) -> Plan:
        if model.l1:
            reason = "the l1 penalty keeps few columns in play, so a Hessian on them is cheap"
            return Plan((Stage(ProxNewton()), Stage(Fista())), reason)
        newton = (
            Stage(SubsampledNewton(adaptive=True, memory=10, warm_start=True), _SAMPLED_STEPS),
            Stage(Newton()),
        )
        price = _hessian_passes(shape)
        if price <= _PASSES_PER_HESSIAN and _hessian_fits(shape):
            return Plan(
                newton, f"the objective is smooth, and a Hessian on {shape.columns:,} columns is cheap"
            )
        reason = f"the objective is smooth, and a Hessian on {shape.columns:,} columns is costly"
        # With more columns than rows, most eigenvalues equal l2, and standardising would spread them out.
        plain = Lbfgs(standardize=not (model.l2 and shape.columns > shape.rows))
        if shape.columns > MOST_COLUMNS // 2:
            return Plan(
                (Stage(plain, steps=None if plain.standardize else _PLAIN_STEPS), Stage(Lbfgs())), reason
            )
        # Switching once L-BFGS has used what Newton's method would need wastes at most half the time.
        steps = round(_HESSIANS * max(price, _PASSES_PER_HESSIAN))
        return Plan((Stage(plain, steps), *newton), reason)


def _hessian_passes(shape: Shape) -> float:
    """The cost of a sampled, factored Hessian, in passes."""
    width = shape.columns
    length = width if shape.density >= DENSE_FROM else shape.entries / shape.rows
    gram = min(shape.rows, 10 * width) * costs.gram_row(width, length, width)
    return (gram + costs.factor(width)) / costs.one_pass(shape.rows, length, width)


def _hessian_fits(shape: Shape) -> bool:
    """Whether the few copies of the Hessian are small, in themselves or beside the data."""
    return shape.columns <= MOST_COLUMNS and 5 * shape.columns**2 <= max(shape.entries / 4, 2**21)
