"""Reads NumPy's .npz: a dense X, or a sparse one as scipy.sparse.save_npz lays it out, and its vectors."""

import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from optserve.data import formats, layout
from optserve.data.description import Description
from optserve.data.npz_archive import Member, open_archive
from optserve.data.options import Limits
from optserve.data.roles import listing
from optserve.data.source import Source
from optserve.data.sparse import SparseWriter
from optserve.errors import InputError

VECTORS = ("y", "weights", "offset")
_SPARSE_PARTS = {"csr": ("indices", "indptr"), "csc": ("indices", "indptr"), "coo": ("row", "col")}

Opener: TypeAlias = Callable[[str], Member]
Rows: TypeAlias = "scipy.sparse.csr_array[np.float64, tuple[int, int]]"


def read(source: Source, folder: Path) -> Description:
    # A zip file is read from its end, so one that is compressed again must be unpacked first.
    unpacked = folder / "unpacked.npz"
    if source.compression:
        with unpacked.open("wb") as file:
            file.writelines(source.blocks())
    with open_archive(unpacked if source.compression else source.path) as archive:
        description = _read_archive(archive, folder, source.limits)
    unpacked.unlink(missing_ok=True)
    return description


def _read_archive(archive: zipfile.ZipFile, folder: Path, limits: Limits) -> Description:
    names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if not names:
        what = "an Excel workbook" if "xl/workbook.xml" in archive.namelist() else "a zip archive"
        raise formats.unsupported(what, "CSV, plain or compressed with gzip, bz2, xz or zstd")
    unread = dict.fromkeys(names)

    def member(name: str) -> Member:
        if name not in names:
            raise InputError(
                f"the npz file has no array {name}, only {listing(names)}; "
                "save it with numpy.savez(path, X=X, y=y)"
            )
        unread.pop(name, None)
        return Member(archive, name, limits)

    is_sparse = "X" not in names and "format" in names
    matrix = _write_sparse(member, folder, limits) if is_sparse else _write_dense(member("X"), folder, limits)
    vectors = tuple(name for name in VECTORS if name in names)
    for name in vectors:
        _write_vector(member(name), matrix.rows, folder)
    unread.pop("_is_array", None)
    warnings = (f"arrays not used: {listing(list(unread))}; beside X, only y, weights and offset are read",)
    return replace(matrix, vectors=vectors, warnings=warnings if unread else ())


def _checked_shape(shape: tuple[int, ...], limits: Limits) -> tuple[int, int]:
    if len(shape) != 2 or min(shape) < 1:
        raise InputError(f"X must have two axes, rows by columns, and not be empty; its shape is {shape}")
    limits.check("columns", shape[1], "X")
    limits.check("decompressed_bytes", 8 * shape[0], "a vector as long as X")
    return shape[0], shape[1]


def _finite(cells: NDArray[Any], place: Callable[[int], str]) -> NDArray[np.float64]:
    """The cells as float64. `place` names a cell, given its position among them."""
    with np.errstate(over="ignore", invalid="ignore"):
        numbers = cells.astype(np.float64, copy=False)
    if not (finite := np.isfinite(numbers)).all():
        bad = int(finite.argmin())
        raise InputError(f"{place(bad)} is {numbers[bad]}; every value must be a finite number")
    return numbers


def _number_blocks(array: Member) -> Iterator[NDArray[np.float64]]:
    array.require("biuf", "real numbers")
    done = 0

    def place(position: int) -> str:
        index = np.unravel_index(done + position, array.shape or (1,), "F" if array.fortran_order else "C")
        return f"{array.name}[{', '.join(map(str, index))}]"

    for block in layout.blocks(array.size):
        done = block.start
        yield _finite(array.take(block.stop - block.start), place)


def _write_numbers(array: Member, folder: Path, name: str) -> None:
    with layout.ArrayWriter(folder, name, np.float64) as stored:
        for block in _number_blocks(array):
            stored.append(block)


