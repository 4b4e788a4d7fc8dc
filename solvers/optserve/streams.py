"""Rows that arrive a block at a time, and are never all in memory."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, cast

from scipy import sparse

from optserve.errors import InputError
from optserve.matrices import Matrix, as_matrix, numbers

_BLOCK_ENTRIES = 2**17


class Stream:
    """Data for `solve` that is read in order, once for each pass.

    `blocks` is a function that starts a pass, such as a generator function. It must give the same rows
    each time, as dense or sparse matrices, or as pairs (X, y).
    """

    def __init__(self, blocks: Callable[[], Iterable[Any]]) -> None:
        if not callable(blocks):
            raise InputError(
                "a Stream is read many times, so give it a function that returns the blocks", field="X"
            )
        self._blocks = blocks

    @classmethod
    def of(cls, X: Any) -> "Stream":
        """The rows of a matrix, which may be memory-mapped."""
        X = cast(Any, X).tocsr() if sparse.issparse(X) else numbers(X, "X")
        if X.ndim != 2:
            return cls(lambda: [X])  # To be refused in the usual words.
        step = max(1, _BLOCK_ENTRIES * X.shape[0] // max(X.size, X.shape[0], 1))
        return cls(lambda: (X[first : first + step] for first in range(0, X.shape[0], step)))

    def __iter__(self) -> Iterator[tuple[Matrix, Any]]:
        """One pass: each block, with its y or None."""
        rows, width, _ = self._size
        for matrix, y in self._read():
            if (rows := rows - len(matrix)) < 0 or matrix.width != width:
                break
            yield matrix, y
        if rows:
            raise InputError("the stream must give the same rows in every pass", field="X")

    def __len__(self) -> int:
        return self._size[0]

    @property
    def width(self) -> int:
        return self._size[1]

    @property
    def row_length(self) -> float:
        return self._size[2] / len(self)

    def _read(self) -> Iterator[tuple[Matrix, Any]]:
        for block in self._blocks():
            X, y = block if isinstance(block, tuple) and len(block) == 2 else (block, None)
            if getattr(X, "shape", ())[:1] != (0,):
                yield as_matrix(X), y

    @cached_property
    def _size(self) -> tuple[int, int, float]:
        rows, widths, entries = 0, set(), 0.0
        for matrix, _ in self._read():
            rows, entries = rows + len(matrix), entries + len(matrix) * matrix.row_length
            widths.add(matrix.width)
        if not rows:
            raise InputError("X has no rows", field="X")
        if len(widths) > 1:
            raise InputError(f"X has blocks of {min(widths)} and of {max(widths)} columns", field="X")
        return rows, widths.pop(), entries


def requested(X: Any, fields: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The data and the problem's fields, each made to say so if the other asks for a stream."""
    if isinstance(X, Stream):
        return X, fields | {"stream": True}
    return Stream.of(X) if fields.get("stream") else X, fields


def as_rows(X: Any) -> Matrix:
    """A stream has a matrix's sizes, and goes only to the kinds that have the field `stream`."""
    return cast(Matrix, X) if isinstance(X, Stream) else as_matrix(X)
