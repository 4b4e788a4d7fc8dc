"""The sums of products that least squares needs of a dense array, each from one reading of it."""

from typing import Any

import numpy as np

from optserve import threads
from optserve.arrays import Array, Indices, frozen, optional
from optserve.jit import bare_formula, vector_kernel
from optserve.matrices import integer_gram, tiles
from optserve.matrices.base import Matrix, added
from optserve.matrices.dense import DenseMatrix
from optserve.matrices.integer_gram import symmetric
from optserve.simd import LANES, load, store

_DEPTH = 128  # Rows whose products are summed in the block's own precision.
_SPAN = 376  # Columns: eight such rows stay in the first cache, and in different sets of it.
_MOST_TILED = 400  # Columns; on more, BLAS or integers give the quicker Gram matrix.
_DOUBLE, _SINGLE = np.empty(0), np.empty(0, np.float32)


def pays(matrix: Matrix, *, rough: bool) -> bool:
    """Whether `moments` is quicker than a Gram matrix and a product of the matrix's own."""
    size = matrix.width + 1
    is_quick = size <= _MOST_TILED or (rough and integer_gram.pays(len(matrix), size))
    return is_quick and isinstance(matrix, DenseMatrix)


def moments(matrix: Matrix, weights: Array | None, u: Array, units: Array | None) -> tuple[Array, Array]:
    """`Matrix.gram` of all the columns, and the transposed product of weights * u in double precision."""
    size, X, rows = matrix.width + 1, frozen(matrix.source()), matrix.rows
    # Powers of two bring the entries into single precision's range, and round nothing.
    scales = np.ones(size) if units is None else np.append(np.ldexp(1.0, -np.frexp(units)[1]), 1.0)
    heaviest = 1.0 if weights is None else float(weights.max(initial=0.0)) or 1.0
    u = frozen(u if weights is None else u * weights)

    def by_tiles(start: int, stop: int) -> tuple[Array, Array]:
        like, given = _DOUBLE if units is None else _SINGLE, optional(weights)[start:stop]
        return _moments(X, matrix.shift, rows[start:stop], given, heaviest, u[start:stop], scales, like)

    def in_integers(start: int, stop: int) -> tuple[Array, Array]:
        pull, places = np.zeros(size), np.arange(start, stop, dtype=np.uint32)
        given = np.ones(stop - start) if weights is None else weights[start:stop].copy()
        return _integer_moments((X, matrix.shift, rows, u, pull), places, given, heaviest, rows, scales), pull

    part = by_tiles if units is None or size <= _MOST_TILED else in_integers
    grams, pulls = zip(
        *threads.split(part, len(rows), len(rows) * (16 + size * (2 + size / 16))), strict=True
    )
    gram = added(list(grams))
    if units is not None or heaviest != 1:
        gram *= heaviest / scales
        gram /= scales[:, None]
    return gram, added(list(pulls))


def row_moments(matrix: Matrix, scales: Array, row: Array, *, rough: bool = False) -> Array:
    """B B', where B is the matrix above one more row, with each column times its scale.

    If `rough` it may be an `integer_gram`, for which the scales must bring the entries near 1.
    """
    size, X, row = len(matrix) + 1, frozen(matrix.source()), frozen(row)

    def part(start: int, stop: int) -> Array:
        if not (rough and integer_gram.pays(matrix.width, size)):
            return _row_moments(start, stop, X, matrix.shift, matrix.rows, scales, row)
        columns, squares = np.arange(start, stop, dtype=np.uint32), scales[start:stop] ** 2
        gram: Array = _integer_rows((X, matrix.shift, row), columns, squares, 1.0, matrix.rows, np.ones(size))
        return gram

    return added(threads.split(part, matrix.width, matrix.width * size * (2 + size / 16)))


@bare_formula
def _load(
    X: Any, shift: Array, rows: Indices, roots: Array, u: Array, scales: Array, block: Any, pull: Array
) -> None:
    """Write the rows, times their roots and the scales, and then the roots. Add their sum by u to `pull`."""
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
        for top in range(0, len(rows), 8):
            for j in range(0, width, LANES):
                count = width - j
                level, scale, sums = load(shift, j, count), load(scales, j, count), load(pull, j, count)
                for i in range(top, min(top + 8, len(rows))):
                    k = np.uint64(i)
                    entries = load(X, (rows[k], j), count) - level
                    store(block, (k, j), LANES, entries * scale * roots[k])
                    sums = sums + entries * u[k]
                store(pull, j, count, sums)
    total = 0.0
    for i in range(len(rows)):
        block[i, width] = roots[i]
        total += u[i]
    pull[width] += total


@vector_kernel
def _moments(
    X: Any, shift: Array, rows: Indices, weights: Array, heaviest: float, u: Array, scales: Array, like: Any
) -> tuple[Array, Array]:
    size = len(scales)
    block = tiles.table(_DEPTH, size, like)
    gram, pull, roots = tiles.table(block.shape[1], block.shape[1], shift), np.zeros(size), np.ones(_DEPTH)
    for first in range(0, len(rows), _DEPTH):
        count = min(_DEPTH, len(rows) - first)
        for i in range(count if len(weights) else 0):
            roots[i] = np.sqrt(weights[first + i] / heaviest)
        _load(X, shift, rows[first : first + count], roots, u[first:], scales, block, pull)
        ahead, end = tiles.upcoming(X, rows, first + _DEPTH, _DEPTH)
        tiles.add_gram(gram, block, size, count, ahead, end)
    return symmetric(gram, size), pull


@bare_formula
def _gather_rows(storage: Any, places: Indices, roots: Array, _: Indices, scales: Array, out: Any) -> None:
    """`_load` the rows at these neighbouring places."""
    X, shift, rows, u, pull = storage
    _load(X, shift, rows[places[0] : places[0] + len(places)], roots, u[places[0] :], scales, out, pull)


@vector_kernel
def _row_moments(
    start: int, stop: int, X: Any, shift: Array, rows: Indices, scales: Array, row: Array
) -> Array:
    size = len(rows) + 1
    block, gram = tiles.table(tiles.padded(size, tiles.LANES), _SPAN, shift), tiles.table(size, size, shift)
    factors, near = np.empty(_SPAN), int(np.int64(block.ctypes.data))
    for first in range(start, stop, _SPAN):
        tiles.load(X, shift, rows, first, block)
        for j in range(_SPAN):
            factors[j] = scales[first + j] if first + j < stop else 0.0
            block[size - 1, j] = row[min(first + j, stop - 1)]
        for i in range(size):
            for j in range(_SPAN):
                block[i, j] *= factors[j]
        tiles.add_inner_products(gram, block[:size], block, size, True, near, near)
    return symmetric(gram, size)


@bare_formula
def _gather_columns(storage: Any, columns: Indices, roots: Array, rows: Indices, _: Array, out: Any) -> None:
    """Write neighbouring columns as rows, a cache line of each at a time."""
    X, shift, last = storage
    for top in range(0, len(rows), 16):
        these, written = rows[top : top + 16], out[:, top:]
        for k in range(len(columns)):
            j, root = columns[k], roots[k]
            for i in range(len(these)):
                written[k, i] = (X[these[i], j] - shift[j]) * root
    for k in range(len(columns)):
        out[k, len(rows)] = last[columns[k]] * roots[k]


_integer_moments = integer_gram.compile_gram(_gather_rows)
_integer_rows = integer_gram.compile_gram(_gather_columns)
