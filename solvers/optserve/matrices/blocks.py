"""The pass that multiplies by several vectors at once, written once on three operations of each storage.

The vectors are the columns of a matrix V, so the entries that one stored value meets are adjacent.

    load(storage, rows, scratch)                copy the rows, if the products need that
    dots(storage, rows, scratch, V, Z)          Z = A[rows] V, from Z = 0
    accumulate(storage, rows, scratch, U, out)  out += A[rows]' U
"""

from functools import cache
from typing import Any

import numpy as np

from optserve.arrays import Array, Indices
from optserve.jit import callback, formula, vector_formula, vector_kernel
from optserve.matrices.compressed import ONE
from optserve.matrices.lanes import add_row
from optserve.matrices.passes import Kernel
from optserve.matrices.prefetch import prefetch
from optserve.pointwise import LOOP, Loop, run

SCRATCH = 4  # After its two sums, a loop has room for so many numbers a row.


def _compile(load: Kernel, dots: Kernel, accumulate: Kernel, *, copies: bool) -> Kernel:
    # fmt: off
    def block_pass(
        storage: Any, rows: Indices, start: int, stop: int, _: int, width: int,
        loop: Loop, V: Array, constant: Array, y: Array, weights: Array, table: Array, backward: bool,
    ) -> Array:
        count = len(constant)
        block = min(max(2**15 // (width * copies + count), 32), 256)
        scratch, Z = np.empty((block * copies, width)), np.empty((block, count))
        out, sums = np.zeros((width * backward + 3, count)), np.zeros(3)
        total, s = out[-3], np.ones(block)
        for first in range(start, stop, block):
            these = rows[first : min(first + block, stop)]
            z, loaded = Z[: len(these)], scratch[: len(these)]
            load(storage, these, loaded)
            for i in range(len(these)):
                for k in range(count):
                    z[i, k] = 0.0
            if len(V):
                dots(storage, these, loaded, V, z)
            for i in range(len(these)):
                for k in range(count):
                    z[i, k] += constant[k]
            for i in range(len(these) if len(weights) else 0):
                s[i] = weights[first + i]
            run(loop, len(these), z, y[first:], s, table[first:], sums)
            for i in range(len(these)):
                for k in range(count):
                    total[k] += z[i, k]
            if backward and width:
                accumulate(storage, these, loaded, z, out)
        out[-2, 0], out[-1, 0] = sums[0], sums[1]
        return out
    # fmt: on

    return vector_kernel(block_pass)


def bind(function: Kernel, width: int, switch: bool = False) -> Loop:
    """Compile a loop for the pass, which gets the block's width and the switch as its parameters."""
    return _compiled(function).address, float(width), float(switch), 0.0


@cache
def _compiled(function: Kernel) -> Any:
    return callback(function, LOOP)


def copying(width: int, *, out: bool) -> Loop:
    """The loop that copies each block out to the table, or in from it."""
    return bind(_copy, width, out)


def _copy(
    count: int, z: Array, y: Array, s: Array, table: Array, sums: Array, width: float, out: float, _: float
) -> None:
    source, copy = (z, table) if out else (table, z)
    for position in range(count * int(width)):
        copy[position] = source[position]


@vector_formula
def _dense_load(storage: Any, rows: Indices, scratch: Array) -> None:
    X, shift = storage
    if abs(X.strides[1]) <= abs(X.strides[0]):
        for i in range(len(rows)):
            row, later = rows[i], np.int64(rows[min(i + 2, len(rows) - 1)]) * X.strides[0]
            for byte in range(0, min(X.shape[1] * X.itemsize, 8192), 64):
                prefetch(X, later + byte)
            for j in range(X.shape[1]):
                scratch[i, j] = X[row, j] - shift[j]
    else:
        for j in range(X.shape[1]):
            for i in range(len(rows)):
                scratch[i, j] = X[rows[i], j] - shift[j]


@vector_formula
def _dense_dots(storage: Any, rows: Indices, scratch: Array, V: Array, Z: Array) -> None:
    np.dot(scratch, V, Z)


@vector_formula
def _dense_accumulate(storage: Any, rows: Indices, scratch: Array, U: Array, out: Array) -> None:
    term, flat = np.dot(scratch.T, U).ravel(), out.ravel()
    for position in range(len(term)):
        flat[position] += term[position]


@formula
def _sparse_load(storage: Any, rows: Indices, scratch: Array) -> None:
    pass


@formula
def _look_ahead(columns: Indices, position: int, table: Array) -> None:
    """Ask for the row of the table that a later entry will meet."""
    later: Any = min(np.int64(position) + 12, len(columns) - 1)
    start = np.int64(columns[np.uint64(later)]) * table.strides[0]
    for byte in (0, 64, 128):
        prefetch(table, start + byte)


@vector_formula
def _sparse_dots(storage: Any, rows: Indices, scratch: Array, V: Array, Z: Array) -> None:
    starts, columns, values = storage
    for i in range(len(rows)):
        for position in range(starts[rows[i]], starts[rows[i] + ONE]):
            _look_ahead(columns, position, V)
            add_row(Z, i, V, columns[position], values[position] if len(values) else 1.0)


@vector_formula
def _sparse_accumulate(storage: Any, rows: Indices, scratch: Array, U: Array, out: Array) -> None:
    starts, columns, values = storage
    for i in range(len(rows)):
        for position in range(starts[rows[i]], starts[rows[i] + ONE]):
            _look_ahead(columns, position, out)
            add_row(out, columns[position], U, i, values[position] if len(values) else 1.0)


@vector_kernel
def sparse_scaled_gram(storage: Any, rows: Indices, firsts: Indices, owners: Indices, table: Array) -> Array:
    """`Matrix.scaled_gram`, where column j fills the places from `firsts[j]` to `firsts[j + 1]`."""
    starts, columns, values = storage
    size = len(owners) + table.shape[1]
    out, places, x = np.zeros((size, size)), np.empty(size, np.uint32), np.empty(size)
    for i in range(len(rows)):
        count = 0
        for position in range(starts[rows[i]], starts[rows[i] + ONE]):
            j, value = columns[position], values[position] if len(values) else 1.0
            for place in range(firsts[j], firsts[j + ONE]):
                places[count], x[count] = place, value * table[i, owners[place]]
                count += 1
        for k in range(table.shape[1]):
            places[count + k], x[count + k] = len(owners) + k, table[i, k]
        for a in range(count + table.shape[1]):
            row, factor = places[a], x[a]
            for b in range(a + 1):
                out[row, places[b]] += factor * x[b]
    for a in range(size):
        for b in range(a):
            out[b, a] = out[a, b]
    return out


DENSE = _compile(_dense_load, _dense_dots, _dense_accumulate, copies=True)
SPARSE = _compile(_sparse_load, _sparse_dots, _sparse_accumulate, copies=False)
