"""Hands out the data a block at a time, so that a pass needs little memory however many rows there are."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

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

    # Threads hand the GIL to and fro, so they pay later than in a compiled kernel.
    thread_share: ClassVar[float] = 1 / 30

    def __len__(self) -> int:
        return len(self.shares)

    @property
    def in_place(self) -> bool:
        """Whether blocks are views of X, and not copies."""
        return self.chosen is None and not is_sparse(self.X) and self.X.dtype == np.float64

    @property
    def room(self) -> int:
        """Hessian products reuse the gradient's pass if its traces have at most so many entries."""
        return 2**23

    def block_length(self, widths: tuple[int, ...]) -> int:
        return block_length(self.X, widths)

    def sent(self, array: Array) -> Array:
        """The array, on the device that has the blocks."""
        return array

    def kept(self, array: Array) -> Array:
        """Like `sent`, for one that never changes, and so is sent once."""
        return array

    def fetched(self, array: Array) -> Array:
        """The reverse of `sent`."""
        return array

    def take(self, rows: Indices, shares: Array) -> Self:
        return replace(self, chosen=rows if self.chosen is None else self.chosen.take(rows), shares=shares)

    def blocks(self, start: int, stop: int, length: int) -> Iterator[Block]:
        for first in range(start, stop, length):
            these = slice(first, min(first + length, stop))
            where = these if self.chosen is None else self.chosen[these]
            X = self.X[where].astype(np.float64, copy=False)
            y = self.kept(self.y)[where] if self.y is not None else dense(X)
            yield Block(X, y, self.kept(self.shares)[these, None])


def is_sparse(X: Any) -> bool:
    return hasattr(X, "toarray")


def dense(X: Any) -> Any:
    return X.toarray() if is_sparse(X) else X


def block_length(X: Any, widths: tuple[int, ...]) -> int:
    inner = sum(widths[1:])
    if is_sparse(X):
        # Each block makes a whole gradient of the first layer, so it may as well take that much memory.
        return max(max(_MOST_ENTRIES // 4, widths[0] * widths[1]) // inner, 1)
    return max(min(max(_CACHED // inner, 256), _MOST_ENTRIES // sum(widths)), 1)
