"""Reads NumPy's .npz: a dense X, or a sparse one as scipy.sparse.save_npz lays it out, and its vectors."""

import sys
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from optserve.data import formats, layout
from optserve.data.description import Description
from optserve.data.npz_archive import Member, checked_shape, finite_numbers, open_archive
from optserve.data.npz_sparse import write_sparse
from optserve.data.options import Limits
from optserve.data.parts import Parts
from optserve.errors import InputError
from optserve.features import listing

VECTORS = ("y", "weights", "offset")


def read(parts: Parts, folder: Path) -> Description:
    with open_archive(parts.only().seekable()) as archive:
        return _read_archive(archive, folder, parts.limits)


def _read_archive(archive: zipfile.ZipFile, folder: Path, limits: Limits) -> Description:
    names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if not names:
        raise formats.unsupported("a zip archive", "xlsx, or one file compressed with gzip, bz2, xz or zstd")
    unread = dict.fromkeys(names)

    def member(name: str) -> Member:
        if name not in names:
            raise InputError(
                f"the npz file has no array {name}, only {listing(names)}; "
                "save it with numpy.savez(path, X=X, y=y)"
            )
        unread.pop(name, None)
        return Member.of(archive, name, limits)

    is_sparse = "X" not in names and "format" in names
    matrix = write_sparse(member, folder, limits) if is_sparse else write_dense(member("X"), folder, limits)
    vectors = tuple(name for name in VECTORS if name in names)
    for name in vectors:
        _write_vector(member(name), matrix.rows, folder)
    unread.pop("_is_array", None)
    warnings = (f"arrays not used: {listing(list(unread))}; beside X, only y, weights and offset are read",)
    return replace(matrix, vectors=vectors, warnings=warnings if unread else ())


def _number_blocks(array: Member) -> Iterator[NDArray[np.float64]]:
    array.require("biuf", "real numbers")
    done = 0

    def place(position: int) -> str:
        index = np.unravel_index(done + position, array.shape or (1,), "F" if array.fortran_order else "C")
        return f"{array.name}[{', '.join(map(str, index))}]"

    for block in layout.blocks(array.size):
        done = block.start
        yield finite_numbers(array.take(block.stop - block.start), place)


def _write_numbers(array: Member, folder: Path, name: str) -> None:
    with layout.ArrayWriter(folder, name, np.float64) as stored:
        for block in _number_blocks(array):
            stored.append(block)


def write_dense(X: Member, folder: Path, limits: Limits) -> Description:
    rows, columns = checked_shape(X.shape, limits)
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
    if vector.name == "y" and vector.dtype.kind in "SU":
        _write_labels(vector, folder)
    else:
        _write_numbers(vector, folder, vector.name)


def _write_labels(y: Member, folder: Path) -> None:
    y.require("SU", "numbers or strings")
    characters = y.dtype.itemsize // (4 if y.dtype.kind == "U" else 1)
    with layout.ArrayWriter(folder, "y", f"U{characters}") as stored:
        for block in layout.blocks(y.size, characters):
            labels = y.take(block.stop - block.start)
            if labels.dtype.kind == "S":
                labels = np.strings.decode(labels, "utf-8", "replace")
            elif not _is_unicode(labels.view(f"{labels.dtype.byteorder}u4")):
                raise InputError("the array y is damaged: its strings are not Unicode")
            stored.append(labels)


def _is_unicode(codes: NDArray[np.uint32]) -> bool:
    """Half of a surrogate pair is not, and could be written neither as UTF-8 nor in a reply."""
    return not ((codes > sys.maxunicode) | (codes >> 11 == 0xD800 >> 11)).any()
