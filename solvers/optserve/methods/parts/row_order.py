"""The order in which a stochastic method visits the rows."""

from typing import Any

import numpy as np
from numpy.random import Generator

from optserve.arrays import Indices
from optserve.settings import setting


def order_setting() -> Any:
    """The `order` field of a method's settings."""
    return setting(
        "reshuffled",
        "string",
        "How each pass takes the rows: in a new random order, in the same one, or as independent draws.",
        enum=["reshuffled", "shuffled-once", "with-replacement"],
    )


def order_key(rng: Generator) -> int:
    """Drawn in `init` and kept in the state, where it stands for the order that is shuffled once."""
    return int(rng.integers(2**53))


def visits(order: str, rows: int, key: int, rng: Generator) -> Indices:
    """The rows of one pass."""
    if order == "with-replacement":
        return rng.integers(rows, size=rows, dtype=np.uint32)
    source = np.random.default_rng(key) if order == "shuffled-once" else rng
    return source.permutation(rows).astype(np.uint32)
