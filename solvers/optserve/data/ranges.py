"""A stored dataset that is read a range of bytes at a time, so that it is never whole in memory or mapped."""

import io
import math
import mmap
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from optserve.data import layout
from optserve.data.dataset import Matrix

# Takes a file's name, a start and a stop, which is None for the file's end and may lie past it.
Read = Callable[[str, int, int | None], memoryview]
Rows = NDArray[np.intp]

_HEADER_BYTES = 4096


class Ranges:
    """Rows are always asked for in rising order. Stretches that hold none of them are not read."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self._header = cache(partial(_header, read))
        self.description = layout.parse_manifest(bytes(read(layout.MANIFEST, 0, None)))

    @classmethod
    def of_folder(cls, folder: Path) -> Self:
        return cls(partial(_window, folder))

    def slice(self, name: str, start: int, stop: int) -> NDArray[Any]:
        """Part of an array, along its first axis."""
        offset, dtype, shape = self._header(name)
        step = dtype.itemsize * math.prod(shape[1:])
        if start == stop:
            return np.empty((0, *shape[1:]), dtype)
        data = self._read(f"{name}.npy", offset + int(start) * step, offset + int(stop) * step)
        return np.frombuffer(data, dtype).reshape(-1, *shape[1:])

    def take(self, name: str, rows: Rows) -> NDArray[Any]:
        """Some values of a vector."""
        values = np.empty(len(rows), self._header(name)[1])
        for run in _runs(rows, rows + 1, layout.BLOCK_CELLS):
            values[run] = self._take(name, rows[run])
        return values

    def entries(self, rows: Rows) -> int:
        """How many entries these rows of a sparse matrix have."""
        return int((self.take("indptr", rows + 1) - self.take("indptr", rows)).sum())

    def blocks(self, rows: Rows) -> Iterator[Matrix]:
        """These rows of the matrix, a few at a time."""
        columns = self.description.columns
        for part in layout.blocks(len(rows), 8):
            some = rows[part]
            if self.description.storage == "dense":
                for run in _runs(some, some + 1, layout.BLOCK_CELLS // columns):
                    yield self._take("X", some[run])
                continue
            starts, stops = (self.take("indptr", at).astype(np.intp) for at in (some, some + 1))
            for run in _runs(starts, stops, layout.BLOCK_CELLS):
                yield self._sparse(starts[run], stops[run])

    def _take(self, name: str, rows: Rows) -> NDArray[Any]:
        return np.asarray(self.slice(name, rows[0], rows[-1] + 1).take(rows - rows[0], axis=0))

    def _sparse(self, starts: Rows, stops: Rows) -> Matrix:
        indptr = np.append(0, np.cumsum(stops - starts))
        places = np.arange(indptr[-1]) + np.repeat(starts - starts[0] - indptr[:-1], stops - starts)
        data, indices = (self.slice(name, starts[0], stops[-1]).take(places) for name in ("data", "indices"))
        return csr_array((data, indices, indptr.astype(np.int32)), (len(starts), self.description.columns))


def _runs(starts: Rows, stops: Rows, span: int) -> Iterator[slice]:
    """Cut rising intervals into runs that each cover at most `span`, or are one interval."""
    first = 0
    while first < len(starts):
        last = max(first + 1, int(np.searchsorted(stops, starts[first] + span, "right")))
        yield slice(first, last)
        first = last


def _header(read: Read, name: str) -> tuple[int, np.dtype[Any], tuple[int, ...]]:
    return layout.read_header(io.BytesIO(read(f"{name}.npy", 0, _HEADER_BYTES)))


def _window(folder: Path, name: str, start: int, stop: int | None) -> memoryview:
    """A map, so that only the pages that hold the wanted rows are read. It ends with its last view."""
    path, lead = folder / name, start % mmap.ALLOCATIONGRANULARITY
    size = path.stat().st_size
    length = (size if stop is None else min(stop, size)) - start + lead
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=start - lead))[
            lead:
        ]
