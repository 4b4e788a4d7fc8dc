"""What is learnt about a table's columns while its rows go by."""

import math
from typing import Any, NamedTuple

import numpy as np

from optserve.data import cell_kernels
from optserve.data.cell_kernels import (
    EMPTY,
    FALLS,
    GREATEST,
    HALVINGS,
    KINDS,
    LEAST,
    LONG,
    MISSING,
    SAMPLED,
    TOTAL,
    TOTAL_SCALE,
    Values,
)
from optserve.data.cells import Block

# Slots for counting distinct values: for one column at most and at least, and for all of them together.
MOST_SLOTS, LEAST_SLOTS, ALL_SLOTS = 2**14, 2**8, 2**21


class Sighting(NamedTuple):
    """A cell. They sort in the order of the table's rows."""

    row: int
    line: int
    place: str
    text: str


class Tally:
    """How many cells of each kind each column has, and the first of each kind but the plain numbers."""

    def __init__(self, width: int) -> None:
        self.rows = 0
        self.counts = np.zeros((KINDS, width), np.int64)
        self._first: dict[tuple[int, int], Sighting] = {}

    def add(self, block: Block, unit: str) -> None:
        counts = cell_kernels.count_kinds(block.kinds)
        for kind, position in np.argwhere((counts > 0) & (self.counts == 0)).tolist():
            if kind >= LONG:
                row = int((block.kinds[position] == kind).argmax())
                line = int(block.lines[row])
                text = "" if kind in (MISSING, EMPTY) else block.text(position).excerpt(row)
                self._first[kind, position] = Sighting(self.rows + row, line, f"{unit} {line}", text)
        self.counts += counts
        self.rows += len(block.lines)

    def first(self, position: int, *kinds: int) -> Sighting | None:
        return min(filter(None, (self._first.get((kind, position)) for kind in kinds)), default=None)


class Summaries:
    """The range, mean and number of distinct values of the columns at some positions."""

    def __init__(self, positions: list[int]) -> None:
        self._positions = np.array(positions, np.intp)
        self._places = {position: at for at, position in enumerate(positions)}
        self._states = np.zeros((len(positions), cell_kernels.FIELDS))
        self._states[:, LEAST], self._states[:, GREATEST] = np.inf, -np.inf
        self._most_slots = int(np.clip(ALL_SLOTS >> len(positions).bit_length(), LEAST_SLOTS, MOST_SLOTS))
        self._samples, self._rows = np.zeros((len(positions), 0), np.uint64), 0

    def add(self, values: Values) -> None:
        self._rows += values.shape[1]
        # Clearing the full tables would take longer than reading a short file.
        if (held := self._samples.shape[1]) < min(2 * self._rows, self._most_slots):
            slots = min(1 << ((8 if held else 2) * self._rows).bit_length(), self._most_slots)
            old, self._samples = self._samples, np.zeros((len(self._samples), slots), np.uint64)
            self._samples[:, :held] = old
            for sample in self._samples if held else ():
                cell_kernels.thin(sample, ~np.uint64(0))
        cell_kernels.summarize(values, self._positions, self._states, self._samples)

    def is_sum_of_others(self, position: int, value: float) -> bool:
        """Whether one of a column's values is the sum of the rest, as far as their rounding can tell."""
        state = self._states[self._places[position]].tolist()
        if value != state[GREATEST] or state[SAMPLED] < 3:  # Two ones among zeros prove nothing.
            return False
        return math.isclose(state[TOTAL] / TOTAL_SCALE / 2, value, rel_tol=1e-4 if value % 1 else 1e-11)

    def facts(self, position: int, count: int) -> dict[str, Any]:
        """Fields of a `Column` that has `count` values."""
        if count == 0:
            return {"distinct": 0}
        state = self._states[self._places[position]].tolist()
        least, greatest, rising = state[LEAST], state[GREATEST], not state[FALLS]
        distinct = count if rising else min(count, int(state[SAMPLED] * 2 ** state[HALVINGS]))
        mean = min(max(state[TOTAL] / count / TOTAL_SCALE, least), greatest)
        return {"min": least, "max": greatest, "mean": mean, "distinct": distinct, "rising": rising}
