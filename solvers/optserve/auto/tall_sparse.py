"""What goes first for a smooth loss with l2, on sparse rows that outnumber the columns."""

from collections.abc import Callable

from optserve import costs
from optserve.auto.sparse_newton import SparseNewton
from optserve.matrices import DENSE_FROM
from optserve.matrices.sliced import LEAST_ENTRIES
from optserve.plans import Plan, Stage
from optserve.spec import Traits

# On average. A row's share of a Hessian grows with the square of its length.
_SHORT_ROW, _LONGEST_ROW = 64, 256
_WHOLE = 400  # So many columns always get a whole Hessian, and more if factoring it takes under two passes.
_COARSE = 200
_STEPS, _MOST_STEPS = 40, 1000


def with_sparse_newton(traits: Traits, trial: Callable[[], Stage], then: Plan) -> Plan:
    """On long rows the `trial` goes before it, since easy problems do not repay their Hessians."""
    shape = traits.shape
    is_tall = shape.rows >= shape.columns and LEAST_ENTRIES <= shape.entries <= _LONGEST_ROW * shape.rows
    is_local = shape.nodes == 1 and shape.device == "cpu"
    if not (is_tall and is_local and shape.density < DENSE_FROM and traits.l2 and not traits.gapped_l2):
        return then
    length = shape.entries / shape.rows
    price = costs.factor(shape.columns) / costs.one_pass(shape.rows, length, shape.columns)
    if shape.columns <= _WHOLE or price <= 2:
        first, hessian = Stage(SparseNewton(shape.columns), _STEPS), "a sample's Hessian is cheap"
    else:
        # It gives way once it has used what Newton's method would need.
        first = Stage(SparseNewton(_COARSE), min(_STEPS + round(5 * price), _MOST_STEPS))
        hessian = "the Hessian is taken as diagonal but for the commonest columns"
    stages = (first, *then.stages) if length <= _SHORT_ROW else (trial(), first, *then.stages)
    return Plan(stages, f"the objective is smooth and the data is tall and sparse, so {hessian}")
