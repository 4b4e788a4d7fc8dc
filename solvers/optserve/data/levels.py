"""Gives each distinct value of a text column a code, counting from 0 in order of first appearance.

Memory holds only the values' hashes. Their text goes to a spool file as it turns up.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from optserve.data import cell_kernels, layout
from optserve.data.cell_kernels import WORD, Kinds, Values
from optserve.data.cells import Spans

COMMONEST = 5

# A column with more levels than this, most of them seen once, holds ids. Remembering them would take
# memory in step with the rows, so from then on each cell gets a code of its own.
MOST_IDS = 2_000_000


class Levels:
    """The levels of one column."""

    def __init__(self, spool: IO[bytes]) -> None:
        self.count, self.coded = 0, True
        self._spool = spool
        self._pieces: list[tuple[int, int]] = []  # Where each is in the spool, and its number of levels.
        self._forget()

    def _forget(self) -> None:
        self._keys, self._codes = np.zeros(0, np.uint64), np.zeros(0, np.int32)
        self._counts = np.zeros(0, np.int64)

    def encode(self, spans: Spans, kinds: Kinds, values: Values) -> None:
        """Replace these cells' values by their codes."""
        if self.coded:
            self._make_room(self.count + len(values))
            known = self._keys, self._codes, self._counts
            fresh = cell_kernels.encode(spans.starts, spans.stops, kinds, known, self.count, values)
        else:
            fresh = np.flatnonzero(kinds <= WORD)
            values[:] = np.nan
            values[fresh] = self.count + np.arange(len(fresh))
        if len(fresh):
            self._keep(spans.take(fresh))
        if self.coded and self.count > MOST_IDS and 2 * self.count > self._counts.sum():
            self.coded = False
            self._forget()

    def _make_room(self, levels: int) -> None:
        if levels > len(self._counts):
            size = 1 << (levels * 4 // 3).bit_length()
            keys, codes = np.zeros(size, np.uint64), np.zeros(size, np.int32)
            cell_kernels.rehash(self._keys, self._codes, keys, codes)
            self._keys, self._codes = keys, codes
            counts, self._counts = self._counts, np.zeros(size * 3 // 4, np.int64)
            self._counts[: self.count] = counts[: self.count]

    def _keep(self, spans: Spans) -> None:
        ends = np.cumsum(spans.stops - spans.starts)
        text = np.empty(ends[-1], np.uint8)
        cell_kernels.gather(spans.starts, spans.stops, text)
        self._pieces.append((self._spool.tell(), len(ends)))
        self._spool.writelines([ends.data, text.data])
        self.count += len(ends)

    def pieces(self) -> Iterator[tuple[NDArray[np.int64], bytes]]:
        """The levels, some at a time, as where each ends and their text. For when all cells are encoded."""
        for offset, count in self._pieces:
            self._spool.seek(offset)
            ends = np.frombuffer(self._spool.read(8 * count), np.int64)
            yield ends, self._spool.read(ends[-1])

    def commonest(self) -> dict[str, int]:
        counts = self._counts[: self.count]
        codes = np.argsort(-counts, kind="stable")[:COMMONEST].tolist()
        found: dict[int, str] = {}
        first = 0
        for ends, text in self.pieces():
            if len(found) == len(codes):
                break
            for code in codes:
                if 0 <= (at := code - first) < len(ends):
                    found[code] = text[ends[at - 1] if at else 0 : ends[at]].decode()[:100]
            first += len(ends)
        return {found[code]: int(counts[code]) for code in codes}


def write(columns: Iterable[Levels], folder: Path) -> None:
    with (
        layout.ArrayWriter(folder, "level_text", np.uint8) as stored,
        layout.ArrayWriter(folder, "level_starts", np.int64) as starts,
    ):
        starts.append(np.zeros(1))
        for levels in columns:
            for ends, text in levels.pieces():
                starts.append(stored.rows + ends)
                stored.append(np.frombuffer(text, np.uint8))
