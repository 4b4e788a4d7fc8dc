"""Sums that many threads add to."""

import cupy as cp
import numpy as np

from optserve.gpu.launching import Grid
from optserve.gpu.transfers import OnDevice

_SPREAD_BYTES = 2**24  # Copies of a sum that threads add to, which together stay in the L2 cache.
_MOST_COPIES = 256


def spread(grid: Grid, *shape: int) -> OnDevice:
    """Zeroed copies of a sum. Threads that add to the same number wait for each other."""
    shape = tuple(max(side, 1) for side in shape)
    copies = min(max(_SPREAD_BYTES // (8 * int(np.prod(shape))), 1), grid.groups, _MOST_COPIES)
    return cp.zeros((copies, *shape))


def added(parts: OnDevice) -> OnDevice:
    """The sum along the first axis. As a product it is several times quicker than CuPy's own."""
    if len(parts) == 1:
        return parts[0]
    size = int(np.prod(parts.shape[1:]))
    return cp.ones(len(parts)).dot(parts.reshape(len(parts), size)).reshape(parts.shape[1:])
