"""Kernels for a dense array whose rows are contiguous. Storage is (values, shift)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.jit import formula, vector_formula, vector_kernel
from optserve.matrices.passes import compile_passes
from optserve.matrices.prefetch import prefetch


def block_rows(row_bytes: int) -> int:
    return 8 * min(max(4096 // max(row_bytes, 1), 1), 64)


@formula
def span(storage: Any, i: int) -> tuple[int, int]:
    return 0, storage[0].shape[1]


@formula
def entry(storage: Any, i: int, position: int) -> tuple[int, float]:
    j = np.uint64(position)
    return j, storage[0][i, j] - storage[1][j]  # type: ignore[return-value]


@formula
def _four(rows: Indices, k: int) -> tuple[int, int, int, int]:
    """Rows go four at a time, to share the loads of w and of the shift. The last may be repeated."""
    last = len(rows) - 1
    return rows[k], rows[min(k + 1, last)], rows[min(k + 2, last)], rows[min(k + 3, last)]


@formula
def _four_weights(u: Array, k: int, count: int) -> tuple[float, float, float, float]:
    """The factors of `_four` rows: 0 for a repeated row, and otherwise 1 if `u` is empty."""
    return _weight(u, k, count), _weight(u, k + 1, count), _weight(u, k + 2, count), _weight(u, k + 3, count)


@formula
def _weight(u: Array, k: int, count: int) -> float:
    return 0.0 if k >= count else u[k] if len(u) else 1.0


@formula
def _look_ahead(X: NDArray[Any], rows: Indices, k: int) -> None:
    """Ask for the start of a later row. The processor follows a long row by itself."""
    if k < len(rows):
        start = np.int64(rows[k]) * X.strides[0]
        for byte in range(0, min(X.shape[1] * X.itemsize + 63, 1024), 64):
            prefetch(X, start + byte)


@vector_formula
def _dots(storage: Any, rows: Indices, w: Array, out: Array) -> None:
    X, shift = storage
    last = len(rows) - 1
    for k in range(0, len(rows), 4):
        a, b, c, d = _four(rows, k)
        if d - a > 3:
            for ahead in range(4, 8):
                _look_ahead(X, rows, k + ahead)
        za = zb = zc = zd = 0.0
        for j in range(X.shape[1]):
            za += (X[a, j] - shift[j]) * w[j]
            zb += (X[b, j] - shift[j]) * w[j]
            zc += (X[c, j] - shift[j]) * w[j]
            zd += (X[d, j] - shift[j]) * w[j]
        out[k], out[min(k + 1, last)], out[min(k + 2, last)], out[min(k + 3, last)] = za, zb, zc, zd


@vector_formula
def _accumulate(storage: Any, rows: Indices, u: Array, out: Array) -> None:
    X, shift = storage
    for k in range(0, len(rows), 4):
        a, b, c, d = _four(rows, k)
        ua, ub, uc, ud = _four_weights(u, k, len(rows))
        for j in range(X.shape[1]):
            m = shift[j]
            out[j] += ua * (X[a, j] - m) + ub * (X[b, j] - m) + uc * (X[c, j] - m) + ud * (X[d, j] - m)


@vector_kernel
def power_sums(
    storage: Any, rows: Indices, start: int, stop: int, _: int, width: int, weights: Array
) -> Array:
    X, shift = storage
    out = np.zeros((3, width))
    first, second, fourth = out[0], out[1], out[2]
    rows, weights = rows[start:stop], weights[start:stop]
    for k in range(0, len(rows), 4):
        a, b, c, d = _four(rows, k)
        sa, sb, sc, sd = _four_weights(weights, k, len(rows))
        for j in range(width):
            xa, xb, xc, xd = X[a, j] - shift[j], X[b, j] - shift[j], X[c, j] - shift[j], X[d, j] - shift[j]
            first[j] += sa * xa + sb * xb + sc * xc + sd * xd
            xa, xb, xc, xd = xa * xa, xb * xb, xc * xc, xd * xd
            second[j] += sa * xa + sb * xb + sc * xc + sd * xd
            fourth[j] += sa * xa * xa + sb * xb * xb + sc * xc * xc + sd * xd * xd
    return out


@vector_kernel
def gather(
    storage: Any, rows: Indices, roots: Array, columns: Indices, scales: Array, out: NDArray[Any]
) -> None:
    """Write the chosen entries, times their row's root and their column's scale, and then the roots."""
    X, shift = storage
    count = len(columns)
    for k in range(len(rows)):
        _look_ahead(X, rows, k + 4)
        i, root = rows[k], roots[k]
        if count == X.shape[1]:
            for j in range(count):
                out[k, j] = (X[i, j] - shift[j]) * scales[j] * root
        else:
            for j in range(count):
                out[k, j] = (X[i, columns[j]] - shift[columns[j]]) * scales[j] * root
        out[k, count] = root


PASSES = compile_passes(_dots, _accumulate, span, entry)
