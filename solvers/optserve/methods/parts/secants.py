"""The limited-memory BFGS estimate of the inverse Hessian."""

import math
from dataclasses import dataclass

from scipy.linalg import blas

from optserve.arrays import Array, Operator
from optserve.problems.base import Point
from optserve.records import Record


@dataclass(frozen=True)
class Secant(Record):
    """A step s, the change y that it made to the gradient, and s.y."""

    s: Array
    y: Array
    curvature: float


Secants = tuple[Secant, ...]


def remember(secants: Secants, before: Point, after: Point, memory: int) -> Secants:
    """Add the newest pair, unless it shows no positive curvature, and keep the last `memory`."""
    s, y = after.x - before.x, after.gradient - before.gradient
    curvature = float(s @ y)
    # Measured term by term, so that the columns' units do not matter.
    if memory == 0 or not curvature > 1e-10 * float(abs(s) @ abs(y)):
        return secants
    return (*secants, Secant(s, y, curvature))[-memory:]


def initial_size(secants: Secants, point: Point, scales: Array) -> float:
    """The multiple of the diagonal `scales` that fits the newest pair; with none, that of a short step."""
    if not secants:
        return 1 / max(1.0, math.sqrt(point.gradient @ (scales * point.gradient)))
    newest = secants[-1]
    return newest.curvature / float(newest.y @ (scales * newest.y))


def two_loop(secants: Secants, vector: Array, initial: Operator) -> Array:
    """Apply the inverse of `initial`'s matrix, as updated by these pairs."""
    shares, vector = [], vector.copy()
    for pair in reversed(secants):
        shares.append(float(pair.s @ vector) / pair.curvature)
        vector = blas.daxpy(pair.y, vector, a=-shares[-1])
    vector = initial(vector)
    for pair in secants:
        vector = blas.daxpy(pair.s, vector, a=shares.pop() - float(pair.y @ vector) / pair.curvature)
    return vector
