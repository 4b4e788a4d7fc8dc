"""Kernels for a dense array whose columns are contiguous, as a data frame's are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.jit import bare_formula, formula, vector_kernel
from optserve.matrices.by_row import entry, span
from optserve.matrices.integer_gram import compile_gram
from optserve.matrices.passes import compile_passes

_LONG_BLOCK = 4096  # Rows, for a pass that reads each entry only once.


def block_rows(row_bytes: int) -> int:
    return 8 * min(max(2**18 // max(row_bytes, 1), 32), 512)


@formula
def _first_if_consecutive(rows: Indices) -> int:
    """Rows always rise. Consecutive ones, the usual case, are read with vector instructions."""
    return np.int64(rows[0]) if rows[-1] - rows[0] + 1 == len(rows) else -1  # type: ignore[return-value]


@formula
def _at(X: NDArray[Any], rows: Indices, first: int, k: int, j: int) -> float:
    return X[np.uint64(first + k), j] if first >= 0 else X[rows[k], j]  # type: ignore[no-any-return]


@bare_formula
def _dots(storage: Any, rows: Indices, w: Array, out: Array) -> None:
    X, shift = storage
    first = _first_if_consecutive(rows)
    whole = len(shift) - len(shift) % 4 if first >= 0 else 0
    for k in range(len(rows)):
        out[k] = 0.0
    for j in range(0, whole, 4):  # Memory serves several streams faster than one.
        ma, mb, mc, md = shift[j], shift[j + 1], shift[j + 2], shift[j + 3]
        wa, wb, wc, wd = w[j], w[j + 1], w[j + 2], w[j + 3]
        for k in range(len(rows)):
            i = np.uint64(first + k)
            left = (X[i, j] - ma) * wa + (X[i, j + 1] - mb) * wb
            out[k] += left + (X[i, j + 2] - mc) * wc + (X[i, j + 3] - md) * wd
    for j in range(whole, len(shift)):
        m, factor = shift[j], w[j]
        for k in range(len(rows)):
            out[k] += (_at(X, rows, first, k, j) - m) * factor


@bare_formula
def _accumulate(storage: Any, rows: Indices, u: Array, out: Array) -> None:
    X, shift = storage
    first = _first_if_consecutive(rows)
    for j in range(X.shape[1]):
        m, total = shift[j], 0.0
        for k in range(len(rows)):
            total += (_at(X, rows, first, k, j) - m) * u[k]
        out[j] += total


@bare_formula
def _add_powers(storage: Any, rows: Indices, s: Array, out: Array) -> None:
    X, shift = storage
    first = _first_if_consecutive(rows)
    for j in range(X.shape[1]):
        m, plain, squares, fourths = shift[j], 0.0, 0.0, 0.0
        for k in range(len(rows)):
            x = _at(X, rows, first, k, j) - m
            plain += s[k] * x
            squares += s[k] * x * x
            fourths += s[k] * (x * x) * (x * x)
        out[0, j] += plain
        out[1, j] += squares
        out[2, j] += fourths


@vector_kernel
def power_sums(
    storage: Any, rows: Indices, start: int, stop: int, block: int, width: int, weights: Array
) -> Array:
    out, ones = np.zeros((3, width)), np.ones(_LONG_BLOCK)
    for top in range(start, stop, _LONG_BLOCK):
        these = rows[top : min(top + _LONG_BLOCK, stop)]
        _add_powers(storage, these, weights[top:] if len(weights) else ones, out)
    return out


@vector_kernel
def copy_rows(
    storage: Any, rows: Indices, start: int, stop: int, _: int, width: int, out: NDArray[Any]
) -> None:
    X, last = storage[0], width - 1
    for top in range(start, stop, 1024):
        these, part = rows[top : min(top + 1024, stop)], out[top:]
        for j in range(0, width, 4):
            b, c, d = min(j + 1, last), min(j + 2, last), min(j + 3, last)
            for k in range(len(these)):
                i = these[k]
                part[k, j], part[k, b], part[k, c], part[k, d] = X[i, j], X[i, b], X[i, c], X[i, d]


@vector_kernel
def gather(
    storage: Any, rows: Indices, roots: Array, columns: Indices, scales: Array, out: NDArray[Any]
) -> None:
    """Write the chosen entries, times their row's root and their column's scale, and then the roots."""
    X, shift = storage
    for top in range(0, len(rows), 128):  # What is written stays in cache from one column to the next.
        these, own, part = rows[top : top + 128], roots[top:], out[top:]
        for position, j in enumerate(columns):
            for k in range(len(these)):
                part[k, position] = (X[these[k], j] - shift[j]) * scales[position] * own[k]
    for k in range(len(rows)):
        out[k, len(columns)] = roots[k]


PASSES = compile_passes(_dots, _accumulate, span, entry)
integer_gram = compile_gram(gather)
