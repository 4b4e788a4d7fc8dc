"""Gives each distinct value of a text column a code, counting from 0 in order of first appearance."""

from collections import defaultdict
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
from numpy.typing import NDArray

from optserve.data import layout
from optserve.data.csv_cells import trimmed
from optserve.data.csv_notation import is_number
from optserve.data.options import Limits


class Levels:
    """The levels of all a table's text columns, by position."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._codes: dict[int, dict[str, int]] = defaultdict(dict)
        self._total = 0

    def encode(self, position: int, name: str, cells: pa.Array) -> NDArray[np.float64]:
        known, batch = self._codes[position], cells.dictionary_encode()
        before = len(known)
        codes = [known.setdefault(trimmed(cell), len(known)) for cell in batch.dictionary.to_pylist()]
        self._total += len(known) - before
        self._limits.check("levels", self._total, f"the table, with the text column {name!r},")
        coded: NDArray[np.float64] = np.array(codes, np.float64)[batch.indices.to_numpy()]
        return coded

    def count(self, position: int) -> int:
        return len(self._codes[position])

    def example(self, position: int) -> str:
        """A level that shows why the column is text: the least like a plain number, among the first."""
        levels = islice(self._codes[position], 100_000)
        return max(levels, key=lambda level: (not is_number(level), "," in level), default="")[:60]

    def write(self, folder: Path) -> None:
        with (
            layout.ArrayWriter(folder, "level_text", np.uint8) as text,
            layout.ArrayWriter(folder, "level_starts", np.int64) as starts,
        ):
            starts.append(np.zeros(1))
            for position in sorted(self._codes):
                levels = list(self._codes[position])
                for block in layout.blocks(len(levels), 16):
                    encoded = [level.encode() for level in levels[block]]
                    starts.append(text.rows + np.cumsum([len(level) for level in encoded]))
                    text.append(np.frombuffer(b"".join(encoded), np.uint8))
