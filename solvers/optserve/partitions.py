"""Which rows each rank holds. Every rank works out its own, and sizes differ by at most one row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve import spec
from optserve.errors import InputError

NAMES = ("random", "file", "label")

_STRETCH = 2**20


def rows(
    partition: str, count: int, rank: int, size: int, seed: int = 0, labels: Any = None
) -> NDArray[np.intp]:
    """The rank's row numbers, rising. Only "label" needs the `labels`, or memory for all the rows."""
    if spec.choice("partition", partition, NAMES) == "random":
        starts = range(0, count, _STRETCH)
        return np.concatenate([_dealt(start, count, rank, size, seed) for start in starts])
    start, stop = count * rank // size, count * (rank + 1) // size
    if partition == "file":
        return np.arange(start, stop)
    if labels is None:
        raise InputError("the partition by label needs a target", field="partition")
    return np.sort(np.argsort(labels, kind="stable")[start:stop])


def _dealt(start: int, count: int, rank: int, size: int, seed: int) -> NDArray[np.intp]:
    """One stretch of rows is shuffled, and dealt out like cards."""
    order = np.random.default_rng([seed, start]).permutation(min(_STRETCH, count - start))
    return start + np.sort(order[(rank - start) % size :: size])
