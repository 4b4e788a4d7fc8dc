"""What methods for losses with a kink need of a problem."""

from optserve.losses.kinked import Kinked
from optserve.spec import Traits


def two_lines(traits: Traits) -> str | None:
    if traits.scalar and not traits.smooth and traits.loss in _names(Kinked):
        return None
    return "needs a loss made of two straight lines, such as hinge, absolute or quantile"


def smooth_or_two_lines(traits: Traits) -> str | None:
    return (
        "needs a loss that is smooth, or made of two straight lines"
        if not traits.smooth and two_lines(traits)
        else None
    )


def _names(kind: type) -> set[str | None]:
    return {getattr(kind, "name", None)}.union(*map(_names, kind.__subclasses__()))
