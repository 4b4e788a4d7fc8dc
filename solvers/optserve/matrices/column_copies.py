"""A growing copy of some of a matrix's columns, for methods that go a column at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve import threads
from optserve.arrays import Array, Indices
from optserve.jit import kernel
from optserve.matrices.base import Matrix
from optserve.matrices.passes import Kernel
from optserve.matrices.prefetch import prefetch

Starts = NDArray[np.uint64]
# (starts, rows, values). Column j is values[starts[j]:starts[j + 1]]. With no `rows`, each column is full.
Store = tuple[Starts, Indices, Array]

_LINE = 8  # Rows that fill a cache line of a column.
_ONE = np.uint64(1)


class ColumnCopy:
    """With room for `most` columns, one of which may be of ones. Room that is never used takes no memory."""

    def __init__(self, matrix: Matrix, most: int) -> None:
        self.matrix, self.count, height = matrix, 0, len(matrix)
        self._room = height * most
        if matrix.is_sparse:
            self._room = min(self._room, int(matrix.compiled(_count)()) + height)
        self.starts, self.values = np.zeros(most + 1, np.uint64), np.empty(self._room)
        self.rows = np.empty(self._room * matrix.is_sparse, np.uint32)

    @property
    def store(self) -> Store:
        return self.starts, self.rows, self.values

    def add_ones(self) -> None:
        first, height = int(self.starts[self.count]), len(self.matrix)
        self.count += 1
        self.starts[self.count], self.values[first : first + height] = first + height, 1.0
        self.rows[first : first + height] = np.arange(height * self.matrix.is_sparse)

    def extend(self, columns: Indices) -> None:
        """Append these, which are read quickest if they rise."""
        starts = self.starts[self.count : self.count + len(columns) + 1]
        (self._from_sparse if self.matrix.is_sparse else self._from_dense)(columns, starts)
        self.count += len(columns)

    def peaks(self, first: int) -> Array:
        """The largest size of an entry, in each column from this one on."""
        return _peaks(self.starts[first : self.count + 1], self.values)

    def _from_dense(self, columns: Indices, starts: Starts) -> None:
        height, copy = len(self.matrix), self.matrix.compiled(_copy_dense)
        first = int(starts[0])
        starts[:] = np.arange(first, first + height * len(starts), height)
        table = self.values[first : int(starts[-1])].reshape(len(columns), height)
        if height > len(columns):
            threads.split(lambda start, stop: copy(start, stop, columns, table), height, 6 * table.size)
        else:
            threads.split(lambda a, b: copy(0, height, columns[a:b], table[a:b]), len(table), 6 * table.size)

    def _from_sparse(self, columns: Indices, starts: Starts) -> None:
        """Each thread picks the entries out of its rows, and then moves them to their columns."""
        matrix, places = self.matrix, np.zeros(self.matrix.width, np.uint32)
        places[columns] = np.arange(1, len(columns) + 1, dtype=np.uint32)
        pick, place, wanted = matrix.compiled(_pick), matrix.compiled(_place), places.astype(np.bool_)

        def picked(start: int, stop: int) -> tuple[int, Indices, Indices, Starts]:
            lengths, offsets = np.empty(stop - start, np.uint32), np.empty(self._room + 1, np.uint32)
            counts = np.zeros(len(starts), np.uint64)
            pick(start, wanted, places, lengths, offsets, counts)
            return start, lengths, offsets, counts

        parts = threads.split(picked, len(matrix), 2 * len(matrix) * matrix.row_length)
        _cursors(cursors := np.array([part[3] for part in parts]), starts)

        def placed(first: int, last: int) -> None:
            for k in range(first, last):
                place(*parts[k][:3], places, cursors[k], self.rows, self.values)

        threads.split(placed, len(parts), 12 * float(starts[-1] - starts[0]))


@kernel
def _peaks(starts: Starts, values: Array) -> Array:
    peaks = np.zeros(len(starts) - 1)
    for j in range(len(peaks)):
        peak = 0.0
        for position in range(starts[j], starts[j + 1]):
            peak = max(peak, abs(values[position]))
        peaks[j] = peak
    return peaks


def _copy_dense(span: Kernel, entry: Kernel) -> Kernel:
    def copy(storage: Any, rows: Indices, start: int, stop: int, columns: Indices, table: Array) -> None:
        whole = stop - (stop - start) % _LINE
        for top in range(start, whole, _LINE):
            for a in range(len(columns)):
                prefetch(table, table.strides[0] * (a + _LINE) + 8 * top + 56)
                for k in range(_LINE):
                    table[a, np.uint64(top + k)] = entry(storage, rows[np.uint64(top + k)], columns[a])[1]
        for k in range(whole, stop):
            for a in range(len(columns)):
                table[a, k] = entry(storage, rows[k], columns[a])[1]

    return copy


def _count(span: Kernel, entry: Kernel) -> Kernel:
    def count(storage: Any, rows: Indices) -> Any:
        total = np.int64(0)
        for i in rows:
            first, last = span(storage, i)
            total += np.int64(last - first)
        return total

    return count


def _pick(span: Kernel, entry: Kernel) -> Kernel:
    # fmt: off
    def pick(
        storage: Any, rows: Indices, start: int, wanted: NDArray[np.bool_], places: Indices,
        lengths: Indices, offsets: Indices, counts: Starts,
    ) -> None:
        # fmt: on
        """Note how many wanted entries each row has, where in it they are, and how many each place gets."""
        count = np.uint64(0)
        for k in range(len(lengths)):
            i, before = rows[start + k], count
            first, last = span(storage, i)
            # Writing every entry and keeping some takes no branch, which would be hard to predict.
            for position in range(first, last):
                offsets[count] = position - first
                count += np.uint64(wanted[entry(storage, i, position)[0]])
            for kept in range(before, count):
                counts[places[entry(storage, i, first + offsets[kept])[0]]] += _ONE
            lengths[k] = count - before

    return pick


@kernel
def _cursors(counts: Starts, starts: Starts) -> None:
    """Fill in the starts after the first, and turn each thread's counts into where it begins to write."""
    for place in range(1, len(starts)):
        end = starts[place - 1]
        for part in range(len(counts)):
            counts[part, place], end = end, end + counts[part, place]
        starts[place] = end


def _place(span: Kernel, entry: Kernel) -> Kernel:
    # fmt: off
    def place(
        storage: Any, rows: Indices, start: int, lengths: Indices, offsets: Indices, places: Indices,
        cursors: Starts, owners: Indices, values: Array,
    ) -> None:
        # fmt: on
        count = np.uint64(0)
        for k in range(len(lengths)):
            i = rows[start + k]
            first = span(storage, i)[0]
            for kept in range(count, count + lengths[k]):
                j, value = entry(storage, i, first + offsets[kept])
                end = cursors[places[j]]
                # The processor cannot follow so many columns, and a store that misses holds up the rest.
                prefetch(values, 8 * np.int64(end) + 64)
                prefetch(owners, 4 * np.int64(end) + 64)
                owners[end], values[end], cursors[places[j]] = start + k, value, end + _ONE
            count += lengths[k]

    return place
