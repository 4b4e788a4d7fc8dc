"""Limits that several methods share."""

from optserve.spec import LinearModel, Shape

MOST_COLUMNS = 16_384  # A Hessian of 2 GiB.


def needs_smooth(model: LinearModel) -> str | None:
    return "needs a smooth penalty, so l1 must be 0" if model.l1 else None


def needs_narrow(shape: Shape) -> str | None:
    if shape.columns <= MOST_COLUMNS:
        return None
    return f"stores a dense Hessian and takes at most {MOST_COLUMNS:,} columns, not {shape.columns:,}"
