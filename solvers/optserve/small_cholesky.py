"""Cholesky's factorisation of a matrix that fits in cache, where LAPACK spends half its time on copies."""

import math

from optserve import factors, simd
from optserve.arrays import Array
from optserve.jit import formula, kernel

_MOST_SIDE = 500
_ROWS, _STRIP = 4, 2 * simd.LANES


def cholesky(upper: Array) -> factors.Cholesky:
    """Like `factors.cholesky`, for a positive diagonal. The lower triangle is overwritten too."""
    if len(upper) > _MOST_SIDE:
        return factors.cholesky(upper)
    diagonal = upper.diagonal().copy()
    return factors.Cholesky(
        upper.T, float((upper.diagonal() ** 2 / diagonal).min()) if _factor(upper) else 0.0
    )


@kernel
def _factor(U: Array) -> bool:
    """In place, four rows at a time, after enough rows that no strip starts before the first column."""
    size = len(U)
    first, last = 0, min(size, _STRIP + size % _ROWS)
    while first < size:
        for j in range(size - _STRIP, first - _STRIP if first else size - _STRIP, -_STRIP):
            _subtract_earlier(U, first, j)
        for i in range(first, last):
            row = U[i, i:]
            if not row[0] > 0:
                return False
            scale = 1 / math.sqrt(row[0])
            for j in range(len(row)):
                row[j] *= scale
            for later in range(i + 1, last):
                source, target, factor = U[i, later:], U[later, later:], U[i, later]
                for j in range(len(target)):
                    target[j] -= factor * source[j]
        first, last = last, last + _ROWS
    return True


@formula
def _subtract_earlier(U: Array, i: int, j: int) -> None:
    """From a strip of four rows, what all the rows above them contribute."""
    lanes, second = simd.LANES, j + simd.LANES
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = simd.zeros()
    for k in range(i):
        left, right, above = simd.load(U, (k, j), lanes), simd.load(U, (k, second), lanes), U[k, i:]
        a0, a1, b0, b1 = (
            a0 + left * above[0],
            a1 + right * above[0],
            b0 + left * above[1],
            b1 + right * above[1],
        )
        c0, c1, d0, d1 = (
            c0 + left * above[2],
            c1 + right * above[2],
            d0 + left * above[3],
            d1 + right * above[3],
        )
    for row, left, right in ((i, a0, a1), (i + 1, b0, b1), (i + 2, c0, c1), (i + 3, d0, d1)):
        simd.store(U, (row, j), lanes, simd.load(U, (row, j), lanes) - left)
        simd.store(U, (row, second), lanes, simd.load(U, (row, second), lanes) - right)
