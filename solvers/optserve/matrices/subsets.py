"""Copies of some of a matrix's columns, for methods that keep to a working set."""

import copy
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from optserve import threads
from optserve.arrays import Array, Indices, frozen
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


def narrowed(matrix: Matrix, columns: Indices) -> Matrix:
    """The same rows with only these columns, which must rise."""
    if isinstance(matrix, DenseMatrix):
        values = matrix._storage[0]
        kept = values.take(columns, axis=1) if values.flags.c_contiguous else values[:, columns]
        dense = DenseMatrix(kept, matrix.shift[columns])
        dense.rows = matrix.rows
        return dense
    assert isinstance(matrix, SparseMatrix)
    storage, places = matrix._storage, np.full(matrix.width, -1, np.int32)
    places[columns] = np.arange(len(columns))
    parts = threads.split(
        lambda start, stop: subset_kernels.keep_columns(storage, start, stop, places),
        len(storage[0]) - 1,
        2 * len(storage[1]),
    )
    lengths, indices, values = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    starts = np.zeros(len(lengths) + 1, np.uint64)
    np.cumsum(lengths, out=starts[1:])
    view = copy.copy(matrix)
    view._storage, view._source = (starts, frozen(indices), frozen(values)), None
    view.width, view.shift, view.row_length = len(columns), matrix.shift[columns], len(indices) / len(lengths)
    return view


def by_columns(matrix: Matrix, columns: Indices, roots: Array) -> ColumnStore:
    """These columns one after another, with each row multiplied by its root."""
    if isinstance(matrix, SparseMatrix):
        places = np.full(matrix.width, -1, np.int32)
        places[columns] = np.arange(len(columns))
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
