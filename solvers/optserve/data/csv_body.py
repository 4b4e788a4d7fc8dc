"""A table's rows as a tidy UTF-8 file, which DuckDB splits into cells."""

import glob
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import duckdb
import pyarrow as pa  # type: ignore[import-untyped]

from optserve import threads
from optserve.data import layout
from optserve.data.csv_dialect import SAMPLE_ROWS, Dialect, Record, fits, ragged, records, sniff, tidy
from optserve.data.source import Source, whole_lines
from optserve.errors import InputError

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "arrow_large_buffer_size": True,
}
_FORM: dict[str, Any] = {
    "auto_detect": False,
    "header": False,
    "quotechar": '"',
    "escapechar": '"',
    "lineterminator": r"\n",
    "strict_mode": True,
    "compression": "none",
    "hive_partitioning": False,
}

# Each of DuckDB's threads holds 2,048 rows whatever their width, so a wide table gets fewer threads.
_COLUMNS_IN_FLIGHT = 2_000

_NEITHER_QUOTE_NOR_NEWLINE = bytes(set(range(256)) - set(b'"\n'))
_UNSPLIT = "the rows cannot be split into cells; look for stray quotes, or set separator"


@dataclass(frozen=True)
class Body:
    path: Path
    dialect: Dialect
    line_count: int
    longest_block: int
    has_open_quotes: bool

    @classmethod
    def write(cls, source: Source, path: Path) -> Self:
        """Work out the dialect, and copy everything below the header to `path`."""
        encoded = (text.encode(errors="replace") for text in source.text())
        skipped = source.options.skip_lines or 0
        blocks = _after(skipped, (str(lines, "utf-8") for lines in whole_lines(encoded, source.limits)))
        head = ""
        while head.count("\n") < 2 * SAMPLE_ROWS and len(head) < 2**23 and (block := next(blocks, "")):
            head += block
        dialect = sniff(head, source.options)
        source.limits.check("table_columns", dialect.width)
        line_count, longest, has_open_quotes = 0, 0, False
        with path.open("wb") as file:
            for block in _after(dialect.above_data - skipped, chain([head], blocks)):
                lines = tidy(block, dialect.separator).encode()
                line_count += lines.count(b"\n")
                longest = max(longest, file.write(lines))
                has_open_quotes = has_open_quotes or _has_open_quotes(lines)
        return cls(path, dialect, line_count, longest, has_open_quotes)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Some rows at a time, as text, so that one grammar of numbers serves every format."""
        width, line = self.dialect.width, max(2**21, self.longest_block + 1)
        resources: dict[str, Any] = {"threads": max(1, min(threads.CORES, _COLUMNS_IN_FLIGHT // width))}
        # DuckDB's parallel reader misplaces rows among line breaks inside quotes. Its serial reader does
        # not report a quote that is never closed, and keeps all that it has read unless memory is limited.
        if self.has_open_quotes:
            self._check_rows(strict=True)
            resources["memory_limit"] = f"{2**29 + 16 * line + 2**18 * width}B"
        try:
            with duckdb.connect(config=_SETTINGS | resources) as connection:
                connection.execute("SET enable_progress_bar = false")
                table = connection.read_csv(
                    glob.escape(str(self.path.absolute())),
                    columns={f"c{position}": "VARCHAR" for position in range(width)},
                    sep=self.dialect.separator,
                    max_line_size=line,
                    buffer_size=2 * line,
                    parallel=not self.has_open_quotes,
                    **_FORM,
                )
                yield from table.to_arrow_reader(max(256, layout.BLOCK_CELLS // width))
        except (duckdb.InvalidInputException, duckdb.NotImplementedException, OSError) as error:
            # Leniently first: the strict reader also objects to harmless padding after a quote.
            self._check_rows(strict=False)
            self._check_rows(strict=True)
            raise InputError(_UNSPLIT) from error

    def record(self, row: int) -> Record:
        """Find a row again, for a message. DuckDB's line numbers pass over line breaks inside quotes."""
        for record in islice(self._records(strict=False), row, None):
            return record
        raise InputError(_UNSPLIT)

    def lines_of(self, rows: set[int], row_count: int) -> dict[int, int]:
        """The line of the file on which each of these rows starts."""
        if self.line_count == row_count:  # One row to a line, as is usual, needs no second reading.
            return {row: self.dialect.above_data + row + 1 for row in rows}
        found = enumerate(islice(self._records(strict=False), max(rows, default=-1) + 1))
        return {row: record.line for row, record in found if row in rows}

    def _records(self, strict: bool) -> Iterator[Record]:
        with self.path.open(encoding="utf-8", newline="\n") as lines:
            yield from records(lines, self.dialect.separator, self.dialect.above_data, strict)

    def _check_rows(self, strict: bool) -> None:
        for row in self._records(strict):
            if not fits(row.cells, self.dialect.width):
                raise ragged(row, self.dialect.width)


def _has_open_quotes(lines: bytes) -> bool:
    """Whether any line has an odd number of quotes."""
    marks = lines.translate(None, _NEITHER_QUOTE_NOR_NEWLINE) if b'"' in lines else b""
    return b'"' in marks.replace(b'""', b"")


def _after(lines: int, blocks: Iterable[str]) -> Iterator[str]:
    """Blocks of whole lines, without the first so many lines."""
    for block in blocks:
        if lines:
            *passed, block = block.split("\n", min(lines, len(block)))
            lines -= len(passed)
        if block:
            yield block
