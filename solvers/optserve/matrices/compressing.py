"""Turns an array that is mostly zeros, such as a table's dummy columns, into compressed rows."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from optserve import threads
from optserve.arrays import Array, frozen
from optserve.jit import kernel

LEAST_CELLS = 1_000_000  # A smaller array would not repay compiling the sparse kernels.
# The density up to which a solve repays the copy. A value other than 1 counts as one and a half entries.
_SPARSE_BELOW = 1 / 8
_ENTRY_BYTES = 24  # While the threads' parts are joined. The copy should be no larger than the array.
_MOST = 1 / 5  # The density at which the copy is given up, since the entries looked at were misleading.


def compressed_if_sparse(X: Any) -> Any:
    """A CSR copy of a large array of few entries. Anything else, a mapped file too, is returned as it is."""
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype.char in "?bBhHiIlLqQfd"
    if not (is_plain and LEAST_CELLS <= X.size < 2**31 / _MOST and X.dtype.isnative and X.flags.aligned):
        return X
    some = X[:: len(X) // 32 + 1, :: X.shape[1] // 128 | 1]
    entries, ones = np.count_nonzero(some), np.count_nonzero(some == 1)
    if 1.5 * entries - ones / 2 >= _SPARSE_BELOW * some.size or _ENTRY_BYTES * entries > some.nbytes:
        return X
    parts = threads.split(partial(_compress, frozen(X)), len(X), X.size)
    if any(lengths[-1] < 0 for lengths, _, _ in parts):
        return X
    lengths, columns, values = map(np.concatenate, zip(*parts, strict=True))
    starts = np.zeros(len(X) + 1, np.int32)
    np.cumsum(lengths, out=starts[1:])
    return sparse.csr_array((values, columns, starts), shape=X.shape)


@kernel
def _compress(X: NDArray[Any], start: int, stop: int) -> tuple[NDArray[np.int32], NDArray[np.int32], Array]:
    """The lengths, columns and values of these rows. The last length is -1 if there are too many."""
    width, count = np.uint64(X.shape[1]), np.uint64(0)
    most = int(_MOST * (stop - start) * X.shape[1])
    # Pages that are never written take no memory.
    columns, values = np.empty(most + X.shape[1], np.int32), np.empty(most + X.shape[1])
    lengths = np.empty(stop - start, np.int32)
    for k in range(stop - start):
        row, first = X[start + k], count
        # Writing every column and keeping some takes no branch.
        for j in range(width):
            columns[count] = j
            count += np.uint64(row[j] != 0)
        for position in range(first, count):
            values[position] = row[np.uint32(columns[position])]
        lengths[k] = count - first
        if count > most:
            lengths[-1] = -1
            break
    return lengths, columns[: np.int64(count)], values[: np.int64(count)]
