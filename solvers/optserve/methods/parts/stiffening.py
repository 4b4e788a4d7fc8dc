"""Curvature for rows that have a slope but next to none of their own, as Huber's outliers do.

A Newton step takes such a row's loss to fall for ever. No loss falls below zero, and the parabola
that matches a row's loss and slope and just touches zero has the curvature slope^2 / (2 loss).
Unlike damping on the diagonal, a share of that does not depend on how the columns are correlated.
"""

from dataclasses import replace

import numpy as np

from optserve.arrays import Array, frozen
from optserve.jit import kernel
from optserve.pointwise import Loop, run
from optserve.problems.base import NewtonModel
from optserve.problems.linear import LinearPoint, LinearProblem


def lent(problem: LinearProblem, z: Array, share: float) -> Array:
    """This share of each row's parabola's curvature, times its weight."""
    targets = problem.targets
    losses, slopes = _losses_and_slopes(problem.loop, frozen(targets.y), z)
    least = np.divide(share / 2 * slopes**2, losses, out=np.zeros(len(losses)), where=losses > 1e-300)
    return least if targets.weights is None else least * targets.weights


def next_share(share: float, length: float, *, is_slow: bool) -> float:
    """After a step of this length."""
    if length == 1:
        return share / (2 if is_slow else 5) if share > 1e-8 else 0.0
    return min(share / max(length, 0.01) or 0.1, 1.0) if length < 0.3 else share


def stiffened(problem: LinearProblem, point: LinearPoint, share: float, earlier: Array | None) -> LinearPoint:
    """The point with each row's curvature raised to at least this share of its parabola's.

    `earlier` is the curvatures that this last gave.
    """
    least = lent(problem, problem.predictors(point.x), share)
    if earlier is not None:
        # A row that has just stepped past a margin is likely to come back, so its curvature only fades.
        least = np.maximum(least, min(3 * share, 0.7) * earlier * (point.curvatures == 0))
    return replace(point, curvatures=np.maximum(point.curvatures, least))


def relaxed(model: NewtonModel, point: LinearPoint, stiff: LinearPoint) -> NewtonModel:
    """A model that was built at `stiff`, with the true curvatures. Its factor then only preconditions."""
    shares = np.divide(
        point.curvatures, stiff.curvatures, out=np.ones(len(point.curvatures)), where=stiff.curvatures > 0
    )
    rows = model.curvature.rows
    weights = model.curvature.weights * (shares if rows is None else shares[rows])
    return replace(model, curvature=replace(model.curvature, weights=weights))


@kernel
def _losses_and_slopes(loop: Loop, y: Array, z: Array) -> tuple[Array, Array]:
    losses, slopes = np.empty(len(y)), np.empty(len(y))
    run(loop, len(y), y, z, losses, slopes, np.empty(len(y)))
    return losses, slopes
