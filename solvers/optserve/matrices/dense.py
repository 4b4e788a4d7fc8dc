"""Dense storage: the user's own array, in either order and any numeric type, never copied whole."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from optserve import threads
from optserve.arrays import Array, Indices, frozen, optional
from optserve.matrices import blocks, by_column, by_row, integer_gram
from optserve.matrices.base import Matrix, added

_GRAM_ROWS = 1024  # Enough for BLAS to run at full speed.
_MOST_SHARED = 4096
_SCATTERED_ENTRIES = 2**15
_MOST_COPIED = 0.18  # Of the rows.


class DenseMatrix(Matrix):
    _block_pass = staticmethod(blocks.DENSE)
    _entry_cost = 1.0
    _copied: tuple[Indices, Matrix] | None = None

    def __init__(self, values: NDArray[Any], shift: Array | None = None) -> None:
        count, self.width = values.shape
        self.rows = np.arange(count, dtype=np.uint32)
        self.row_length = self.width
        self.shift = np.zeros(self.width) if shift is None else shift
        self._storage = (frozen(values), self.shift)
        column_major = abs(values.strides[0]) < abs(values.strides[1]) and not values.flags.c_contiguous
        self._layout: Any = by_column if column_major else by_row
        self._passes = self._layout.PASSES
        self._block = self._layout.block_rows(self.width * values.itemsize)

    def take(self, rows: Indices) -> Self:
        view = super().take(rows)
        view._copied = None
        if self._layout is by_row:  # Scattered rows are prefetched only within a block.
            view._block = max(self._block, min(_SCATTERED_ENTRIES // (self.width + 1), 256))
        return view

    def sampled(self, rows: Indices) -> Matrix:
        # Column by column, reading a tenth of the rows touches most of the cache lines.
        values = self._storage[0]
        if self._layout is by_row or len(rows) > _MOST_COPIED * len(values):
            return self.take(rows)
        if self._copied is None or self._copied[0] is not rows:
            self._copied = None  # Frees the last copy first.
            part = np.empty((len(rows), self.width), values.dtype)
            self.take(rows)._each(by_column.copy_rows, part)
            self._copied = rows, DenseMatrix(part, self.shift)
        return self._copied[1]

    def narrowed(self, columns: Indices) -> Matrix:
        values = self._storage[0]
        kept = values.take(columns, axis=1) if values.flags.c_contiguous else values[:, columns]
        dense = DenseMatrix(kept, self.shift[columns])
        dense.rows = self.rows
        return dense

    def dense_columns(self, columns: Indices) -> Array:
        return np.asarray(self._storage[0][np.ix_(self.rows, columns)] - self.shift[columns])

    def centered(self, weights: Array | None) -> tuple[Self, Array]:
        view = self.shifted()
        return view, view.power_sums(weights)

    def shifted(self) -> Self:
        # A median is one of the column's own values, so a constant column becomes exactly zero.
        a, b, c = self._storage[0][self.rows[[0, len(self) // 2, -1]]].astype(np.float64)
        view = copy.copy(self)
        view.shift = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
        view._storage = (self._storage[0], view.shift)
        return view

    def power_sums(self, weights: Array | None) -> Array:
        return self._sum(self._layout.power_sums, optional(weights))

    def gram(self, weights: Array, columns: Indices, units: Array | None = None) -> Array:
        size = len(columns) + 1
        # Entries are brought near 1, since single precision has a narrow range.
        scales = np.ones(size) if units is None else np.append(1 / units[columns], 1.0)
        heaviest = float(weights.max(initial=0.0)) or 1.0

        def in_integers(start: int, stop: int) -> Array:
            these = slice(start, stop)
            arguments = self._storage, self.rows[these], frozen(weights[these]), heaviest, columns, scales
            return self._layout.integer_gram(*arguments)  # type: ignore[no-any-return]

        def by_blas(start: int, stop: int) -> Array:
            block = np.empty(
                (min(stop - start, _GRAM_ROWS), size), np.float64 if units is None else np.float32
            )
            total, term = np.zeros((size, size)), np.empty((size, size), block.dtype)
            for first in range(start, stop, _GRAM_ROWS):
                these = slice(first, min(first + _GRAM_ROWS, stop))
                roots = np.sqrt(weights[these] / heaviest)
                self._layout.gather(self._storage, self.rows[these], roots, columns, scales, block)
                filled = block[: len(roots)]
                total += np.matmul(filled.T, filled, out=term)
            return total

        part = in_integers if units is not None and integer_gram.pays(len(self), size) else by_blas
        gram = added(threads.split(part, len(self), len(self) * size * (2 + size / 16)))
        gram *= heaviest / scales
        gram /= scales[:, None]
        return gram

    def copy_centered(
        self, means: Array, units: Array, out: NDArray[np.float32], start: int, stop: int
    ) -> None:
        """Write these of the user's rows less the means, in these units, and then a column of ones."""
        storage, columns = (self._storage[0], means), np.arange(self.width, dtype=np.uint32)
        self._layout.gather(
            storage, self.rows[start:stop], np.ones(stop - start), columns, 1 / units, out[start:]
        )

    def scaled_gram(self, columns: Indices, table: Array, owners: Indices) -> Array:
        size, shift = len(columns) + table.shape[1], self.shift[columns]

        def part(start: int, stop: int) -> Array:
            total, term = np.zeros((size, size)), np.empty((size, size))
            for first in range(start, stop, _GRAM_ROWS):
                these = slice(first, min(first + _GRAM_ROWS, stop))
                entries = self._storage[0][np.ix_(self.rows[these], columns)] - shift
                entries *= table[these].take(owners, axis=1)
                block = np.hstack([entries, table[these]])
                total += np.matmul(block.T, block, out=term)
            return total

        # Each further thread has two matrices of its own.
        return added(threads.split(part, len(self), len(self) * size**2 / 16 * (size <= _MOST_SHARED)))

    def row_gram(self, scales: Array) -> Array:
        gram = np.zeros((len(self), len(self)))
        for first in range(0, self.width, _GRAM_ROWS):
            these = slice(first, first + _GRAM_ROWS)
            block = (self._storage[0][self.rows, these] - self.shift[these]) * np.sqrt(scales[these])
            gram += block @ block.T
        return gram

    def export(self, columns: Indices) -> sparse.csr_array:
        return sparse.csr_array(self._storage[0][np.ix_(self.rows, columns)], dtype=np.float64)

    def source(self) -> Any:
        return self._storage[0]
