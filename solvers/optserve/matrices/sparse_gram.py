"""The weighted Gram matrix of compressed rows, and the runs of columns that may be merged in it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.jit import formula, kernel
from optserve.matrices.compressed import ONE, TWO, look_ahead

THREE, FOUR = ONE + TWO, TWO + TWO


@kernel
def triangle(
    storage: Any, rows: Indices, weights: Array, places: NDArray[np.int32], size: int, pooled: bool
) -> Array:
    """The upper triangle, with column j at `places[j]` and the column of ones last. The rest is litter.

    Along each row, places must rise. A column whose place is -1 is left out, or if `pooled`, added to
    the last but one.
    """
    starts, columns, values = storage
    out = np.zeros((size, size))
    kept, x = np.zeros(size + 4, np.uint32), np.zeros(size + 4)
    for k in range(len(rows)):
        look_ahead(storage, rows, k)
        if not weights[k]:
            continue
        count, rest = np.uint64(0), 0.0
        for position in range(starts[rows[k]], starts[rows[k] + ONE]):
            place, value = places[columns[position]], values[position] if len(values) else 1.0
            kept[count], x[count] = place, value
            count += np.uint64(place >= 0)
            if pooled:
                rest += value * (place < 0)
        if pooled:
            kept[count], x[count] = size - 2, rest
            count += ONE
        # The column of ones comes last, and then three zeros.
        for extra in (np.uint64(0), ONE, TWO, THREE):
            kept[count + extra], x[count + extra] = size - 1, 0.0 if extra else 1.0
        if pooled or len(values):
            _add_products(out, kept, x, count + ONE, weights[k])
        else:
            _add_pairs(out, kept, count + ONE, weights[k])
    return out


@formula
def _add_products(out: Array, kept: Indices, x: Array, count: Any, weight: float) -> None:
    """Four of the row's entries go at a time, which spills below the diagonal."""
    for a in range(np.uint64(0), count, FOUR):
        i0, i1, i2, i3 = kept[a], kept[a + ONE], kept[a + TWO], kept[a + THREE]
        f0, f1, f2, f3 = weight * x[a], weight * x[a + ONE], weight * x[a + TWO], weight * x[a + THREE]
        for b in range(a, count):
            j, value = kept[b], x[b]
            out[i0, j] += f0 * value
            out[i1, j] += f1 * value
            out[i2, j] += f2 * value
            out[i3, j] += f3 * value


@formula
def _add_pairs(out: Array, kept: Indices, count: Any, weight: float) -> None:
    """For a row of ones."""
    whole = count - count % FOUR
    for a in range(np.uint64(0), whole, FOUR):
        i0, i1, i2, i3 = kept[a], kept[a + ONE], kept[a + TWO], kept[a + THREE]
        out[i0, i0] += weight
        out[i0, i1] += weight
        out[i0, i2] += weight
        out[i1, i1] += weight
        out[i1, i2] += weight
        out[i2, i2] += weight
        for b in range(a + THREE, count):
            j = kept[b]
            out[i0, j] += weight
            out[i1, j] += weight
            out[i2, j] += weight
            out[i3, j] += weight
    for a in range(whole, count):
        for b in range(a, count):
            out[kept[a], kept[b]] += weight


@kernel
def mirror(upper: Array) -> None:
    for i in range(len(upper)):
        for j in range(i):
            upper[i, j] = upper[j, i]


@kernel
def followers(storage: Any, rows: Indices, start: int, stop: int, _: int, width: int) -> Indices:
    """For each column, the nearest later one that shares a row with it, or else the width."""
    starts, columns, _values = storage
    nearest = np.full(width, width, np.uint32)
    for i in rows[start:stop]:
        for position in range(starts[i] + ONE, starts[i + ONE]):
            j = columns[position - ONE]
            if columns[position] < nearest[j]:
                nearest[j] = columns[position]
    return nearest


@kernel
def runs(nearest: Indices) -> Indices:
    """For each column, the number of its run, given the `followers`."""
    numbers, number, end = np.empty(len(nearest), np.uint32), 0, np.int64(len(nearest))
    for j in range(len(nearest)):
        if j == end:
            number, end = number + 1, np.int64(len(nearest))
        numbers[j], end = number, min(end, np.int64(nearest[j]))
    return numbers
