"""Gives a matrix the storage that suits its density, whether it arrives as sparse rows or as dense ones."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from optserve.data import layout
from optserve.data.description import Description
from optserve.data.options import LARGEST_INDEX, Limits
from optserve.matrices import DENSE_FROM

_FEWEST_CELLS = 10_000  # A smaller dense matrix has nothing to gain.
_SAMPLE_ROWS = 256


class SparseWriter:
    """Takes rows with sorted indices and no zeros. Call `finish` after the `with` block."""

    def __init__(self, folder: Path, limits: Limits) -> None:
        self._folder, self._limits = folder, limits
        self._files = ExitStack()
        self._data = self._files.enter_context(layout.ArrayWriter(folder, "data", np.float64))
        self._indices = self._files.enter_context(layout.ArrayWriter(folder, "indices", np.int32))
        self._indptr = self._files.enter_context(layout.ArrayWriter(folder, "indptr", np.int32))
        self._indptr.append(np.zeros(1))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    @property
    def rows(self) -> int:
        return self._indptr.rows - 1

    def append(self, ends: NDArray[Any], indices: NDArray[Any], values: NDArray[Any]) -> None:
        """Add rows; `ends` says where each one ends among these entries."""
        rows, entries = self.rows + len(ends), self._data.rows + len(values)
        self._limits.check("entries", entries)
        self._limits.check_arrays(8 * max(entries, rows), "the matrix")  # At least, if it turns out dense.
        self._indptr.append(ends + self._data.rows)
        self._indices.append(indices)
        self._data.append(values)

    def finish(self, columns: int, shift: int = 0) -> Description:
        """Add `shift` to every index, and choose the storage."""
        rows, entries = self.rows, self._data.rows
        # A solver keeps several vectors this wide, so one stray index must not set the width.
        where = f"a matrix with {columns:,} columns and {entries:,} entries"
        self._limits.check("empty_columns", columns - entries, where, "number the features consecutively")
        if entries > DENSE_FROM * rows * columns:
            self._limits.check_arrays(8 * rows * columns, "the matrix")
            self._densify(rows, columns, shift)
            return Description(rows, columns, rows * columns, "dense")
        if shift:
            for block in layout.blocks(entries):
                np.load(layout.array_path(self._folder, "indices"), mmap_mode="r+")[block] += shift
        return Description(rows, columns, entries, "sparse")

    def _densify(self, rows: int, columns: int, shift: int) -> None:
        data, X = layout.array_path(self._folder, "data"), layout.array_path(self._folder, "X")
        if self._data.rows == rows * columns:
            layout.reshape(data.rename(X), (rows, columns))
        else:
            with layout.ArrayWriter(self._folder, "X", np.float64, columns) as dense:
                for block in layout.blocks(rows, columns):
                    dense.append(self._dense_rows(block, columns, shift))
        for name in ("data", "indices", "indptr"):
            layout.array_path(self._folder, name).unlink(missing_ok=True)

    def _dense_rows(self, block: slice, columns: int, shift: int) -> NDArray[np.float64]:
        indptr = layout.load(self._folder, "indptr")[block.start : block.stop + 1]
        data, indices = (
            layout.load(self._folder, name)[indptr[0] : indptr[-1]] for name in ("data", "indices")
        )
        shape = (len(indptr) - 1, columns)
        dense: NDArray[np.float64] = csr_array((data, indices + shift, indptr - indptr[0]), shape).toarray()
        return dense


def thinned(dense: Description, folder: Path, limits: Limits) -> Description:
    """Store a dense matrix or table again as sparse rows, if it is mostly zeros. A gap is an entry."""
    rows, columns = dense.rows, dense.columns

    def cells(which: slice) -> NDArray[np.float64]:
        return layout.load(folder, "X")[which]  # A new map each time, so that pages do not pile up.

    if rows * columns < _FEWEST_CELLS:
        return dense
    sample = cells(slice(None, None, -(-rows // _SAMPLE_ROWS)))
    if np.count_nonzero(sample) > 2 * DENSE_FROM * sample.size:
        return dense
    entries = sum(int(np.count_nonzero(cells(block) != 0)) for block in layout.blocks(rows, columns))
    if entries > min(DENSE_FROM * rows * columns, limits.entries, LARGEST_INDEX):
        return dense
    with SparseWriter(folder, limits) as writer:
        for block in map(cells, layout.blocks(rows, columns)):
            places = np.flatnonzero(block != 0)
            ends = places.searchsorted(columns * np.arange(1, len(block) + 1))
            writer.append(ends, places % columns, block.take(places))
    layout.array_path(folder, "X").unlink()
    return replace(dense, entries=entries, storage="sparse")
