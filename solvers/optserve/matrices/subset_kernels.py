"""A kernel that copies columns out of compressed rows. Column j goes to `places[j]`, unless that is -1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.jit import kernel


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