def _write_dense(X: Member, folder: Path, limits: Limits) -> Description:
    rows, columns = _checked_shape(X.shape, limits)
    if X.fortran_order:
        _write_numbers(X, folder, "by_columns")
        with layout.ArrayWriter(folder, "X", np.float64, columns) as stored:
            for block in layout.blocks(rows, columns):
                stored.append(layout.load(folder, "by_columns").reshape(columns, rows)[:, block].T)
        layout.array_path(folder, "by_columns").unlink()
    else:
        _write_numbers(X, folder, "X")
        layout.reshape(layout.array_path(folder, "X"), (rows, columns))
    return Description(rows, columns, rows * columns, "dense")


def _write_vector(vector: Member, rows: int, folder: Path) -> None:
    if vector.shape not in ((rows,), (rows, 1), (1, rows)):
        raise InputError(
            f"{vector.name} needs one value for each of X's {rows:,} rows, but has the shape {vector.shape}"
        )
    if vector.name != "y" or vector.dtype.kind not in "SU":
        return _write_numbers(vector, folder, vector.name)
    vector.require("SU", "numbers or strings")
    characters = vector.dtype.itemsize // (4 if vector.dtype.kind == "U" else 1)
    with layout.ArrayWriter(folder, "y", f"U{characters}") as stored:
        for block in layout.blocks(rows, characters):
            labels = vector.take(block.stop - block.start)
            stored.append(
                np.strings.decode(labels, "utf-8", "replace") if labels.dtype.kind == "S" else labels
            )
    return None


def _write_sparse(member: Opener, folder: Path, limits: Limits) -> Description:
    kind, shape, data = _sparse_format(member("format")), member("shape"), member("data")
    shape.require("iu", "whole numbers")
    rows, columns = _checked_shape(tuple(shape.take(min(shape.size, 3)).tolist()), limits)
    data.require("biuf", "real numbers")
    limits.check("entries", data.size)
    indices, other = map(member, _SPARSE_PARTS[kind])
    for part, size in (
        (indices, data.size),
        (other, {"csr": rows + 1, "csc": columns + 1, "coo": data.size}[kind]),
    ):
        part.require("iu", "whole numbers")
        if part.shape != (size,):
            raise InputError(
                f"the sparse matrix's {part.name} must have the shape ({size},), not {part.shape}"
            )
    done = 0
    with SparseWriter(folder, limits) as matrix:
        for block in _sparse_blocks(kind, data, indices, other, rows, columns):
            block.sum_duplicates()
            block.eliminate_zeros()
            _check_entries(block, done)
            matrix.append(block.indptr[1:], block.indices, block.data)
            done += block.shape[0]
    return matrix.finish(columns)


def _sparse_format(array: Member) -> str:
    array.require("SU", "the name of a sparse format")
    stored = array.take(min(array.size, 1)).tolist()
    for kind in _SPARSE_PARTS:
        if stored in ([kind], [kind.encode()]):
            return kind
    raise InputError(f"the sparse format {stored!s:.20} is not supported; save X.tocsr()")


def _sparse_blocks(
    kind: str, data: Member, indices: Member, other: Member, rows: int, columns: int
) -> Iterator[Rows]:
    """SciPy's compiled code trusts indices, so each is checked before SciPy sees it."""

    def entries(count: int, bound: int) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
        with np.errstate(over="ignore", invalid="ignore"):
            return data.take(count).astype(np.float64), _below(bound, indices, count)

    if kind == "coo":
        values, row = entries(data.size, rows)
        yield scipy.sparse.csr_array((values, (row, _below(columns, other, data.size))), (rows, columns))
        return
    indptr = _below(data.size + 1, other, other.size)
    if indptr[0] != 0 or indptr[-1] != data.size or (np.diff(indptr) < 0).any():
        raise InputError(f"the sparse matrix's indptr must rise from 0 to its {data.size:,} entries")
    if kind == "csc":
        yield scipy.sparse.csc_array((*entries(data.size, rows), indptr), (rows, columns)).tocsr()
        return
    for block in layout.blocks(rows, data.size // rows):
        starts = indptr[block.start : block.stop + 1] - indptr[block.start]
        yield scipy.sparse.csr_array((*entries(int(starts[-1]), columns), starts), (len(starts) - 1, columns))


def _below(bound: int, array: Member, count: int) -> NDArray[np.int32]:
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

    _finite(block.data, place)
