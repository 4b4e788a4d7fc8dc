"""The least eigenvalue of a symmetric matrix, which tells a minimum from a saddle."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import linalg

from optserve.arrays import EPSILON, Array, Operator

MOST_DENSE = 500  # Up to this size the dense solver is the first choice.
MOST_BUILT = 2048
_FEWEST_STEPS, _MOST_STEPS = 50, 10_000
_HURRIED_STEPS = 4
_LEAST_SHIFT = 1e-7  # Far below the default tolerance for curvature.
_MISS = 1e-3  # About the chance that Lanczos overlooks an eigenvalue below the floor.


@dataclass(frozen=True)
class Eigenpair:
    """If not `decided`, the search was cut short, and the true value may be much lower."""

    value: float
    vector: Callable[[], Array]  # Of unit length. Making it may cost as much as the value did.
    decided: bool = True


def least_dense(matrix: Array) -> Eigenpair:
    if not np.isfinite(matrix).all():
        return Eigenpair(math.nan, lambda: np.zeros(len(matrix)), decided=False)
    values, vectors = linalg.eigh(matrix, subset_by_index=(0, 0), check_finite=False)
    noise = len(matrix) * EPSILON * float(abs(matrix).max())
    if noise > _LEAST_SHIFT and abs(values[0]) < 100 * noise and (found := _least_by_inverse(matrix, noise)):
        return found
    return Eigenpair(float(values[0]), lambda: vectors[:, 0])


def _least_by_inverse(matrix: Array, noise: float) -> Eigenpair | None:
    """For a least eigenvalue that is lost in the rounding of the largest, as beside a column of timestamps.

    Cholesky's errors do not depend on the variables' scales, and the inverse's largest eigenvalue is exact
    to nearly every digit. The diagonal is raised until there is a factor.
    """
    size, shift = len(matrix), _LEAST_SHIFT
    identity = np.eye(size)
    while shift < 1e4 * noise:
        try:
            factor = linalg.cho_factor(matrix + shift * identity, check_finite=False)
        except linalg.LinAlgError:
            shift *= 100
            continue
        values, vectors = linalg.eigh(
            linalg.cho_solve(factor, identity), subset_by_index=(size - 1, size - 1)
        )
        return Eigenpair(1 / float(values[0]) - shift, vectors.ravel)
    return None


def least_by_lanczos(
    product: Operator,
    size: int,
    floor: float,
    rng: Generator,
    late: Callable[[], bool],
    limit: float = math.inf,
) -> Eigenpair:
    """The lowest Ritz pair from a random start, once it is clear on which side of `floor` the spectrum ends.

    While all Ritz values are above the floor, the start's squared weight on eigenvalues below it is at most
    1 / sum of p_k(floor)^2, over the Lanczos polynomials p_k. A random start has about 1 / size on each.
    """
    start = rng.standard_normal(size)
    start /= np.linalg.norm(start)
    diagonal, beside = [], [0.0]
    before, now, total, decided = 0.0, 1.0, 1.0, False
    for _, alpha, beta in _lanczos(product, start):
        if not math.isfinite(alpha + beta):
            return Eigenpair(math.nan, lambda: np.zeros(size), decided=False)
        if not decided:
            # With signs that keep them positive until a Ritz value passes the floor.
            before, now = now, ((alpha - floor) * now - beside[-1] * before) / (beta or 1.0)
            total += now * now
            decided = now <= 0 or beta == 0 or total * _MISS**2 >= size
        diagonal.append(alpha)
        beside.append(beta)
        steps = len(diagonal)
        if steps >= (_FEWEST_STEPS if decided else _MOST_STEPS):
            break
        if steps >= _HURRIED_STEPS and (steps >= limit or late()):
            # A value below the floor is a fact, but it may be far from the least.
            decided &= now > 0
            break
    values, shares = linalg.eigh_tridiagonal(diagonal, beside[1:-1], select="i", select_range=(0, 0))

    def vector() -> Array:
        # Running the recurrence again needs memory for three vectors, and not for one a step.
        total = np.zeros(size)
        for share, (basis, _, _) in zip(shares[:, 0], _lanczos(product, start), strict=False):
            total += share * basis
            if late():
                break
        return total / np.linalg.norm(total)

    return Eigenpair(float(values[0]), vector, decided)


def _lanczos(product: Operator, vector: Array) -> Iterator[tuple[Array, float, float]]:
    """Each basis vector, with its entries on and beside the diagonal, until the space is exhausted."""
    before, beta = np.zeros_like(vector), 0.0
    while True:
        image = product(vector) - beta * before
        alpha = float(vector @ image)
        image -= alpha * vector
        size, beta = abs(alpha) + beta, float(np.linalg.norm(image))
        beta = 0.0 if beta <= 1e-14 * size else beta
        yield vector, alpha, beta
        if not beta:
            return
        before, vector = vector, image / beta
