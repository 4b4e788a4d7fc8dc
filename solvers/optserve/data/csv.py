"""Reads a delimited table into one dense matrix, in which a text column holds codes for its levels."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
from numpy.typing import NDArray

from optserve.data import layout
from optserve.data.csv_body import Body
from optserve.data.csv_cells import EMPTY, INFINITE, MISSING, NUMBER, WORD, classify
from optserve.data.csv_notation import is_marked_number
from optserve.data.description import Column, Description
from optserve.data.levels import Levels
from optserve.data.roles import listing
from optserve.data.source import Source
from optserve.errors import InputError

# A column that is "blank" has neither a name nor a value, like a spreadsheet's margin, and is dropped.
# With no header none is: columns are then known only by their positions, which must not shift.
Type = Literal["number", "text", "blank"]

# Among numbers, up to this many words, or this share of the cells, are slips. More make a text column.
STRAY_WORDS = 10
STRAY_SHARE = 0.05


def read(source: Source, folder: Path) -> Description:
    body = Body.write(source, folder / "body.csv")
    table = _Table(source, body)
    # The first rows nearly always tell each column's type, which saves a pass over the file.
    if not table.write(folder):
        table.write(folder)
    table.refuse_bad_cells()
    description = table.describe()
    body.path.unlink()
    return description


class _Table:
    def __init__(self, source: Source, body: Body) -> None:
        self._source, self._body, self._dialect = source, body, body.dialect
        self._names, self._warnings = _names(body.dialect.header, body.dialect.width)
        self._declared_text = set(source.options.text_columns or ())
        if unknown := sorted(self._declared_text - set(self._names)):
            raise InputError(
                f"there is no column {unknown[0]!r}; the columns are {listing(self._names)}",
                field="text_columns",
            )
        self._types: list[Type] = []

    def write(self, folder: Path) -> bool:
        """Store the cells. False means that the whole file gave other types than were used for it."""
        self._tally = _Tally(self._dialect.width)
        self._levels = Levels(self._source.limits)
        with layout.ArrayWriter(folder, "X", np.float64) as matrix:
            for batch in self._body.batches():
                matrix.append(self._encode(batch).ravel())
        if self._tally.rows == 0:
            raise InputError("the table has no rows of data")
        used, self._types = self._types, self._types_so_far()
        self._kept = [position for position, kind in enumerate(used) if kind != "blank"]
        layout.reshape(layout.array_path(folder, "X"), (self._tally.rows, len(self._kept)))
        self._levels.write(folder)
        return used == self._types

    def _encode(self, batch: pa.RecordBatch) -> NDArray[np.float64]:
        values, kinds = classify(batch, self._dialect.decimal, self._dialect.thousands)
        filled = (kinds != EMPTY).any(axis=0)
        if not filled.all():
            batch, values, kinds = batch.filter(pa.array(filled)), values[:, filled], kinds[:, filled]
        self._tally.add(kinds)
        self._types = self._types or self._types_so_far()
        for position, kind in enumerate(self._types):
            if kind == "text":
                present = np.isin(kinds[position], (NUMBER, INFINITE, WORD))
                cells = batch.column(position).filter(pa.array(present))
                values[position, present] = self._levels.encode(position, self._names[position], cells)
        return (values[np.array(self._types) != "blank"] if "blank" in self._types else values).T

    def _types_so_far(self) -> list[Type]:
        return [self._type(position) for position in range(self._dialect.width)]

    def _type(self, position: int) -> Type:
        counts = self._tally.counts[:, position]
        numbers, words = counts[NUMBER] + counts[INFINITE], counts[WORD]
        if self._names[position] in self._declared_text:
            return "text"
        if words > min(numbers, max(STRAY_WORDS, STRAY_SHARE * (numbers + words))):
            return "text"
        unnamed = self._dialect.header is not None and not self._dialect.header[position]
        return "blank" if unnamed and counts[EMPTY] == self._tally.rows else "number"

    def refuse_bad_cells(self) -> None:
        first = self._tally.first_non_number
        faults = [(row, at) for at, row in first.items() if self._types[at] == "number"]
        if not faults:
            return
        row, position = min(faults)
        record, name = self._body.record(row), self._names[position]
        cell = "".join(record.cells[position : position + 1])[:60]
        if self._tally.counts[WORD, position] == 0:
            advice = "replace it with a number, or leave the cell empty"
        elif is_marked_number(cell):
            advice = f"the decimal mark was taken to be {self._dialect.decimal!r}; set decimal or thousands"
        else:
            advice = "correct it, leave the cell empty, or add the column to text_columns"
        raise InputError(f"line {record.line}, column {name!r}: {cell!r} is not a finite number; {advice}")

    def describe(self) -> Description:
        dialect, rows, columns = self._dialect, self._tally.rows, len(self._kept)
        reading: dict[str, Any] = {
            "encoding": self._source.encoding,
            "separator": dialect.separator,
            "decimal": dialect.decimal,
            "thousands": dialect.thousands,
            "header": dialect.header is not None,
            "skip_lines": dialect.skipped,
        }
        gaps = {at: row for at, row in self._tally.first_missing.items() if self._types[at] != "blank"}
        lines = self._body.lines_of(set(gaps.values()), rows)
        table = tuple(self._column(at, lines.get(gaps.get(at, -1))) for at in self._kept)
        if dialect.header and not dialect.header[0] and self._kept[0] == 0:
            self._warnings.append("the first column has no name; if it numbers the rows, add 0 to exclude")
        warnings = (*dialect.warnings, *self._warnings)
        return Description(rows, columns, rows * columns, "dense", reading, table, warnings=warnings)

    def _column(self, position: int, first_missing_line: int | None) -> Column:
        counts = self._tally.counts[:, position]
        missing = self._tally.rows - int(counts[[NUMBER, INFINITE, WORD]].sum())
        name = self._names[position]
        if self._types[position] == "number":
            return Column(name, "number", missing, first_missing_line=first_missing_line)
        example = self._levels.example(position)
        if name not in self._declared_text:
            read_as_text = f"column {name!r} is read as text, since it has cells such as {example!r}"
            if is_marked_number(example):
                self._warnings.append(f"{read_as_text}; if those are numbers, set decimal or thousands")
            elif counts[NUMBER] > counts[WORD]:
                self._warnings.append(f"{read_as_text} ({counts[WORD]:,} of them) among its numbers")
        return Column(name, "text", missing, self._levels.count(position), example, first_missing_line)


class _Tally:
    """How many cells of each kind each column has, and its first rows with a gap and with a non-number."""

    def __init__(self, width: int) -> None:
        self.rows = 0
        self.counts = np.zeros((WORD + 1, width), np.int64)
        self.first_non_number: dict[int, int] = {}
        self.first_missing: dict[int, int] = {}

    def add(self, kinds: NDArray[np.uint8]) -> None:
        counts = np.array([(kinds == kind).sum(axis=1, dtype=np.int32) for kind in range(WORD + 1)])
        for first, sought in (
            (self.first_non_number, [INFINITE, WORD]),
            (self.first_missing, [EMPTY, MISSING]),
        ):
            for position in set(np.flatnonzero(counts[sought].any(axis=0)).tolist()) - first.keys():
                first[position] = self.rows + int(np.isin(kinds[position], sought).argmax())
        self.counts += counts
        self.rows += kinds.shape[1]


def _names(header: list[str] | None, width: int) -> tuple[list[str], list[str]]:
    """A distinct name for each column, and a warning if any had to change."""
    # numpy.savetxt writes its header as a comment.
    wanted = [header[0].removeprefix("# "), *header[1:]] if header else [""] * width
    wanted = [name or str(position) for position, name in enumerate(wanted)]
    taken, copies, names, renamed = set(wanted), dict.fromkeys(wanted, 0), [], []
    for original in wanted:
        name = original
        copies[original] += 1
        if copies[original] > 1:
            while (name := f"{original}_{copies[original]}") in taken:
                copies[original] += 1
            taken.add(name)
            renamed.append(name)
        names.append(name)
    return names, [f"the header repeats names; the repeats are called {listing(renamed)}"] if renamed else []
