"""Reads one sheet of an Excel workbook, with fastexcel."""

import re
import zipfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from optserve.data import arrow_cells, layout, table, xlsx_size
from optserve.data.cell_kernels import EMPTY
from optserve.data.cells import Block, Notation, Part
from optserve.data.csv_dialect import Record, line_of, outline, sample
from optserve.data.csv_notation import number_marks, plain
from optserve.data.description import Description
from optserve.data.npz_archive import DAMAGE
from optserve.data.parts import Parts
from optserve.data.source import Source
from optserve.errors import InputError
from optserve.features import listing

# As fastexcel spells a number. Other spellings are of numbers that were stored as text.
_PLAIN = r"^-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?$"
_MIDNIGHT = r"^(\d{4}-\d\d-\d\d) 00:00:00$"
_DAMAGE = (*DAMAGE, fastexcel.FastExcelError, ExpatError)
_ERRORS = {
    "Div0": "#DIV/0!",
    "NA": "#N/A",
    "Name": "#NAME?",
    "Null": "#NULL!",
    "Num": "#NUM!",
    "Ref": "#REF!",
}


def read(parts: Parts, folder: Path) -> Description:
    return table.read(parts, folder, partial(_open, like=parts.like))


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except BaseException as error:
        # A panic in Rust arrives as a class that cannot be imported.
        if isinstance(error, _DAMAGE) or type(error).__name__ == "PanicException":
            cause = str(error).partition("\n")[0][:200]
            raise InputError(f"the workbook is truncated or damaged ({cause}); save it again") from error
        raise


def _open(source: Source, like: Description | None) -> Part:
    options, file = source.options, source.seekable()
    with _reporting_damage():
        xlsx_size.check(zipfile.ZipFile(file), source.limits)
        file.seek(0)
        workbook = fastexcel.read_excel(file.read())
        sheet, warnings = _choose(workbook, options.sheet)
        source.limits.check("table_columns", sheet.width)
        columns = _cells(workbook, sheet)
    while columns and columns[-1].null_count == len(columns[-1]):
        columns.pop()
    rows = sample(_records(columns, options.skip_lines or 0))
    dialect = outline(rows, len(columns), options, like)
    body = [row for row in rows if row.line > dialect.above_data]
    typed_in = [cell for row in body for cell in row.cells if not re.match(_PLAIN, cell)]
    marks = number_marks(typed_in, partial(line_of, rows=body), ",", options, like.reading if like else {})
    dialect = replace(dialect, decimal=marks[0], thousands=marks[1])
    notations = [Notation(dialect.decimal, dialect.thousands, options.missing_values)] * len(columns)
    if dialect.decimal == ",":
        # Only true numbers can be read as booleans. Text such as 2.655 keeps its point.
        truths = _load(workbook, sheet.name, "boolean").to_arrow().columns
        columns = [
            pc.if_else(truth.is_valid(), pc.replace_substring(each, ".", ","), each)
            for each, truth in zip(columns, truths, strict=False)
        ]

    def blocks() -> Generator[Block, None, None]:
        body, lines = [each[dialect.above_data :] for each in columns], np.arange(len(columns[0])) + 1
        for some in layout.blocks(len(body[0]), len(body)):
            block = arrow_cells.block(
                [each[some] for each in body], notations, lines[dialect.above_data :][some]
            )
            yield block.rows(np.flatnonzero((block.kinds != EMPTY).any(axis=0)))

    reading = {"sheet": sheet.name, **dialect.reading()}
    return Part(dialect.names, blocks(), "row", reading, [*warnings, *dialect.warnings])


def _load(workbook: Any, name: str, dtype: str = "string") -> Any:
    return workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)


def _choose(workbook: Any, wanted: str | None) -> tuple[Any, list[str]]:
    """The sheet of that name or position, or else the first that shows a table."""
    names = workbook.sheet_names
    if wanted is not None:
        positions = {str(at): name for at, name in enumerate(names)}
        if wanted not in names and wanted not in positions:
            raise InputError(f"there is no sheet {wanted!r}; the sheets are {listing(names)}", field="sheet")
        return _load(workbook, wanted if wanted in names else positions[wanted]), []
    ranks, best = {}, None
    for name in names:
        sheet = _load(workbook, name)
        if sheet.width:
            ranks[name] = sheet.visible == "visible", sheet.width > 1 and sheet.height > 1
            best = sheet if best is None or ranks[name] > ranks[best.name] else best
    if best is None:
        raise InputError("every sheet of the workbook is empty")
    others = [name for name in ranks if name != best.name]
    return best, [f"read the sheet {best.name!r}; set sheet to read {listing(others)}"] if others else []


def _cells(workbook: Any, sheet: Any) -> list[pa.Array]:
    """The sheet as text. fastexcel rounds the numbers that it spells, so they are read a second time."""
    text, faults = sheet.to_arrow_with_errors()
    numbers = _load(workbook, sheet.name, "float").to_arrow()
    errors: dict[int, dict[int, str]] = {}
    for fault in faults.errors if faults else ():
        row, column = fault.offset_position
        code = re.search(r"Error\((\w+)\)", fault.detail)
        errors.setdefault(column, {})[row] = _ERRORS.get(code[1] if code else "", "#VALUE!")
    columns = []
    for at, (cells, exact) in enumerate(zip(text.columns, numbers.columns, strict=True)):
        rounded = pc.if_else(pc.match_substring_regex(cells, _PLAIN), cells, None).cast(pa.float64())
        cells = pc.if_else(pc.not_equal(rounded, exact).fill_null(False), exact.cast(pa.string()), cells)
        if at in errors:
            cells = pa.array(
                [errors[at].get(row, cell) for row, cell in enumerate(cells.to_pylist())], pa.string()
            )
        columns.append(pc.replace_substring_regex(cells, _MIDNIGHT, r"\1"))
    return columns


def _records(columns: list[pa.Array], skipped: int) -> Iterator[Record]:
    for start in range(skipped, len(columns[0]) if columns else 0, 256):
        rows = zip(
            *(column[start : start + 256].fill_null("").to_pylist() for column in columns), strict=True
        )
        for line, row in enumerate(rows, start + 1):
            if any(cells := [plain(cell).strip() for cell in row]):
                yield Record(line, line, cells)
