"""Repeated products of A A' with a table of few columns, for wide data."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from optserve import threads
from optserve.arrays import Array, Indices, frozen
from optserve.jit import vector_kernel
from optserve.matrices import tiles
from optserve.matrices.base import Matrix, added
from optserve.matrices.moments import row_moments
from optserve.simd import LANES, load, store, zeros

_MOST_ROWS = 4096  # Building A A' takes 128 MiB for each thread.


class RowProducts:
    """Sparse data is read by columns, so nothing as long as a row is stored. Dense data gets its A A'.

    That is built once the products so far have cost a share of it, since easy problems need few.
    """

    def __init__(self, matrix: Matrix, columns: int, count_pass: Callable[[], None]) -> None:
        self._matrix, self._count_pass = matrix, count_pass
        is_small = not matrix.is_sparse and len(matrix) <= _MOST_ROWS
        self._before_gram = len(matrix) // (16 * (columns + 3)) if is_small else math.inf

    def __call__(self, table: Array) -> Array:
        matrix = self._matrix
        if matrix.is_sparse and not matrix.shift.any():
            return self._by_columns(table)
        self._before_gram -= 1
        if (gram := self.gram) is not None:
            work = table.size * len(table) / 8
            return np.vstack(threads.split(lambda start, stop: gram[start:stop] @ table, len(gram), work))
        self._count_pass()
        self._count_pass()
        return matrix.block_product(matrix.block_transposed_product(table)[:-1], np.zeros(table.shape[1]))

    @property
    def gram(self) -> Array | None:
        """A A', once it pays."""
        return None if self._before_gram >= 0 else self._gram

    @cached_property
    def _gram(self) -> Array:
        self._count_pass()
        ones = np.ones(self._matrix.width)
        return row_moments(self._matrix, ones, ones)[:-1, :-1].copy()

    @cached_property
    def _columns(self) -> tuple[Array, Indices, Array]:
        source, rows = self._matrix.source(), self._matrix.rows
        is_whole = len(rows) == source.shape[0] and (rows[1:] > rows[:-1]).all()
        columns = sparse.csc_array(source if is_whole else source[rows], dtype=np.float64)
        return columns.indptr.astype(np.uint64), columns.indices.astype(np.uint32), columns.data

    def _by_columns(self, table: Array) -> Array:
        self._count_pass()
        starts, rows, values = self._columns

        def part(first: int, last: int) -> Array:
            start, stop = np.searchsorted(starts, np.array([first, last], np.uint64))
            return _through_columns(starts[start : stop + 1], rows, values, frozen(table))

        return added(threads.split(part, len(rows), len(rows) * table.shape[1]))[:, : table.shape[1]]


@vector_kernel
def _through_columns(starts: Array, rows: Indices, values: Array, table: Array) -> Array:
    """The sum of a (a' table) over these columns a, with its rows padded."""
    count = table.shape[1]
    aligned = tiles.table(len(table), count, values)
    out: Array = tiles.table(len(table), count, values)
    for i in range(len(table)):
        for k in range(0, count, LANES):
            store(aligned, (i, k), LANES, load(table, (i, k), count - k))
    for j in range(len(starts) - 1):
        for k in range(0, count, LANES):
            total = zeros()
            for at in range(starts[j], starts[j + 1]):
                total = total + load(aligned, (rows[at], k), LANES) * values[at]
            for at in range(starts[j], starts[j + 1]):
                store(out, (rows[at], k), LANES, load(out, (rows[at], k), LANES) + total * values[at])
    return out
