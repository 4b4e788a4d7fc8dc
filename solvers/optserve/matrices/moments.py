"""The sums of products that least squares needs of a dense array, each from one reading of it."""

from typing import Any

import numpy as np

from optserve import threads
from optserve.arrays import Array, Indices, frozen, optional
from optserve.jit import bare_formula, vector_kernel
from optserve.matrices import tiles
from optserve.matrices.base import Matrix, added

_DEPTH = 128  # Rows whose products are summed in the block's own precision.
_ROW_BYTES = 3 * 2**10 - 64  # Eight such rows stay in the first cache, and in different sets of it.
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


def row_moments(matrix: Matrix, scales: Array, row: Array, *, rough: bool = False) -> Array:
    """B B', where B is the matrix above one more row, with each column times its scale.

    If `rough` it is summed in single precision, for which the scales must bring the entries near 1.
    """
    size, like = len(matrix) + 1, _SINGLE if rough else _DOUBLE
    given = (frozen(matrix.source()), matrix.shift, matrix.rows, scales, row, like)
    work = matrix.width * size * (2 + size / 16)
    return added(threads.split(lambda start, stop: _row_moments(start, stop, *given), matrix.width, work))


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
        ahead, end = tiles.upcoming(X, rows, first + _DEPTH, _DEPTH)
        tiles.add_gram(gram, block, size, count, ahead, end)
    for i in range(size):
        for j in range(i + 1):
            out[i, j] = out[j, i] = gram[i, j] * heaviest / scales[i] / scales[j]
    return out


@vector_kernel
def _row_moments(
    start: int, stop: int, X: Any, shift: Array, rows: Indices, scales: Array, row: Array, like: Any
) -> Array:
    size, span = len(rows) + 1, _ROW_BYTES // like.itemsize
    block, gram = tiles.table(tiles.padded(size, tiles.LANES), span, like), tiles.table(size, size, shift)
    loaded = tiles.table(tiles.LANES, span, shift)
    for first in range(start, stop, span):
        count, factors, last = min(span, stop - first), scales[first:], row[first:]
        for top in range(0, len(rows), tiles.LANES):
            these = rows[top : top + tiles.LANES]
            tiles.load(X, shift, these, first, loaded)
            for i in range(len(these)):
                for j in range(count):
                    block[np.uint64(top + i), j] = loaded[i, j] * factors[j]
        for j in range(count):
            block[size - 1, j] = last[j] * factors[j]
        for i in range(size):
            for j in range(count, span):
                block[i, j] = 0.0
        near = np.int64(loaded.ctypes.data)
        tiles.add_inner_products(gram, block[:size], block, size, True, near, near)
    out = np.empty((size, size))
    for i in range(size):
        for j in range(i + 1):
            out[i, j] = out[j, i] = gram[i, j]
    return out
