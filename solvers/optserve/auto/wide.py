"""What goes first for a smooth loss with l2, when the data has too many columns for a Hessian."""

import math

from optserve.auto.kinked import LEAST_PACKED, BriefSdca
from optserve.matrices import DENSE_FROM
from optserve.plans import Plan, Stage
from optserve.spec import Traits

_CLOSED_FORM = ("squared", "squared_hinge", "huber")
_MODELLED = ("logistic", "poisson", "gamma", "tweedie")
_WIDE_PASSES = 1000
_TALL_PASSES = 60  # Text takes a dozen. Unscaled columns take far more, and L-BFGS can standardise them.
_MANY_COLUMNS = 5000


def with_dual_ascent(traits: Traits, then: Plan, passes: float = math.inf) -> Plan:
    """Put sdca first where it is likely to be several times quicker. It gives way by itself if it is not."""
    shape = traits.shape
    if not traits.l2 or traits.uneven or shape.nodes > 1 or shape.device != "cpu":
        return then
    is_large, is_sparse = shape.entries >= LEAST_PACKED, shape.density < DENSE_FROM
    if not (
        (traits.loss in _CLOSED_FORM and (is_sparse or is_large)) or (traits.loss in _MODELLED and is_large)
    ):
        return then
    if is_sparse and shape.columns > shape.rows:
        data, most = "wide and sparse", _WIDE_PASSES
    elif is_sparse and shape.columns >= _MANY_COLUMNS:
        data, most = "sparse, with many columns", _TALL_PASSES
    elif shape.columns >= 2 * shape.rows and not traits.quadratic:
        data, most = "wide", _WIDE_PASSES
    else:
        return then
    reason = f"the data is {data}, and with l2 above 0 each row's dual value can be improved alone"
    return Plan((Stage(BriefSdca(passes=min(passes, most))), *then.stages), reason)
