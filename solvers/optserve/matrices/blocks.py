"""The pass that multiplies by several vectors at once, the columns of V. See `Matrix.block_pass`.

Its loop gets a block's products with one vector after another, so that it vectorises along the rows. Each
kernel returns A'U, if that is wanted, above three rows: U's column sums, and the loop's two sums.
"""

from functools import cache
from typing import Any

import numpy as np

from optserve.arrays import Array, Indices
from optserve.jit import bare_formula, callback, vector_formula, vector_kernel
from optserve.matrices import tiles
from optserve.matrices.compressed import ONE
from optserve.matrices.passes import Kernel
from optserve.pointwise import LOOP, Loop, run
from optserve.simd import LANES, load, store, zeros

SCRATCH = 4  # After its two sums, a loop has room for so many numbers a row.
_SPARSE_ROWS = 128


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
    for i in range(count):
        for k in range(int(width)):
            if out:
                table[i * int(width) + k] = z[k * count + i]
            else:
                z[k * count + i] = table[i * int(width) + k]


@vector_formula
def _room(block: int, count: int) -> tuple[Array, Array, Array, Array]:
    """For a block's products and weights, the loop's sums, and U's column sums."""
    return np.zeros(block * (count + 1)), np.ones(block), np.zeros(2 + SCRATCH * block), np.zeros(count)


@bare_formula
def _apply(loop: Loop, first: int, Z: Array, y: Array, weights: Array, table: Array, room: Any) -> None:
    _, s, sums, totals = room
    for i in range(Z.shape[1] if len(weights) else 0):
        s[i] = weights[first + i]
    run(loop, Z.shape[1], Z, y[first:], s, table[first:], sums)
    for k in range(len(Z)):
        total = 0.0
        for i in range(Z.shape[1]):
            total += Z[k, i]
        totals[k] += total


@bare_formula
def _finish(out: Array, room: Any) -> None:
    _, _, sums, totals = room
    for k in range(len(totals)):
        out[-3, k] = totals[k]
    out[-2, 0], out[-1, 0] = sums[0], sums[1]


@bare_formula
def _any(V: Array) -> bool:
    """A start has no coefficients, nor has a move of the constant alone."""
    for j in range(V.shape[0]):
        for k in range(V.shape[1]):
            if V[j, k]:
                return True
    return False


@bare_formula
def _copy_table(source: Array, target: Array) -> None:
    """The entries that both have."""
    for i in range(min(source.shape[0], target.shape[0])):
        for j in range(min(source.shape[1], target.shape[1])):
            target[i, j] = source[i, j]


# fmt: off
@vector_kernel
def dense_pass(
    storage: Any, rows: Indices, start: int, stop: int, _: int, width: int,
    loop: Loop, V: Array, constant: Array, y: Array, weights: Array, table: Array, backward: bool,
) -> Array:
    # fmt: on
    X, shift = storage
    count, block = len(constant), 16 * min(max(2**11 // (width + 1), 1), 8 if width < 40 else 4)
    loaded, room = tiles.table(block, width, shift), _room(block, count)
    vectors, image = tiles.table(count, width, shift), tiles.table(count, width, shift)
    _copy_table(V.T, vectors)
    forward = _any(V)
    fresh = 8 if width > 64 else 32  # Rows that are multiplied while they are in the first cache.
    for first in range(start, stop, block):
        these = rows[first : min(first + block, stop)]
        Z = room[0][: count * len(these)].reshape(count, len(these))
        ahead, end = tiles.upcoming(X, rows, first + block, block)
        for k in range(count):
            for i in range(len(these)):
                Z[k, i] = constant[k]
        for top in range(0, len(these), fresh):
            some, part = these[top : top + fresh], loaded[top:]
            tiles.load(X, shift, some, 0, part)
            if forward:
                ahead = tiles.add_inner_products(Z[:, top:], vectors, part, len(some), False, ahead, end)
        _apply(loop, first, Z, y, weights, table, room)
        if backward:
            tiles.add_product(image, Z, loaded, len(these), ahead, end)
    out = np.zeros((width * backward + 3, count))
    _copy_table(image.T, out[:-3])
    _finish(out, room)
    return out


# fmt: off
@vector_kernel
def sparse_pass(
    storage: Any, rows: Indices, start: int, stop: int, _: int, width: int,
    loop: Loop, V: Array, constant: Array, y: Array, weights: Array, table: Array, backward: bool,
) -> Array:
    # fmt: on
    count, forward = len(constant), _any(V)
    by_row, room = tiles.table(_SPARSE_ROWS, count + LANES, np.empty(0)), _room(_SPARSE_ROWS, count)
    out = np.zeros((width * backward + 3, count))
    for first in range(start, stop, _SPARSE_ROWS):
        these = rows[first : min(first + _SPARSE_ROWS, stop)]
        Z = room[0][: count * len(these)].reshape(count, len(these))
        if forward:
            _combine(storage, these, V, by_row)
        for k in range(count):
            for i in range(len(these)):
                Z[k, i] = constant[k] + (by_row[i, k] if forward else 0.0)
        _apply(loop, first, Z, y, weights, table, room)
        if backward:
            _copy_table(Z.T, by_row)
            _add_multiples(storage, these, by_row, out)
    _finish(out, room)
    return out


@bare_formula
def _combine(storage: Any, rows: Indices, V: Array, out: Array) -> None:
    """out = A[rows] @ V."""
    starts, columns, values = storage
    for i in range(len(rows)):
        for k in range(0, V.shape[1], LANES):
            total, count = zeros(), V.shape[1] - k
            for at in range(starts[rows[i]], starts[rows[i] + ONE]):
                total = total + load(V, (columns[at], k), count) * (values[at] if len(values) else 1.0)
            store(out, (i, k), LANES, total)


@bare_formula
def _add_multiples(storage: Any, rows: Indices, U: Array, out: Array) -> None:
    """out += A[rows].T @ U."""
    starts, columns, values = storage
    for i in range(len(rows)):
        for k in range(0, out.shape[1], LANES):
            u, count = load(U, (i, k), LANES), out.shape[1] - k
            for at in range(starts[rows[i]], starts[rows[i] + ONE]):
                place = columns[at], k
                store(out, place, count, load(out, place, count) + u * (values[at] if len(values) else 1.0))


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


DENSE, SPARSE = dense_pass, sparse_pass
