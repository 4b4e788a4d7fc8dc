"""The memory that a solve takes at its peak, from its shape and its plan.

A dataset that is used as it is stored counts for nothing: it is mapped, and the system shares and evicts it.
"""

from optserve.plans import Plan
from optserve.spec import Traits


def on_host(traits: Traits, plan: Plan, is_copied: bool) -> int:
    shape = traits.shape
    return 8 * (shape.rows * 12 + 30 * traits.variables + is_copied * shape.entries) // shape.nodes
