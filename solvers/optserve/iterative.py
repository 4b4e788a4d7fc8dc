"""Linear systems that are known only by their products."""

from collections.abc import Callable

import numpy as np

from optserve.arrays import Array, Operator


def scaling(diagonal: Array) -> Operator:
    return lambda vector: diagonal * vector


def conjugate_gradients(
    product: Operator, right: Array, precondition: Operator, done: Callable[[Array], bool], limit: int
) -> Array:
    """Solve product(p) = right from p = 0, until `done(residual)` or for `limit` products."""
    solution, residual, direction, last = np.zeros_like(right), right, None, 1.0
    for _ in range(limit):
        if done(residual):
            break
        guess = precondition(residual)
        size = float(residual @ guess)
        direction = guess if direction is None else guess + size / last * direction
        image = product(direction)
        curvature = float(direction @ image)
        if not (curvature > 0 and size > 0):
            break
        solution = solution + size / curvature * direction
        residual, last = residual - size / curvature * image, size
    return solution
