"""Hands out the data a block at a time, so that a pass needs little memory however many rows there are."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from optserve.arrays import Array, Indices
from optserve.problems.mlp.network import Block

_CACHED = 2**15  # A block's hidden signals stay in cache at this many entries.
_MOST_ENTRIES = 2**20


@dataclass(frozen=True)
class Rows:
    """Rows of the user's matrix, with weights that add up to about 1."""

    X: Any
    y: Any  # For every row of X. None makes X its own target.
    chosen: Indices | None  # None for all of them.
    shares: Array

    def __len__(self) -> int:
        return len(self.shares)

    @property
    def in_place(self) -> bool:
        """Whether blocks are views of X, and not copies."""
        return self.chosen is None and isinstance(self.X, np.ndarray) and self.X.dtype == np.float64

    def take(self, rows: Indices, shares: Array) -> "Rows":
        return Rows(self.X, self.y, rows if self.chosen is None else self.chosen.take(rows), shares)

    def blocks(self, start: int, stop: int, length: int) -> Iterator[Block]:
        for first in range(start, stop, length):
            these = slice(first, min(first + length, stop))
            where = these if self.chosen is None else self.chosen[these]
            X = self.X[where].astype(np.float64, copy=False)
            y = self.y[where] if self.y is not None else dense(X)
            yield Block(X, y, self.shares[these, None])


def dense(X: Any) -> Any:
    return X if isinstance(X, np.ndarray) else X.toarray()


def block_length(X: Any, widths: tuple[int, ...]) -> int:
    inner = sum(widths[1:])
    if sparse.issparse(X):
        # Each block makes a whole gradient of the first layer, so it may as well take that much memory.
        return max(max(_MOST_ENTRIES // 4, widths[0] * widths[1]) // inner, 1)
    return max(min(max(_CACHED // inner, 256), _MOST_ENTRIES // sum(widths)), 1)
