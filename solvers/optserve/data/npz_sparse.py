"""Reads a sparse matrix as scipy.sparse.save_npz lays it out.

SciPy's compiled code trusts indices, so each is checked before SciPy sees it.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from optserve.data import layout
from optserve.data.description import Description
from optserve.data.npz_archive import Member, checked_shape, finite_numbers
from optserve.data.options import Limits
from optserve.data.sparse import SparseWriter
from optserve.errors import InputError

Rows: TypeAlias = "csr_array[np.float64, tuple[int, int]]"


def write_sparse(member: Callable[[str], Member], folder: Path, limits: Limits) -> Description:
    arrays = _Arrays(member, limits)
    readers = {"csr": arrays.from_csr, "csc": arrays.from_csc, "coo": arrays.from_coo}
    kind = _format(member("format"))
    if kind not in readers:
        raise InputError(f"the sparse format {kind[:20]!r} is not supported; save X.tocsr()")
    return write_rows(readers[kind](), arrays.shape[1], folder, limits)


def write_rows(blocks: Iterable[Rows], columns: int, folder: Path, limits: Limits) -> Description:
    with SparseWriter(folder, limits) as matrix:
        for block in blocks:
            block.sum_duplicates()
            block.eliminate_zeros()
            _check_entries(block, matrix.rows)
            matrix.append(block.indptr[1:], block.indices, block.data)
    return matrix.finish(columns)


def _format(array: Member) -> str:
    array.require("SU", "the name of a sparse format")
    return array.take(min(array.size, 1)).tobytes().replace(b"\0", b"").decode(errors="replace")


class _Arrays:
    """Turns the archive's arrays into blocks of rows. Only CSR can be read a part at a time."""

    def __init__(self, member: Callable[[str], Member], limits: Limits) -> None:
        self._member, self._limits = member, limits
        shape, self._data = member("shape"), member("data")
        shape.require("iu", "whole numbers")
        self.shape = checked_shape(tuple(shape.take(min(shape.size, 3)).tolist()), limits)
        self._data.require("biuf", "real numbers")
        self._entries = self._data.size
        limits.check("entries", self._entries)

    def from_csr(self) -> Iterator[Rows]:
        rows, columns = self.shape
        indices, indptr = self._integers("indices", self._entries), self._integers("indptr", rows + 1)
        starts = _below(1, indptr, 1)
        for block in layout.blocks(rows, self._entries // rows):
            starts = np.append(starts[-1], _below(self._entries + 1, indptr, block.stop - block.start))
            self._check_rising(starts, complete=block.stop == rows)
            count = int(starts[-1] - starts[0])
            self._limits.check("reordered_entries", count)
            parts = self._values(count), _below(columns, indices, count), starts - starts[0]
            yield csr_array(parts, (len(starts) - 1, columns))

    def from_csc(self) -> Iterator[Rows]:
        self._check_memory()
        rows, columns = self.shape
        indptr = self._integers("indptr", columns + 1)
        starts = np.append(_below(1, indptr, 1), _below(self._entries + 1, indptr, columns))
        self._check_rising(starts, complete=True)
        indices = _below(rows, self._integers("indices", self._entries), self._entries)
        yield csc_array((self._values(self._entries), indices, starts), self.shape).tocsr()

    def from_coo(self) -> Iterator[Rows]:
        self._check_memory()
        row, column = (
            _below(bound, self._integers(name, self._entries), self._entries)
            for name, bound in zip(("row", "col"), self.shape, strict=True)
        )
        yield csr_array((self._values(self._entries), (row, column)), self.shape)

    def _check_memory(self) -> None:
        size = max(self._entries, self.shape[0])
        self._limits.check("reordered_entries", size, "a matrix not stored by rows", "save X.tocsr()")

    def _check_rising(self, starts: NDArray[np.int32], complete: bool) -> None:
        if (np.diff(starts) < 0).any() or (complete and starts[-1] != self._entries):
            raise InputError(f"the sparse matrix's indptr must rise from 0 to its {self._entries:,} entries")

    def _integers(self, name: str, size: int) -> Member:
        array = self._member(name)
        array.require("iu", "whole numbers")
        if array.shape != (size,):
            raise InputError(f"the sparse matrix's {name} must have the shape ({size},), not {array.shape}")
        return array

    def _values(self, count: int) -> NDArray[np.float64]:
        with np.errstate(over="ignore", invalid="ignore"):
            return self._data.take(count).astype(np.float64)


def _below(bound: int, array: Member, count: int) -> NDArray[np.int32]:
    """The next `count` indices, which must be less than `bound`."""
    indices = array.take(count)
    bound = min(bound, 2**31)
    if (outside := (indices < 0) | (indices >= bound)).any():
        raise InputError(
            f"the sparse matrix's {array.name} has {indices[outside][0]}, outside 0 to {bound - 1}"
        )
    return indices.astype(np.int32)


def _check_entries(block: Rows, first_row: int) -> None:
    def place(entry: int) -> str:
        return f"X[{first_row + np.searchsorted(block.indptr, entry, 'right') - 1}, {block.indices[entry]}]"

    finite_numbers(block.data, place)
