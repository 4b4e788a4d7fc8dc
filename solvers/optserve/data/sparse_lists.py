"""Reads a sparse matrix from a table in which each row has a list of indices and a list of values."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from optserve.data import arrow_cells, layout
from optserve.data.description import Description
from optserve.data.options import LARGEST_INDEX, ReadOptions
from optserve.data.parts import Parts
from optserve.data.sparse import SparseWriter
from optserve.errors import InputError
from optserve.features import listing

Columns = dict[str, pa.Array]

_INDEX_NAME = re.compile(r"(?i)ind|idx|ids?$|key|col")
_TARGET_NAMES = ("y", "label", "target")

# Text beside the matrix is stored at a fixed width, so it must be as short as a label.
LONGEST_LABEL = 64


def find(columns: Columns, options: ReadOptions) -> tuple[str, str] | None:
    """The names of the index and value columns, if the table has such."""
    lists = {
        name: column.type.value_type
        for name, column in columns.items()
        if isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray)
        and name not in (options.skip_columns or ())
    }
    whole = [name for name, kind in lists.items() if pa.types.is_integer(kind)]
    real = [name for name, kind in lists.items() if pa.types.is_floating(kind)] + whole
    for option, able in ("index_column", whole), ("value_column", real):
        if (name := getattr(options, option)) and name not in able:
            raise InputError(
                f"{name!r} is not a column of lists of such numbers; those are {listing(able) or 'none'}",
                field=option,
            )
    whole.sort(key=lambda name: not _INDEX_NAME.search(name.rpartition(".")[2]))
    index = options.index_column or next((name for name in whole if name != options.value_column), None)
    value = options.value_column or next((name for name in real if name != index), None)
    return (index, value) if index and value else None


def write(
    files: Iterable[Iterable[Columns]], lists: tuple[str, str], parts: Parts, folder: Path
) -> Description:
    options, base = parts.options, parts.options.index_base or 0
    # Spark's vectors are structs, whose other fields say how wide they are and not what a row holds.
    struct = lists[0].removesuffix("indices") if lists[0].endswith(".indices") else None
    width, beside = 0, defaultdict(list)
    with SparseWriter(folder, parts.limits) as matrix:
        for batches in files:
            first = 1
            for columns in batches:
                if absent := [name for name in lists if name not in columns]:
                    raise InputError(f"it has no column {absent[0]!r}, as the first part has")
                rows = _rows(columns.pop(lists[0]), columns.pop(lists[1]), first, parts)
                matrix.append(rows.indptr[1:], rows.indices, rows.data)
                width, first = max(width, rows.shape[1]), first + rows.shape[0]
                for name, column in columns.items():
                    if name == f"{struct}size" and pa.types.is_integer(column.type):
                        width = max(width, pc.max(column).as_py() or 0)
                    elif not (struct and name.startswith(struct)) and name not in (
                        options.skip_columns or ()
                    ):
                        beside[name].append(_vector(column))
    parts.limits.check("columns", width := parts.width(width))
    if not (width and matrix.rows):
        raise InputError("no row has an index and a value, so there are no features")
    reading = {"index_column": lists[0], "value_column": lists[1], "index_base": base, "columns": width}
    return _with_vectors(replace(matrix.finish(width), reading=reading, first_index=base), beside, folder)


def _rows(index_lists: pa.Array, value_lists: pa.Array, first: int, parts: Parts) -> Any:
    counts, value_counts = (
        pc.list_value_length(each).fill_null(0).to_numpy() for each in (index_lists, value_lists)
    )
    indices = index_lists.flatten().cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    values = (
        value_lists.flatten().cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)
    )
    if (unequal := (counts != value_counts) & index_lists.is_valid().to_numpy(zero_copy_only=False)).any():
        row = int(unequal.argmax())
        raise InputError(
            f"row {first + row}: {counts[row]} indices but {value_counts[row]} values; if these lists are "
            "not a sparse matrix, set index_column and value_column, or add them to skip_columns"
        )
    indptr = np.append(0, np.cumsum(value_counts))
    base = parts.options.index_base or 0
    if len(indices) < len(values):  # Values with no list of indices are a dense row, as Spark writes one.
        given, indices = (
            indices,
            base + np.arange(len(values), dtype=float) - indptr[:-1].repeat(value_counts),
        )
        indices[(counts > 0).repeat(value_counts)] = given

    def refuse(faulty: NDArray[np.bool_], fault: str) -> None:
        if faulty.any():
            entry = int(faulty.argmax())
            row = first + np.searchsorted(indptr, entry, "right") - 1
            raise InputError(f"row {row}: the index {indices[entry]:.0f} {fault}")

    room = min(parts.options.columns or parts.limits.columns, LARGEST_INDEX)
    refuse(~(indices >= base), f"is not a whole number from index_base, {base}, up")
    refuse(
        indices >= room + base,
        f"is past {'columns=' if parts.options.columns else 'the limit `columns` of '}{room}",
    )
    refuse(~np.isfinite(values), "has a value that is not a finite number")
    shape = len(counts), int(indices.max(initial=base - 1)) + 1 - base
    rows = csr_array((values, (indices - base).astype(np.int32), indptr), shape)
    rows.sort_indices()
    indices = rows.indices + base
    refuse(~np.isin(np.arange(len(values)), indptr) & (np.diff(indices, prepend=-1) == 0), "appears twice")
    rows.eliminate_zeros()
    return rows


def _vector(column: pa.Array) -> NDArray[Any] | None:
    """The column's numbers or labels, if it has one in every row."""
    kind = column.type
    if column.null_count or not arrow_cells.is_cell(kind):
        return None
    if pa.types.is_decimal(kind):
        column = column.cast(pa.string()).cast(pa.float64())
    numbers = arrow_cells.numbers_of(column)
    if numbers is not None:
        return numbers if np.isfinite(numbers).all() else None
    labels = arrow_cells.text_of(column).fill_null("")
    return (
        None if pc.max(pc.utf8_length(labels)).as_py() > LONGEST_LABEL else np.array(labels.to_pylist(), str)
    )


def _with_vectors(matrix: Description, beside: dict[str, list[Any]], folder: Path) -> Description:
    """Store the other columns. The users' names stay out of the files' names."""
    usable = [
        name
        for name, pieces in beside.items()
        if all(piece is not None for piece in pieces) and sum(map(len, pieces)) == matrix.rows
    ]
    named = (name for wanted in _TARGET_NAMES for name in usable if name.lower() == wanted)
    target, names = next(named, None), {}
    for at, name in enumerate(usable):
        names[stored := "y" if name == target else f"column_{at}"] = name
        np.save(layout.array_path(folder, stored), np.concatenate(beside[name]))
    unused = [name for name in beside if name not in usable]
    warnings = (f"left out columns that have gaps, lists or long text: {listing(unused)}",) if unused else ()
    return replace(matrix, vectors=tuple(names), vector_names=names, warnings=warnings)
