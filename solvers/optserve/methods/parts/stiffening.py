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


def stiffened(problem: LinearProblem, point: LinearPoint, share: float, earlier: Array | None) -> LinearPoint:
    """The point with each row's curvature raised to at least this share of its parabola's.

    `earlier` is the curvatures that this last gave.
    """
    targets = problem.targets
    losses, slopes = _losses_and_slopes(problem.loop, frozen(targets.y), problem.predictors(point.x))
    least = np.divide(share / 2 * slopes**2, losses, out=np.zeros(len(losses)), where=losses > 1e-300)
    least = least if targets.weights is None else least * targets.weights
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
