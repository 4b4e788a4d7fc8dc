"""Reads Arrow's own files and streams, and the batches of any format that Arrow can open."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from optserve.data import arrow_cells, arrow_sizes, layout, sparse_lists, table
from optserve.data.cells import Block, Notation, Part
from optserve.data.description import Description
from optserve.data.parts import Parts
from optserve.data.source import Source, ahead
from optserve.data.words import PADDING
from optserve.errors import InputError
from optserve.features import listing

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


@dataclass(frozen=True)
class Batches:
    """An open file. Its batches may hold as dictionaries what its schema calls strings."""

    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]
    source: Source

    def empty_columns(self) -> list[tuple[str, pa.Array]]:
        return self._columns([pa.nulls(0, kind) for kind in self.schema.types])

    def columns(self) -> Iterator[list[tuple[str, pa.Array]]]:
        """The named columns of some rows at a time."""
        for batch in self.batches:
            batch.validate(full=True)  # Kernels trust the offsets of strings.
            step = rows_at_a_time(self.schema)
            for start in range(0, batch.num_rows, step):
                columns = self._columns(batch.slice(start, step).columns)
                _check_held(sum(arrow_sizes.spelt_bytes(column) for _, column in columns), self.source)
                yield columns

    @cached_property
    def _names(self) -> list[str]:
        return [name.strip(PADDING) for name in self.schema.names]

    def _columns(self, columns: list[pa.Array]) -> list[tuple[str, pa.Array]]:
        found = arrow_cells.leaves(self._names, columns)
        # pandas saves under such a name the row numbers of a frame that was filtered or shuffled.
        return [(name, column) for name, column in found if not name.startswith("__index_level_")]


def rows_at_a_time(schema: pa.Schema) -> int:
    """A column of a batch costs as much as a thousand cells, so a wide table has larger batches."""
    rows = layout.BLOCK_CELLS // max(1, len(schema))
    return int(np.clip(max(rows, min(2 * rows, 2048)), 256, 2**16))


def read(parts: Parts, folder: Path) -> Description:
    return read_batches(parts, folder, _open, "Arrow")


def read_batches(parts: Parts, folder: Path, opener: Callable[[Source], Batches], what: str) -> Description:
    with _reporting_damage(what):
        opened = {parts.first: opener(parts.first)}

        def open_part(source: Source) -> Batches:
            return opened.pop(source, None) or opener(source)

        if lists := sparse_lists.find(dict(opened[parts.first].empty_columns()), parts.options):
            batches = (open_part(source).columns() for source in parts)
            return sparse_lists.write((map(dict, each) for each in batches), lists, parts, folder)
        return table.read(parts, folder, lambda source: _part(open_part(source), source))


@contextmanager
def _reporting_damage(what: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise InputError(
            f"the {what} file is damaged, or a part of it unpacks to more than fits in memory; "
            "save it again, in smaller batches"
        ) from error
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if getattr(error, "errno", None):  # The disk's fault, and not the file's.
            raise
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"the {what} file is truncated or damaged ({cause}); save it again") from error


def _open(source: Source) -> Batches:
    file, has_footer, cells = source.seekable(), source.head.startswith(b"ARROW1"), 0
    size = file.seek(0, os.SEEK_END)
    # A stream that was cut between two batches would pass for a shorter one.
    file.seek(max(0, size - len(_END_OF_STREAM)))
    if not has_footer and file.read() != _END_OF_STREAM:
        raise pa.ArrowInvalid("it does not end as a stream does")
    for unpacked in arrow_sizes.unpacked_batches(file, size, has_footer=has_footer):
        _check_held(unpacked, source)
    file.seek(0)

    def checked(batch: pa.RecordBatch) -> pa.RecordBatch:
        nonlocal cells
        cells += batch.num_rows * batch.num_columns
        source.limits.check("decompressed_bytes", 8 * cells, "the table")
        source.limits.check_expansion(cells, source.size)
        return batch

    if has_footer:
        reader = pa.ipc.open_file(file)
        batches = map(reader.get_batch, range(reader.num_record_batches))
        return Batches(reader.schema, map(checked, batches), source)
    stream = pa.ipc.open_stream(file)
    return Batches(stream.schema, map(checked, stream), source)


def _check_held(size: int, source: Source) -> None:
    source.limits.check("batch_bytes", size, "a batch of rows", "save the table in smaller batches")


def _part(file: Batches, source: Source) -> Part:
    types = [(name, column.type) for name, column in file.empty_columns()]
    source.limits.check("table_columns", len(types))
    kept = [at for at, (_, kind) in enumerate(types) if arrow_cells.is_cell(kind)]
    if not kept:
        raise InputError("the table has no column of numbers or text")
    nested = [name for name, kind in types if not arrow_cells.is_cell(kind)]
    warnings = [f"left out columns that hold lists or maps: {listing(nested)}"] if nested else []
    notation = Notation(
        source.options.decimal or ".", source.options.thousands, source.options.missing_values
    )
    plain = Notation(".", None, source.options.missing_values)
    notations = [notation if arrow_cells.is_string(types[at][1]) else plain for at in kept]

    def blocks() -> Generator[Block, None, None]:
        first = 1
        for columns in file.columns():
            rows = np.arange(first, first := first + len(columns[0][1]))
            yield arrow_cells.block([columns[at][1] for at in kept], notations, rows)

    categories = _categories(file.schema)
    declared: dict[int, Literal["string", "category"]] = {}
    for position, (name, kind) in enumerate(types[at] for at in kept):
        if name in categories or pa.types.is_dictionary(kind):
            declared[position] = "category"
        elif arrow_cells.is_string(kind):
            declared[position] = "string"
    return Part(
        [types[at][0] for at in kept],
        blocks() if source.is_small else ahead(blocks()),
        "row",
        {},
        warnings,
        declared,
    )


def _categories(schema: pa.Schema) -> set[str]:
    """The columns that pandas calls categorical. In Parquet, only its notes say so of numbers."""
    try:
        columns = schema.pandas_metadata["columns"]
        return {column["field_name"] for column in columns if column["pandas_type"] == "categorical"}
    except (TypeError, KeyError, ValueError):
        return set()
