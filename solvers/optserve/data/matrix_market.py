"""Reads MatrixMarket, with SciPy: coordinate or array, of any symmetry, real, integer or pattern."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import io

from optserve.data import layout
from optserve.data.description import Description
from optserve.data.npz_archive import checked_shape, finite_numbers
from optserve.data.npz_sparse import write_rows
from optserve.data.parts import Parts
from optserve.data.source import Source, whole_lines
from optserve.errors import InputError

# SciPy reads as much of a value as makes a number, so that 1,5 or 1D3 would pass for 1.
_OWN = b"-+.0123456789eE \t\n"
_FOREIGN = re.compile(b"[^%s]" % _OWN)


def read(parts: Parts, folder: Path) -> Description:
    limits, copy = parts.limits, folder / "matrix.mtx"
    lines, numbers = _copy(parts.only(), copy)
    try:
        rows, columns, entries, form, field, symmetry = io.mminfo(copy)
        if field == "complex":
            raise InputError("the matrix is complex; only real, integer and pattern matrices can be read")
        checked_shape((rows, columns), limits)
        limits.check("reordered_entries", max(rows, entries), "a MatrixMarket file", "save it as npz")
        if symmetry != "general" and rows != columns:
            raise InputError(f"the matrix is said to be {symmetry}, but is {rows:,} by {columns:,}")
        if form == "array" and symmetry != "general":
            entries = rows * (rows + (-1 if symmetry == "skew-symmetric" else 1)) // 2
        if lines != entries:
            raise InputError(
                f"the header promises {entries:,} entries, but the file has {lines:,} lines of them"
            )
        each = 1 if form == "array" else 2 if field == "pattern" else 3
        if numbers != each * entries + (2 if form == "array" else 3):
            raise InputError(f"each line of entries must have {each} numbers, and some has more or fewer")
        matrix = io.mmread(copy, spmatrix=False)
    except InputError:
        raise
    except (ValueError, OverflowError) as error:
        raise InputError(f"the MatrixMarket file is malformed (its indices count from 1): {error}") from error
    copy.unlink()
    if isinstance(matrix, np.ndarray):
        cells = finite_numbers(matrix, lambda at: f"the entry {at // columns + 1}, {at % columns + 1}")
        with layout.ArrayWriter(folder, "X", np.float64, columns) as stored:
            stored.append(cells)
        description = Description(rows, columns, rows * columns, "dense")
    else:
        description = write_rows([matrix.astype(np.float64).tocsr()], columns, folder, limits)
    return replace(description, first_index=1)


def _copy(source: Source, path: Path) -> tuple[int, int]:
    """Copy the file as plain text, and count its lines of entries and all its numbers."""
    number = filled = numbers = 0
    with path.open("wb") as file:
        for view in whole_lines(source.text(), source.limits):
            text = bytes(view)
            file.write(text)
            body = re.sub(rb"(?m)^%.*", b"", text) if b"%" in text else text
            if body.translate(None, _OWN) and (found := _FOREIGN.search(body)):
                line = number + body.count(b"\n", 0, found.start()) + 1
                word = body[found.start() : found.start() + 20].split(b"\n")[0].decode(errors="replace")
                raise InputError(f"line {line}: expected finite numbers, but found {word!r}")
            number += text.count(b"\n")
            filled += _count_words(body.translate(None, b" \t"))
            numbers += _count_words(body)
    return filled - 1, numbers


def _count_words(text: bytes) -> int:
    """The text ends in a line feed."""
    is_blank = np.frombuffer(text, np.uint8) <= ord(" ")
    return int(np.count_nonzero(is_blank[1:] > is_blank[:-1]))
