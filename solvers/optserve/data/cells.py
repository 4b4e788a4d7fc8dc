"""Some rows of a table, in the one form to which every table format is brought."""

import ctypes
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from optserve.data import cell_kernels
from optserve.data.cell_kernels import CELL_END, INFINITE, MISSING, TRUTH, Addresses, Kinds, Values
from optserve.data.words import INFINITE_WORDS, MISSING_WORDS, PADDING, TRUTH_WORDS


class Spans(NamedTuple):
    """The addresses between which some cells' text lies, in memory that `owner` keeps alive."""

    starts: Addresses
    stops: Addresses
    owner: object

    @classmethod
    def of(cls, cells: Sequence[str]) -> Self:
        encoded = [(cell + CELL_END).encode(errors="replace") for cell in cells]
        text = np.frombuffer(b"".join(encoded), np.uint8)
        sizes = np.array([len(cell) for cell in encoded], np.int64)
        ends = text.ctypes.data + sizes.cumsum()
        return cls(ends - sizes, ends - len(CELL_END), text)

    def take(self, index: Any) -> "Spans":
        return Spans(self.starts[index], self.stops[index], self.owner)

    def excerpt(self, cell: int) -> str:
        start, stop = int(self.starts[cell]), int(self.stops[cell])
        return ctypes.string_at(start, min(stop - start, 240)).decode(errors="ignore")[:60]


class Notation:
    """How text stands for numbers and gaps."""

    def __init__(self, decimal: str, thousands: str | None, missing: Sequence[str] | None) -> None:
        self._marks = ord(decimal), ord(thousands) if thousands else -1
        gaps = MISSING_WORDS if missing is None else [word.strip(PADDING) for word in missing]
        known = [(word, MISSING, np.nan) for word in gaps if word]
        known += [(word, INFINITE, np.inf) for word in INFINITE_WORDS]
        known += [(word, TRUTH, value) for word, value in TRUTH_WORDS.items()]
        words, kinds, values = zip(*known, strict=True)
        spans, keys, longest = Spans.of(words), np.empty(len(words), np.uint64), np.zeros(256, np.int64)
        cell_kernels.word_keys(spans.starts, spans.stops, keys)
        for word in (word.encode(errors="replace") for word in words):
            for first in word.lower()[0], word.upper()[0]:
                longest[first] = max(longest[first], len(word))
        self._words = keys, np.array(kinds, np.uint8), np.array(values), longest
        self._gap_numbers = np.empty(0)
        numbers = self.classify(Spans.of(gaps))[0]
        self._gap_numbers = numbers[np.isfinite(numbers)]

    def classify(self, spans: Spans) -> tuple[Values, Kinds]:
        """The value (NaN for a word or a gap) and the kind of each cell. The spans lose their padding."""
        values, kinds = np.empty(spans.starts.shape), np.empty(spans.starts.shape, np.uint8)
        bounds = spans.starts.ravel(), spans.stops.ravel()
        cell_kernels.classify(*bounds, self._marks, self._words, values.ravel(), kinds.ravel())
        self.mark_gaps(values, kinds)
        return values, kinds

    def mark_gaps(self, values: Values, kinds: Kinds) -> None:
        """Empty the cells that hold a number, such as -999, which stands for a gap."""
        if self._gap_numbers.size:
            gaps = np.isin(values, self._gap_numbers)
            values[gaps], kinds[gaps] = np.nan, MISSING


@dataclass(frozen=True)
class Block:
    """`values` and `kinds` are columns by rows. `text` spells a column, and `lines` places each row."""

    values: Values
    kinds: Kinds
    text: Callable[[int], Spans]
    lines: NDArray[np.int64]

    def take(self, columns: list[int]) -> "Block":
        return Block(self.values[columns], self.kinds[columns], lambda at: self.text(columns[at]), self.lines)

    def rows(self, rows: NDArray[np.intp]) -> "Block":
        values, kinds = self.values.take(rows, axis=1), self.kinds.take(rows, axis=1)
        return Block(values, kinds, lambda at: self.text(at).take(rows), self.lines[rows])

    def with_constants(self, cells: list[str]) -> "Block":
        """With further columns, each of which has one value throughout."""
        spans, (width, rows) = Spans.of(cells), self.values.shape
        values, kinds = (each[:, None].repeat(rows, 1) for each in Notation(".", None, None).classify(spans))

        def text(at: int) -> Spans:
            return self.text(at) if at < width else spans.take(np.full(rows, at - width))

        return Block(np.vstack([self.values, values]), np.vstack([self.kinds, kinds]), text, self.lines)


@dataclass(frozen=True)
class Part:
    """The table in one file. In `names`, a column with none is "" under a header, and otherwise None.

    `declared` has the positions of the columns that the file itself says are strings or categories.
    """

    names: Sequence[str | None]
    blocks: Generator[Block, None, None]
    unit: Literal["line", "row"] = "line"
    reading: dict[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    declared: dict[int, Literal["string", "category"]] = field(default_factory=dict)
