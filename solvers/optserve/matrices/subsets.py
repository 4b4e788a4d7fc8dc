"""Copies of some of a matrix's columns, for methods that go a column at a time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.matrices import subset_kernels
from optserve.matrices.base import Matrix
from optserve.matrices.dense import DenseMatrix
from optserve.matrices.sparse import SparseMatrix

_BLOCK_ENTRIES = 2**15  # Few enough to be transposed in cache.


@dataclass(frozen=True)
class ColumnStore:
    """Column j is values[starts[j]:starts[j + 1]]. With no `rows`, each column is full."""

    starts: NDArray[np.uint64]
    rows: Indices
    values: Array


def by_columns(matrix: Matrix, columns: Indices, roots: Array) -> ColumnStore:
    """These columns one after another, with each row multiplied by its root."""
    if isinstance(matrix, SparseMatrix):
        places = matrix.places(columns)
        return ColumnStore(
            *subset_kernels.transpose(matrix._storage, matrix.rows, roots, places, len(columns))
        )
    assert isinstance(matrix, DenseMatrix)
    count, size = len(matrix), len(columns)
    step = max(_BLOCK_ENTRIES // (size + 1), 32)
    values, block, ones = np.empty((size, count)), np.empty((min(step, count), size + 1)), np.ones(size + 1)
    for first in range(0, count, step):
        these = slice(first, first + step)
        rows = matrix.rows[these]
        matrix._layout.gather(matrix._storage, rows, roots[these], columns, ones, block)
        values[:, these] = block[: len(rows), :size].T
    starts = np.arange(size + 1, dtype=np.uint64) * np.uint64(count)
    return ColumnStore(starts, np.empty(0, np.uint32), values.ravel())
