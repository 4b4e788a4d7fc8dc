"""The limited-memory BFGS estimate of the inverse Hessian."""

from dataclasses import dataclass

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


def two_loop(secants: Secants, vector: Array, initial: Operator) -> Array:
    """Apply the inverse of `initial`'s matrix, as updated by these pairs."""
    shares = []
    for pair in reversed(secants):
        shares.append(float(pair.s @ vector) / pair.curvature)
        vector = vector - shares[-1] * pair.y
    vector = initial(vector)
    for pair in secants:
        vector = vector + (shares.pop() - float(pair.y @ vector) / pair.curvature) * pair.s
    return vector
