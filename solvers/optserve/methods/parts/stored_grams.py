"""The weighted Gram matrix of some of a store's columns, which grows as they do."""

import numpy as np

from optserve.arrays import Array
from optserve.jit import inlined, vector_formula, vector_kernel
from optserve.matrices.column_copies import Store
from optserve.methods.parts.lasso_kernels import Positions, add

_BLOCK = 256
_SPARSE_BLOCK = 2048


@inlined
@vector_kernel
def build(store: Store, members: Positions, first: int, curvatures: Array, matrix: Array) -> None:
    """Add the members from `first` on to the matrix."""
    count = len(members)
    for a in range(first, count):
        for b in range(count):
            matrix[a, b] = 0.0
    if len(store[1]):
        _sparse_rows(store, members, first, curvatures, matrix)
    else:
        _dense_rows(store, members, first, curvatures, matrix)
    for a in range(first, count):
        for b in range(a):
            matrix[b, a] = matrix[a, b]


@vector_formula
def _dense_rows(store: Store, members: Positions, first: int, curvatures: Array, matrix: Array) -> None:
    starts, _, values = store
    count = len(members)
    for top in range(0, len(curvatures), _BLOCK):
        height = min(_BLOCK, len(curvatures) - top)
        plain, weighed = np.empty((count, height)), np.empty((count - first, height))
        these = curvatures[top:]
        for a in range(count):
            column, copy = values[np.int64(starts[members[a]]) + top :], plain[a]
            for i in range(height):
                copy[i] = column[i]
            for i in range(height if a >= first else 0):
                weighed[a - first, i] = column[i] * these[i]
        term = np.dot(weighed, plain.T)
        for a in range(first, count):
            add(1.0, term[a - first], matrix[a])


@vector_formula
def _sparse_rows(store: Store, members: Positions, first: int, curvatures: Array, matrix: Array) -> None:
    """A block of rows at a time is turned into rows again, each with its members in rising order."""
    (starts, rows, values), count, one = store, len(members), np.uint64(1)
    firsts, lasts = np.empty(count, np.uint64), np.empty(count, np.uint64)
    for a in range(count):
        lasts[a] = starts[members[a]]
    for top in range(0, len(curvatures), _SPARSE_BLOCK):
        height = min(_SPARSE_BLOCK, len(curvatures) - top)
        ends, low, high = np.zeros(height + 2, np.uint64), np.uint64(top), np.uint64(top + height)
        for a in range(count):
            position, stop = lasts[a], starts[members[a] + 1]
            firsts[a] = position
            while position < stop and rows[position] < high:
                ends[rows[position] - low + one + one] += one
                position += one
            lasts[a] = position
        for i in range(height):
            ends[i + 2] += ends[i + 1]
        owners, entries = np.empty(np.int64(ends[-1]), np.uint32), np.empty(np.int64(ends[-1]))
        for a in range(count):
            for position in range(firsts[a], lasts[a]):
                row = rows[position] - low + one
                owners[ends[row]], entries[ends[row]] = a, values[position]
                ends[row] += one
        for i in range(height):
            stop = ends[i + 1]
            while stop > ends[i] and owners[stop - one] >= first:
                owner, factor = owners[stop - one], entries[stop - one] * curvatures[top + i]
                for position in range(ends[i], stop):
                    matrix[owner, owners[position]] += factor * entries[position]
                stop -= one
