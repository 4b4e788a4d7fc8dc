"""Kernels for compressed sparse rows.

Storage is (starts, columns, values), with each row's columns rising. Empty `values` stand for all
ones, which saves two thirds of the memory traffic on 0/1 data.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.jit import formula, kernel
from optserve.matrices.passes import compile_passes
from optserve.matrices.prefetch import prefetch

ONE, TWO = np.uint64(1), np.uint64(2)  # Mixing signed and unsigned would give floats.
SOUND, UNSORTED, BROKEN = range(3)


@formula
def _span(storage: Any, i: int) -> tuple[int, int]:
    return storage[0][i], storage[0][i + ONE]


@formula
def _entry(storage: Any, i: int, position: int) -> tuple[int, float]:
    return storage[1][position], storage[2][position] if len(storage[2]) else 1.0


@formula
def _scattered(rows: Indices) -> bool:
    return np.int64(rows[-1]) - np.int64(rows[0]) > 2 * len(rows)  # type: ignore[return-value]


@formula
def _look_ahead(storage: Any, rows: Indices, k: int) -> None:
    """Ask for a later row's place, and for the entries of a nearer row whose place has arrived."""
    starts, columns, values = storage
    prefetch(starts, 8 * np.int64(rows[min(k + 24, len(rows) - 1)]))
    start = np.int64(starts[rows[min(k + 10, len(rows) - 1)]])
    prefetch(columns, 4 * start)
    prefetch(columns, 4 * start + 48)
    if len(values):
        for ahead in (0, 56, 112):
            prefetch(values, 8 * start + ahead)


@formula
def _dots(storage: Any, rows: Indices, w: Array, out: Array) -> None:
    starts, columns, values = storage
    scattered = _scattered(rows)
    for k in range(len(rows)):
        if scattered:
            _look_ahead(storage, rows, k)
        total, start, stop = 0.0, starts[rows[k]], starts[rows[k] + ONE]
        if len(values):
            for position in range(start, stop):
                total += values[position] * w[columns[position]]
        else:
            for position in range(start, stop):
                total += w[columns[position]]
        out[k] = total


@formula
def _accumulate(storage: Any, rows: Indices, u: Array, out: Array) -> None:
    starts, columns, values = storage
    for k in range(len(rows)):
        factor, start = u[k], starts[rows[k]]
        stop = starts[rows[k] + ONE] if factor else start  # Hinges leave most rows no slope.
        if len(values):
            for position in range(start, stop):
                out[columns[position]] += values[position] * factor
        else:
            for position in range(start, stop):
                out[columns[position]] += factor


@kernel
def power_sums(
    storage: Any, rows: Indices, start: int, stop: int, _: int, width: int, weights: Array
) -> Array:
    starts, columns, values = storage
    out = np.zeros((width, 4))
    for k in range(start, stop):
        s = weights[k] if len(weights) else 1.0
        for position in range(starts[rows[k]], starts[rows[k] + ONE]):
            j, x = columns[position], values[position]
            out[j, 0] += s * x
            out[j, 1] += s * x * x
            out[j, 2] += s * (x * x) * (x * x)
    return out


@kernel
def gram(storage: Any, rows: Indices, weights: Array, places: NDArray[np.int32], size: int) -> Array:
    """Column j goes to `places[j]`, or is left out if that is -1; the column of ones comes last."""
    starts, columns, values = storage
    out = np.zeros((size, size))
    kept, x = np.zeros(size + 4, np.uint32), np.zeros(size + 4)
    for k in range(len(rows)):
        _look_ahead(storage, rows, k)
        count = np.uint64(0)
        for position in range(starts[rows[k]], starts[rows[k] + ONE]):
            place = places[columns[position]]
            kept[count], x[count] = place, values[position] if len(values) else 1.0
            count += np.uint64(place >= 0)
        # Three of the row's entries go at a time, padded with zeros. What that spills below the
        # diagonal is overwritten at the end.
        for extra in (np.uint64(0), ONE, TWO):
            kept[count + extra], x[count + extra] = size - 1, 0.0 if extra else 1.0
        for a in range(np.uint64(0), count + ONE, ONE + TWO):
            i0, i1, i2 = kept[a], kept[a + ONE], kept[a + TWO]
            f0, f1, f2 = weights[k] * x[a], weights[k] * x[a + ONE], weights[k] * x[a + TWO]
            for b in range(a, count + ONE):
                j, value = kept[b], x[b]
                out[i0, j] += f0 * value
                out[i1, j] += f1 * value
                out[i2, j] += f2 * value
    for i in range(size):
        for j in range(i):
            out[i, j] = out[j, i]
    return out


@kernel
def inspect(storage: Any, width: int, start: int, stop: int) -> tuple[int, bool]:
    """Whether these rows are SOUND, UNSORTED (or repeat a column) or BROKEN, and whether they hold only ones.

    Kernels do not check bounds, so nothing else may read the arrays first.
    """
    starts, columns, values = storage
    for i in range(start, stop):
        if not starts[i] <= starts[i + 1] <= len(columns):
            return BROKEN, False
    own, descents, largest = columns[starts[start] : starts[stop]], 0, np.uint32(0)
    for position in range(len(own)):
        largest = max(largest, own[position])
    if len(own) and largest >= width:
        return BROKEN, False
    # Counting every descent, less those between rows, takes no branch for each entry.
    later = own[1:]
    for position in range(len(later)):
        descents += later[position] <= own[position]
    for i in range(start, stop):
        if starts[start] < starts[i] < starts[i + 1]:
            descents -= columns[starts[i]] <= columns[starts[i] - ONE]
    others = 0
    for first in range(starts[start], starts[stop], np.uint64(4096)):
        chunk = values[first : min(first + np.uint64(4096), starts[stop])]
        for position in range(len(chunk)):
            others += chunk[position] != 1.0
        if others:
            break
    return UNSORTED if descents else SOUND, others == 0


@kernel
def by_length(starts: NDArray[np.uint64], rows: Indices, window: int) -> Indices:
    """The positions in `rows`, sorted by row length within each window, by counting."""
    order, places = np.empty(len(rows), np.uint32), np.empty(65, np.uint32)
    for first in range(0, len(rows), window):
        these = rows[first : first + window]
        places[:] = 0
        for i in these:
            places[min(starts[i + ONE] - starts[i], np.uint64(63)) + ONE] += 1
        for length in range(64):
            places[length + 1] += places[length]
        for k, i in enumerate(these):
            bucket = min(starts[i + ONE] - starts[i], np.uint64(63))
            order[first + places[bucket]] = first + k
            places[bucket] += 1
    return order


PASSES = compile_passes(_dots, _accumulate, _span, _entry)
