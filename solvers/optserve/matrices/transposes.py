"""T = diag(scales) A' diag(roots), for wide data. Further scales than A has columns stand for empty rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from optserve import threads
from optserve.arrays import Array
from optserve.matrices.algebra import Table
from optserve.matrices.base import Matrix, added
from optserve.matrices.sparse import SparseMatrix


@dataclass
class Transpose:
    """Read from the matrix itself, which suits a device."""

    matrix: Matrix
    roots: Array
    scales: Array

    def gram(self) -> Array:
        """T'T."""
        gram = self.matrix.row_gram(self.scales[: self.matrix.width] ** 2)
        gram *= self.roots
        gram *= self.roots[:, None]
        return gram

    def combined(self, factors: Array) -> Array:
        """The sum of T's rows, each times its factor."""
        return self.roots * self.matrix.product((factors * self.scales)[: self.matrix.width])

    def rows(self, start: int, stop: int) -> Table:
        """A dense copy."""
        algebra, rows = self.matrix.algebra, self.matrix.algebra.zeros(stop - start, len(self.roots))
        if len(columns := np.arange(start, min(stop, self.matrix.width), dtype=np.uint32)):
            rows[: len(columns)] = (
                self.matrix.dense_columns(columns) * algebra.there(self.scales[columns])
            ).T
        rows *= algebra.there(self.roots)
        return rows


class _Copied(Transpose):
    """The host is slow to read a matrix by columns, so it copies it first."""

    def gram(self) -> Array:
        table, length, size = self._table, len(self.scales), len(self.roots)
        if not self.matrix.is_sparse:
            return added(threads.split(lambda a, b: table[a:b].T @ table[a:b], length, length * size**2 / 16))
        everything = np.arange(size, dtype=np.uint32)
        return np.ascontiguousarray(SparseMatrix(table).gram(np.ones(length), everything)[:-1, :-1])

    def combined(self, factors: Array) -> Array:
        return np.asarray(factors @ self._table)

    def rows(self, start: int, stop: int) -> Table:
        return self._table[start:stop].toarray() if self.matrix.is_sparse else self._table[start:stop].copy()

    @cached_property
    def _table(self) -> Any:
        matrix, shape = self.matrix, (len(self.scales), len(self.roots))
        if not matrix.is_sparse:
            dense, every = np.zeros(shape[::-1]), np.arange(len(matrix), dtype=np.uint32)
            matrix.add_rows(every, every, self.roots, dense)
            return np.multiply(dense, self.scales, out=dense).T
        rows = matrix.export(np.arange(matrix.width, dtype=np.uint32))
        values = (rows.data - matrix.shift[rows.indices]) * self.scales[rows.indices]
        values *= self.roots.repeat(np.diff(rows.indptr))
        return sparse.csc_array((values, rows.indices, rows.indptr), shape).tocsr()


def transpose(matrix: Matrix, roots: Array, scales: Array) -> Transpose:
    return (_Copied if matrix.device == "cpu" else Transpose)(matrix, roots, scales)
