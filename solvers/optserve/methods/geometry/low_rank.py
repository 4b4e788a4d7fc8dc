"""A few coordinates for each row, whose inner products come close to a kernel's."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from optserve import threads
from optserve.arrays import Array
from optserve.problems.simplex.problem import SimplexProblem
from optserve.problems.simplex.spaces import Lifted

_BLOCK = 64  # Pivots that are drawn together.
_FIRST_BLOCKS, _MOST_BLOCKS = 4, 16
_MOST_ENTRIES = 2**25
_DEPENDENT = 1e-11  # Of the largest diagonal entry: a smaller pivot is rounding.


def coordinates(
    problem: SimplexProblem, space: Lifted, goal: float, rng: Generator
) -> Iterator[tuple[Array, Array]]:
    """F and the diagonal of K - F F': at a low rank, and then at a higher one unless that sums to `goal`.

    It is Cholesky's factorisation, with each pivot drawn in proportion to what is left of its diagonal entry.
    """
    count = problem.rows
    blocks = max(1, min(min(count // 12, _MOST_ENTRIES // count) // _BLOCK, _MOST_BLOCKS))
    left, rank = space.kernel.diagonal(problem.points.block.squares), 0
    lines = np.empty((blocks * _BLOCK, count))  # F', so that what is not reached takes no memory.
    for block in range(blocks):
        if left.sum() <= goal or problem.seconds_left() <= 0:
            break
        if block == _FIRST_BLOCKS:
            yield lines[:rank].T, left
        pivots = np.unique(rng.choice(count, _BLOCK, p=left / left.sum()))
        columns, known = space.columns(pivots), lines[:rank, pivots]
        values, vectors = np.linalg.eigh(columns[pivots] - known.T @ known)
        kept = values > _DEPENDENT * space.reach**2
        whitening = (vectors[:, kept] / np.sqrt(values[kept])).T
        rank = _extend(lines, rank, columns, whitening, whitening @ known.T, left)
    if rank:
        yield lines[:rank].T, left


def _extend(lines: Array, rank: int, columns: Array, whitening: Array, shared: Array, left: Array) -> int:
    """Add what these columns of K have that is new, and take it from the diagonal. Gives the new rank."""
    grown = rank + len(whitening)

    def part(start: int, stop: int) -> None:
        new = np.matmul(whitening, columns[start:stop].T, out=lines[rank:grown, start:stop])
        new -= shared @ lines[:rank, start:stop]
        left[start:stop] = np.maximum(left[start:stop] - np.einsum("ji,ji->i", new, new), 0.0)

    threads.split(part, len(left), len(left) * grown * _BLOCK / 8)
    return grown
