"""Linear systems that are known only by their products."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from optserve.arrays import Array, Operator


class Reached(NamedTuple):
    """Where an iteration of conjugate gradients ended."""

    solution: Array
    residual: Array
    error: float  # The residual's squared norm, in the preconditioner's metric.
    curvature: float  # Along the direction taken.
    carried: Array  # The share of the next direction that comes from this one, for each unit of error.


def scaling(diagonal: Array) -> Operator:
    return lambda vector: diagonal * vector


def conjugate_steps(
    product: Operator, right: Array, precondition: Operator, carried: Array | None = None
) -> Iterator[Reached]:
    """The iterates for product(p) = right from p = 0, one product each, while the curvature is positive.

    To go on with an earlier run, give its residual as `right`, and its last `carried`.
    """
    solution, residual, direction = np.zeros_like(right), right, precondition(right)
    error = float(residual @ direction)
    if carried is not None:
        direction = direction + error * carried
    while error > 0:
        image = product(direction)
        if not (curvature := float(direction @ image)) > 0:
            return
        solution, residual = solution + error / curvature * direction, residual - error / curvature * image
        guess, carried = precondition(residual), direction / error
        error = float(residual @ guess)
        yield Reached(solution, residual, error, curvature, carried)
        direction = guess + error * carried


def conjugate_gradients(
    product: Operator, right: Array, precondition: Operator, done: Callable[[Array], bool], limit: int
) -> Array:
    """Solve product(p) = right from p = 0, until `done(residual)` or for `limit` products."""
    solution = np.zeros_like(right)
    for reached in islice(conjugate_steps(product, right, precondition), 0 if done(right) else limit):
        solution = reached.solution
        if done(reached.residual):
            break
    return solution
