"""The plan for a ball, a margin, a support vector machine or another program over the simplex."""

from optserve.methods.geometry.core_set import CoreSet
from optserve.methods.geometry.frank_wolfe import FrankWolfe
from optserve.models.geometry import SimplexTraits
from optserve.plans import Plan, Stage


def plan(traits: SimplexTraits) -> Plan:
    if traits.streamed:
        return Plan((Stage(FrankWolfe()),), "a stream allows one pass a step, and memory for a few rows")
    reason = "exact solves on the rows that matter take the fewest passes"
    if traits.kind == "l2_svm":
        reason += ", and among many rows a squared_hinge fit shows which they are"
    return Plan((Stage(CoreSet(head_start=True)),), reason)
