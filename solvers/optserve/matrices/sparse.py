"""Sparse storage: compressed rows, sharing the arrays of the user's CSR matrix."""

import copy
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from optserve import threads
from optserve.arrays import Array, Indices, frozen, optional
from optserve.errors import InputError
from optserve.matrices import blocks, compressed, sparse_gram, subset_kernels
from optserve.matrices.base import Matrix, added

_CACHE_BYTES = 16 * 2**20


def sparse_shift(matrix: Matrix, pattern: Matrix, weights: Array | None, sums: Array) -> Array:
    """For the columns whose mean is far beyond their spread. `pattern` has a 1 for each stored entry.

    Only a column with an entry in every row can be one, and such a column can be shifted without
    filling anything in. Rows with no weight do not count.
    """
    far = sums[0] ** 2 > (1 - 1e-6) * (len(matrix) if weights is None else weights.sum()) * sums[1]
    if not far.any():
        return matrix.shift
    counted = np.ones(len(matrix)) if weights is None else np.sign(weights)
    entries = pattern.transposed_product(counted)
    first_row = matrix.take(np.array([counted.argmax()], np.uint32)).transposed_product(np.ones(1))[:-1]
    return np.where(far & (entries[:-1] == entries[-1]), first_row, 0.0)


class SparseMatrix(Matrix):
    is_sparse = True
    _passes = compressed.PASSES
    _block_pass = staticmethod(blocks.SPARSE)
    _block = 256
    _entry_cost = 4.0

    def __init__(self, X: sparse.csr_array) -> None:
        count, self.width = X.shape
        self.rows = np.arange(count, dtype=np.uint32)
        self.shift = np.zeros(self.width)
        if not self._adopt(X):
            X = X.astype(np.float64, copy=True)
            X.has_sorted_indices = X.has_canonical_format = False
            X.sum_duplicates()
            self._adopt(X)
        self._source: Any = X
        self.row_length = len(self._storage[1]) / max(count, 1)

    def _adopt(self, X: sparse.csr_array) -> bool:
        """Take X's arrays, unless they first need sorting."""
        indices = np.ascontiguousarray(X.indices)
        columns = indices.view(np.uint32) if indices.dtype == np.int32 else indices.astype(np.uint32)
        values = np.ascontiguousarray(X.data, dtype=np.float64)
        storage = X.indptr.astype(np.uint64), frozen(columns), frozen(values)
        state, ones = compressed.BROKEN, False
        if len(X.indptr) == len(self) + 1 and len(columns) == len(values):
            parts = threads.split(partial(compressed.inspect, storage, self.width), len(self), X.nnz)
            state, ones = max(part[0] for part in parts), all(part[1] for part in parts)
        if state == compressed.BROKEN:
            raise InputError("X is not a valid CSR matrix: its indptr or indices are out of range", field="X")
        self._storage = (*storage[:2], optional(None)) if ones else storage
        return state == compressed.SOUND

    def narrowed(self, columns: Indices) -> Matrix:
        storage, places = self._storage, self.places(columns)
        parts = threads.split(
            lambda start, stop: subset_kernels.keep_columns(storage, start, stop, places),
            len(storage[0]) - 1,
            2 * len(storage[1]),
        )
        lengths, kept, values = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        starts = np.zeros(len(lengths) + 1, np.uint64)
        np.cumsum(lengths, out=starts[1:])
        view = self._holding((starts, frozen(kept), frozen(values)))
        view._source = None
        view.width, view.shift, view.row_length = len(columns), self.shift[columns], len(kept) / len(lengths)
        return view

    def _holding(self, storage: tuple[Any, ...]) -> "SparseMatrix":
        """The same rows of another storage."""
        view = copy.copy(self)
        view._storage = storage
        return view

    def places(self, columns: Indices) -> NDArray[np.int32]:
        """Each column's place among these, or -1."""
        places = np.full(self.width, -1, np.int32)
        places[columns] = np.arange(len(columns))
        return places

    def dense_columns(self, columns: Indices) -> Array:
        return np.asarray(self.export(columns).toarray() - self.shift[columns])

    def quicker_order(self) -> Indices | None:
        # On short rows, half of a pass goes in mispredicting where each row ends. Sorting nearby
        # rows by length cures that, but upsets prefetching, so it pays only while the data is in cache.
        starts, columns, values = self._storage
        if self.row_length > 48 or columns.nbytes + values.nbytes > _CACHE_BYTES or len(self) < 2000:
            return None
        some = self.rows[:: len(self) // 200]
        if np.ptp(starts[some + 1] - starts[some]) < 8:
            return None
        return compressed.by_length(starts, self.rows, self._block)

    def centered(self, weights: Array | None) -> tuple[Any, Array]:
        (starts, columns, values), sums = self._storage, self.power_sums(weights)
        view = self._holding((starts, columns, optional(None)))
        view.shift = sparse_shift(self, view, weights, sums)
        if view.shift is self.shift:
            return self, sums
        view._storage = (starts, columns, frozen((values if len(values) else 1.0) - view.shift[columns]))
        return view, view.power_sums(weights)

    def power_sums(self, weights: Array | None) -> Array:
        if len(self._storage[2]):
            return self._sum(compressed.power_sums, optional(weights)).T[:3].copy()
        sums = self.transposed_product(np.ones(len(self)) if weights is None else weights)
        return np.tile(sums[:-1], (3, 1))

    def square_sums(self, weights: Array) -> Array:
        """The second of the `power_sums`."""
        return np.asarray(self.power_sums(weights)[1])

    def gram(self, weights: Array, columns: Indices, units: Array | None = None) -> Array:
        gram = self.triangle(weights, self.places(columns), len(columns) + 1)
        sparse_gram.mirror(gram)
        return gram

    def triangle(self, weights: Array, places: NDArray[np.int32], size: int, pooled: bool = False) -> Array:
        """`sparse_gram.triangle` of these rows."""

        def part(start: int, stop: int) -> Array:
            these = slice(start, stop)
            return sparse_gram.triangle(self._storage, self.rows[these], weights[these], places, size, pooled)

        # Each further thread has a matrix of its own to clear and to add.
        work = len(self) * self.row_length * (8 + 2 * min(self.row_length, size)) - 8 * size**2
        return added(threads.split(part, len(self), work))

    def lengths(self, chosen: Indices) -> Array:
        """The stored entries in each of these rows."""
        starts, rows = self._storage[0], self.rows.take(chosen)
        return np.asarray(starts.take(rows + 1) - starts.take(rows), np.float64)

    def runs(self) -> Indices:
        """Numbers the longest runs of columns of which no row has two, such as a category's levels."""
        return sparse_gram.runs(np.minimum.reduce(self._each(sparse_gram.followers)))

    def scaled_gram(self, columns: Indices, table: Array, owners: Indices) -> Array:
        firsts = np.append(0, np.cumsum(np.bincount(columns, minlength=self.width))).astype(np.uint32)
        return blocks.sparse_scaled_gram(self._storage, self.rows, firsts, owners, table)

    def row_gram(self, scales: Array) -> Array:
        part = sparse.csr_array(self._source[self.rows]).astype(np.float64)
        part.data = (part.data - self.shift[part.indices]) * np.sqrt(scales[part.indices])
        part.eliminate_zeros()
        gram: Array = (part @ part.T).toarray()
        return gram

    def export(self, columns: Indices) -> sparse.csr_array:
        part: sparse.csr_array = sparse.csr_array(self._source[:, columns][self.rows]).astype(np.float64)
        return part

    def source(self) -> Any:
        return self._source
