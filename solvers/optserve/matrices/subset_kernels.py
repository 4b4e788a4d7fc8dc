"""Kernels that copy columns out of compressed rows. Column j goes to `places[j]`, unless that is -1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.jit import kernel

ONE = np.uint64(1)


@kernel
def keep_columns(
    storage: Any, start: int, stop: int, places: NDArray[np.int32]
) -> tuple[Indices, Indices, Array]:
    """The new lengths of these rows, and their columns and values."""
    starts, columns, values = storage
    most = np.int64(starts[stop] - starts[start]) + 1  # Pages that are never written take no memory.
    lengths, kept = np.empty(stop - start, np.uint32), np.empty(most, np.uint32)
    entries, count = np.empty(most if len(values) else 1), np.uint64(0)
    for i in range(start, stop):
        before = count
        # Writing every entry and keeping some takes no branch, which would be hard to predict.
        for position in range(starts[i], starts[i + 1]):
            place = places[columns[position]]
            kept[count] = place
            if len(values):
                entries[count] = values[position]
            count += np.uint64(place >= 0)
        lengths[i - start] = count - before
    return lengths, kept[: np.int64(count)], entries[: np.int64(count) if len(values) else 0]


@kernel
def transpose(
    storage: Any, rows: Indices, roots: Array, places: NDArray[np.int32], size: int
) -> tuple[NDArray[np.uint64], Indices, Array]:
    """Compressed columns of these rows, each times its root. Rows whose root is 0 are left out."""
    starts, columns, values = storage
    counts = np.zeros(len(places), np.uint32)
    for k in range(len(rows)):
        if roots[k]:
            for position in range(starts[rows[k]], starts[rows[k] + ONE]):
                counts[columns[position]] += 1
    firsts = np.zeros(size + 1, np.uint64)
    for j in range(len(places)):
        if places[j] >= 0:
            firsts[places[j] + 1] = firsts[places[j]] + counts[j]
    # Unwanted entries all land on one spare position at the end.
    total, ends = np.int64(firsts[size]), np.empty(len(places), np.uint64)
    for j in range(len(places)):
        ends[j] = firsts[places[j] if places[j] >= 0 else size]
    owners, entries = np.empty(total + 1, np.uint32), np.empty(total + 1)
    for k in range(len(rows)):
        if roots[k]:
            for position in range(starts[rows[k]], starts[rows[k] + ONE]):
                j = columns[position]
                end = ends[j]
                owners[end], entries[end] = k, roots[k] * (values[position] if len(values) else 1.0)
                ends[j] = end + np.uint64(places[j] >= 0)
    return firsts, owners[:total], entries[:total]
