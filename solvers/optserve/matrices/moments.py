"""The sums of products that least squares needs of a dense array, each from one reading of it."""

from typing import Any

import numpy as np

from optserve import threads
from optserve.arrays import Array, Indices, frozen, optional
from optserve.jit import bare_formula, vector_kernel
from optserve.matrices import tiles
from optserve.matrices.base import Matrix, added

_DEPTH = 128  # Rows whose products are summed in the block's own precision.
_DOUBLE, _SINGLE = np.empty(0), np.empty(0, np.float32)


def moments(matrix: Matrix, weights: Array | None, u: Array, units: Array | None) -> tuple[Array, Array]:
    """`Matrix.gram` of all the columns, and the transposed product of weights * u in double precision."""
    size, source = matrix.width + 1, frozen(matrix.source())
    # Powers of two bring the entries into single precision's range, and round nothing.
    scales = np.ones(size) if units is None else np.append(np.ldexp(1.0, -np.frexp(units)[1]), 1.0)
    heaviest = 1.0 if weights is None else float(weights.max(initial=0.0)) or 1.0
    like = _DOUBLE if units is None else _SINGLE
    given = (source, matrix.shift, matrix.rows, optional(weights), heaviest, frozen(u), scales, like)
    work = len(matrix) * (16 + size * (2 + size / 16))
    sums = added(threads.split(lambda start, stop: _moments(start, stop, *given), len(matrix), work))
    return sums[:-1], sums[-1]


@bare_formula
def upcoming(X: Any, rows: Indices, first: int, count: int) -> tuple[int, int]:
    """The addresses that so many rows span, if they are all that lies there; or else none."""
    base, last = np.int64(X.ctypes.data), min(first + count, len(rows)) - 1
    if last < first or X.strides[1] != X.itemsize or np.int64(rows[last]) - np.int64(rows[first]) > 2 * count:
        return base, base
    return base + np.int64(rows[first]) * X.strides[0], base + np.int64(rows[last]) * X.strides[0]


@bare_formula
def _load(
    X: Any, shift: Array, rows: Indices, roots: Array, u: Array, scales: Array, block: Any, pull: Array
) -> None:
    width = X.shape[1]
    if abs(X.strides[1]) > abs(X.strides[0]):
        for j in range(width):
            total = 0.0
            for i in range(len(rows)):
                x = X[rows[i], j] - shift[j]
                block[i, j] = x * scales[j] * roots[i]
                total += x * u[i]
            pull[j] += total
    else:
        for i in range(len(rows)):
            row, root, factor = rows[i], roots[i], u[i]
            for j in range(width):
                x = X[row, j] - shift[j]
                block[i, j] = x * scales[j] * root
                pull[j] += x * factor
    total = 0.0
    for i in range(len(rows)):
        block[i, width] = roots[i]
        total += u[i]
    pull[width] += total


# fmt: off
@vector_kernel
def _moments(
    start: int, stop: int, X: Any, shift: Array, rows: Indices, weights: Array, heaviest: float, u: Array,
    scales: Array, like: Any,
) -> Array:
    # fmt: on
    size = len(scales)
    block = tiles.table(_DEPTH, size, like)
    gram, out = tiles.table(block.shape[1], block.shape[1], shift), np.zeros((size + 1, size))
    roots, weighted, pull = np.ones(_DEPTH), np.empty(_DEPTH), out[size]
    for first in range(start, stop, _DEPTH):
        count = min(_DEPTH, stop - first)
        for i in range(count):
            weighted[i] = u[first + i]
        for i in range(count if len(weights) else 0):
            roots[i] = np.sqrt(weights[first + i] / heaviest)
            weighted[i] *= weights[first + i]
        _load(X, shift, rows[first : first + count], roots, weighted, scales, block, pull)
        ahead, end = upcoming(X, rows, first + _DEPTH, _DEPTH)
        tiles.add_gram(gram, block, size, count, ahead, end)
    for i in range(size):
        for j in range(i + 1):
            out[i, j] = out[j, i] = gram[i, j] * heaviest / scales[i] / scales[j]
    return out
