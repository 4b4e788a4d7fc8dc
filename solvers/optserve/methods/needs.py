"""What a method may need of a problem. Each gives the rest of a refusal that starts with its name."""

from collections.abc import Callable

from optserve.spec import Traits

Need = Callable[[Traits], str | None]

MOST_VARIABLES = 16_384  # A Hessian of 2 GiB.


def convex(traits: Traits) -> str | None:
    return None if traits.convex else "needs a convex problem"


def smooth_loss(traits: Traits) -> str | None:
    return None if traits.smooth else f"needs a smooth loss, which {traits.loss} is not"


def no_l1(traits: Traits) -> str | None:
    return "needs a smooth penalty, so l1 must be 0" if traits.l1 else None


def no_bounds(traits: Traits) -> str | None:
    return "cannot keep to bounds on the coefficients" if traits.bounded else None


def some_l2(traits: Traits) -> str | None:
    return None if traits.l2 else "needs l2 above 0"


def even_penalty(traits: Traits) -> str | None:
    return "needs the same penalty on every coefficient" if traits.uneven else None


def scalar(traits: Traits) -> str | None:
    return None if traits.scalar else "needs a linear model with one predictor a row"


def rows(traits: Traits) -> str | None:
    return None if traits.shape.rows else "needs a sum over rows of data"


def narrow(traits: Traits) -> str | None:
    if traits.variables <= MOST_VARIABLES + traits.intercept:
        return None
    return f"stores a dense Hessian and takes at most {MOST_VARIABLES:,} variables, not {traits.variables:,}"


SMOOTH: tuple[Need, ...] = (smooth_loss, no_l1, no_bounds)
