"""Kernels for a dense array whose rows are contiguous. Storage is (values, shift)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.jit import bare_formula, formula, vector_kernel
from optserve.matrices.integer_gram import compile_gram
from optserve.matrices.passes import compile_passes
from optserve.matrices.prefetch import prefetch_far
from optserve.simd import LANES, load, store, total, zeros

_LEAD = 4096  # Bytes.


def block_rows(row_bytes: int) -> int:
    """About 64 kB. The loops over a block's rows take 32 at a time, and go slowly over any that are left."""
    return 32 * min(2048 // max(row_bytes, 1) + 1, 8) if row_bytes <= 8192 else 8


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
            prefetch_far(X, start + byte)


@formula
def _next_block(X: NDArray[Any], rows: Indices, half: int) -> tuple[Any, int]:
    """Where to prefetch from, and the bytes to move on by for each pack of four rows.

    Memory must stay busy through both products of a pass, so each asks for half of the next block.
    """
    count, size = len(rows), X.strides[0]
    if count and rows[count - 1] - rows[0] == count - 1:
        return (np.int64(rows[0]) + count) * size + half * count * size // 2 + _LEAD, size // 2
    return 0, 0


@formula
def _ask(X: NDArray[Any], byte: int, j: int) -> None:
    prefetch_far(X, byte + 2 * j * X.itemsize)
    prefetch_far(X, byte + (2 * j + LANES) * X.itemsize)


@formula
def _entries(X: NDArray[Any], shift: Array, four: Any, j: int, count: int) -> tuple[Any, Any, Any, Any]:
    (a, b, c, d), level = four, load(shift, j, count)
    return (
        load(X, (a, j), count) - level,
        load(X, (b, j), count) - level,
        load(X, (c, j), count) - level,
        load(X, (d, j), count) - level,
    )


@formula
def _plus_products(sums: Any, x: Any, w: Any) -> tuple[Any, Any, Any, Any]:
    return sums[0] + x[0] * w, sums[1] + x[1] * w, sums[2] + x[2] * w, sums[3] + x[3] * w


@formula
def _add_mixture(out: Array, j: int, count: int, x: Any, u: Any) -> None:
    store(out, j, count, load(out, j, count) + x[0] * u[0] + x[1] * u[1] + x[2] * u[2] + x[3] * u[3])


@formula
def _squared(x: Any) -> tuple[Any, Any, Any, Any]:
    return x[0] * x[0], x[1] * x[1], x[2] * x[2], x[3] * x[3]


@bare_formula
def _dots(storage: Any, rows: Indices, w: Array, out: Array) -> None:
    X, shift = storage
    last, rest = len(rows) - 1, X.shape[1] % LANES
    whole, (ahead, pace) = X.shape[1] - rest, _next_block(X, rows, 0)
    for k in range(0, len(rows), 4):
        four, z = _four(rows, k), (zeros(), zeros(), zeros(), zeros())
        for later in range(k + 8, k + 8 if pace else k + 12):
            _look_ahead(X, rows, later)
        for j in range(0, whole, LANES):
            _ask(X, ahead + k * pace, j)
            z = _plus_products(z, _entries(X, shift, four, j, LANES), load(w, j, LANES))
        if rest:
            _ask(X, ahead + k * pace, whole)
            z = _plus_products(z, _entries(X, shift, four, whole, rest), load(w, whole, rest))
        for lane in range(4):
            out[np.uint64(min(k + lane, last))] = total(z[lane])


@bare_formula
def _accumulate(storage: Any, rows: Indices, u: Array, out: Array) -> None:
    X, shift = storage
    rest = X.shape[1] % LANES
    whole, (ahead, pace) = X.shape[1] - rest, _next_block(X, rows, 1)
    for k in range(0, len(rows), 4):
        four, factors = _four(rows, k), _four_weights(u, k, len(rows))
        for j in range(0, whole, LANES):
            _ask(X, ahead + k * pace, j)
            _add_mixture(out, j, LANES, _entries(X, shift, four, j, LANES), factors)
        if rest:
            _ask(X, ahead + k * pace, whole)
            _add_mixture(out, whole, rest, _entries(X, shift, four, whole, rest), factors)


@formula
def _add_powers(out: Array, apart: int, j: int, x: Any, weights: Any) -> None:
    squares = _squared(x)
    _add_mixture(out, j, LANES, x, weights)
    _add_mixture(out, apart + j, LANES, squares, weights)
    _add_mixture(out, 2 * apart + j, LANES, _squared(squares), weights)


@vector_kernel
def power_sums(
    storage: Any, rows: Indices, start: int, stop: int, block: int, width: int, weights: Array
) -> Array:
    X, shift = storage
    rest, rows, weights = width % LANES, rows[start:stop], weights[start:stop]
    whole, last = width - rest, len(rows) - 1
    apart, distance = whole + LANES, max(block // 4, 8)
    out = np.zeros(3 * apart)
    for k in range(0, len(rows), 4):
        four, factors = _four(rows, k), _four_weights(weights, k, len(rows))
        ahead = np.int64(rows[min(k + distance, last)]) * X.strides[0]
        for j in range(0, whole, LANES):
            _ask(X, ahead, j)
            _ask(X, ahead + 2 * X.strides[0], j)
            _add_powers(out, apart, j, _entries(X, shift, four, j, LANES), factors)
        if rest:
            _ask(X, ahead, whole)
            _ask(X, ahead + 2 * X.strides[0], whole)
            _add_powers(out, apart, whole, _entries(X, shift, four, whole, rest), factors)
    return out.reshape(3, apart)[:, :width]


@formula
def _scaled(X: NDArray[Any], shift: Array, scales: Array, i: int, j: int, count: int) -> Any:
    return (load(X, (i, j), count) - load(shift, j, count)) * load(scales, j, count)


@vector_kernel
def gather(
    storage: Any, rows: Indices, roots: Array, columns: Indices, scales: Array, out: NDArray[Any]
) -> None:
    """Write the chosen entries, times their row's root and their column's scale, and then the roots."""
    X, shift = storage
    count, rest = len(columns), len(columns) % LANES
    for k in range(len(rows)):
        _look_ahead(X, rows, k + 8)
        i, root = rows[k], roots[k]
        if count == X.shape[1]:
            for j in range(0, count - rest, LANES):
                store(out, (k, j), LANES, _scaled(X, shift, scales, i, j, LANES) * root)
            store(out, (k, count - rest), rest, _scaled(X, shift, scales, i, count - rest, rest) * root)
        else:
            for j in range(count):
                out[k, j] = (X[i, columns[j]] - shift[columns[j]]) * scales[j] * root
        out[k, count] = root


PASSES = compile_passes(_dots, _accumulate, span, entry)
integer_gram = compile_gram(gather)
