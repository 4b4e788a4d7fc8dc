"""Linear systems that are known only by their products."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from optserve.arrays import Array, Operator


class Reached(NamedTuple):
    """Where an iteration of conjugate gradients ended, and how it got there."""

    solution: Array
    residual: Array
    error: float  # The residual's squared norm, in the preconditioner's metric.
    direction: Array
    curvature: float


def scaling(diagonal: Array) -> Operator:
    return lambda vector: diagonal * vector


def conjugate_steps(product: Operator, right: Array, precondition: Operator) -> Iterator[Reached]:
    """The iterates for product(p) = right from p = 0, one product each, while the curvature is positive."""
    solution, residual, direction = np.zeros_like(right), right, precondition(right)
    error = float(residual @ direction)
    while error > 0:
        image = product(direction)
        if not (curvature := float(direction @ image)) > 0:
            return
        solution, residual = solution + error / curvature * direction, residual - error / curvature * image
        guess, last = precondition(residual), error
        error = float(residual @ guess)
        yield Reached(solution, residual, error, direction, curvature)
        direction = guess + error / last * direction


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
