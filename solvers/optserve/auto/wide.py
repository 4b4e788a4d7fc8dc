"""What goes first for a smooth loss with l2, when the data has more columns than rows."""

import math

from optserve.auto.kinked import BriefSdca
from optserve.matrices import DENSE_FROM
from optserve.plans import Plan, Stage
from optserve.spec import Traits

_ASCENT_PASSES = 1000


def with_dual_ascent(traits: Traits, then: Plan, passes: float = math.inf) -> Plan:
    """Put sdca first where it is likely to be several times quicker. It gives way by itself if it is not."""
    shape = traits.shape
    closed_form = traits.l2 and not traits.uneven and traits.loss in ("squared", "squared_hinge", "huber")
    wide = shape.columns > shape.rows and shape.density < DENSE_FROM
    if not (closed_form and wide and shape.nodes == 1 and shape.device == "cpu"):
        return then
    reason = "the data is wide and sparse, and with l2 above 0 each row's dual value has a closed form"
    return Plan((Stage(BriefSdca(passes=min(passes, _ASCENT_PASSES))), *then.stages), reason)
