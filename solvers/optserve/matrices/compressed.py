"""Kernels for compressed sparse rows.

Storage is (starts, columns, values), with each row's columns rising. Empty `values` stand for all
ones, which saves two thirds of the memory traffic on 0/1 data.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.jit import bare_formula, formula, kernel
from optserve.matrices.passes import compile_passes
from optserve.matrices.prefetch import prefetch, prefetch_far

ONE, TWO = np.uint64(1), np.uint64(2)  # Mixing signed and unsigned would give floats.
SOUND, UNSORTED, BROKEN = range(3)
_INSPECTED = 256  # Rows at a time, so that their columns stay in cache.


@formula
def _span(storage: Any, i: int) -> tuple[int, int]:
    return storage[0][i], storage[0][i + ONE]


@formula
def _entry(storage: Any, i: int, position: int) -> tuple[int, float]:
    return storage[1][position], storage[2][position] if len(storage[2]) else 1.0


@formula
def scattered(rows: Indices) -> bool:
    return np.int64(rows[-1]) - np.int64(rows[0]) > 2 * len(rows)  # type: ignore[return-value]


@formula
def look_ahead(storage: Any, rows: Indices, k: int) -> None:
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
    apart = scattered(rows)
    for k in range(len(rows)):
        if apart:
            look_ahead(storage, rows, k)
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
    # These rows are in cache by now, which leaves memory free to bring those that are likely to be next.
    ahead, length = np.int64(starts[rows[-1]]), 0
    if len(values) and not scattered(rows):
        length = (ahead - np.int64(starts[rows[0]])) // len(rows) + 1  # type: ignore[assignment]
    for k in range(len(rows)):
        for position in range(ahead + k * length, ahead + k * length + length, 16):
            prefetch_far(columns, 4 * position)
            prefetch_far(values, 8 * position)
            prefetch_far(values, 8 * position + 64)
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
def inspect(storage: Any, width: int, start: int, stop: int) -> tuple[int, bool]:
    """Whether these rows are SOUND, UNSORTED (or repeat a column) or BROKEN, and whether they hold only ones.

    Kernels do not check bounds, so nothing else may read the arrays first.
    """
    starts, columns, values = storage
    descents, ones = 0, True
    for first in range(start, stop, _INSPECTED):
        ends, broken = starts[first : min(first + _INSPECTED, stop) + 1], False
        for i in range(len(ends) - 1):
            broken |= ends[i] > ends[i + 1]
        if broken or ends[-1] > len(columns):
            return BROKEN, False
        own = columns[ends[0] : ends[-1]]
        if len(own):
            largest, more = _largest_and_descents(own)
            if largest >= width:
                return BROKEN, False
            # Counting every descent, less those between rows, takes no branch for each entry.
            for i in range(1, len(ends) - 1):
                at = ends[i]
                if ends[0] < at < ends[i + 1]:
                    more -= columns[at] <= columns[at - ONE]
            descents += more
            ones = ones and _all_ones(values[ends[0] : ends[-1]])
    return UNSORTED if descents else SOUND, ones


@bare_formula
def _largest_and_descents(columns: Indices) -> tuple[int, int]:
    largest, descents, later = columns[0], 0, columns[1:]
    for position in range(len(later)):
        largest = max(largest, later[position])
        descents += later[position] <= columns[position]
    return largest, descents


@bare_formula
def _all_ones(values: Array) -> bool:
    others = False
    for position in range(len(values)):
        others |= values[position] != 1.0
    return not others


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
