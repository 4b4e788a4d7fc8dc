"""Prefetching for kernels that take rows in a random order, from either storage."""

from typing import Any

import numpy as np
from numba.extending import overload

from optserve.jit import inlined
from optserve.matrices.prefetch import prefetch


@inlined
def fetch_row(storage: Any, soon: int, later: int) -> None:
    """Inside a kernel, start loading the entries of row `soon`, and the place of row `later`."""
    raise NotImplementedError


def _dense(storage: Any, soon: int, later: int) -> None:
    size, stride = storage[0].strides[1], storage[0].strides[0]
    # The processor follows a long row by itself, and a row that is not contiguous has no lines to spare.
    for byte in range(0, min(storage[0].shape[1] * size + 63, 1024) if size <= 8 else 0, 64):
        prefetch(storage[0], np.int64(soon) * stride + byte)


def _compressed(storage: Any, soon: int, later: int) -> None:
    prefetch(storage[0], 8 * np.int64(later))
    start: Any = np.int64(storage[0][soon])
    count = min(np.int64(storage[0][soon + 1]) - start, 96)
    for position in range(start, start + count + 15, 16):
        prefetch(storage[1], 4 * position)
    for position in range(start, start + count + 7 if len(storage[2]) else 0, 8):
        prefetch(storage[2], 8 * position)


def _choose(storage: Any, soon: int, later: int) -> Any:
    return _dense if len(storage) == 2 else _compressed


overload(fetch_row, jit_options={"forceinline": True})(_choose)
