"""A table's rows as a tidy UTF-8 file, which DuckDB splits into cells."""

import glob
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import duckdb
import pyarrow as pa  # type: ignore[import-untyped]

from optserve.data import layout
from optserve.data.csv_dialect import SAMPLE_ROWS, Dialect, Record, fits, ragged, records, sniff, tidy
from optserve.data.source import Source, whole_lines
from optserve.errors import InputError

# Every cell comes back as text, because DuckDB's casts round 1.5 into an integer column, and because
# one grammar of numbers should serve every format. Its parallel reader guesses where rows start, and
# guesses wrong among line breaks inside quotes; each thread would also hold 2,048 rows, however wide.
_QUERY = """
    FROM read_csv($path, columns = $columns, delim = $separator, max_line_size = $line, buffer_size = $buffer,
                  auto_detect = false, header = false, quote = '"', escape = '"', new_line = '\\n',
                  strict_mode = true, parallel = false, compression = 'none', hive_partitioning = false)
"""
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "threads": 1,
}

_UNSPLIT = "the rows cannot be split into cells; look for stray quotes, or set separator"


@dataclass(frozen=True)
class Body:
    path: Path
    dialect: Dialect
    longest_block: int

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
        with path.open("wb") as file:
            rows = _after(dialect.above_data - skipped, chain([head], blocks))
            longest = max((file.write(tidy(block, dialect.separator).encode()) for block in rows), default=0)
        return cls(path, dialect, longest)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The cells, as text, some rows at a time."""
        width = self.dialect.width
        line = max(2**21, self.longest_block + 1)
        arguments = {
            "path": glob.escape(str(self.path.absolute())),
            "columns": {f"c{position}": "VARCHAR" for position in range(width)},
            "separator": self.dialect.separator,
            "line": line,
            "buffer": 2 * line,
        }
        try:
            with duckdb.connect(config=_SETTINGS) as connection:
                connection.execute("SET enable_progress_bar = false; SET arrow_large_buffer_size = true")
                table = connection.sql(_QUERY, params=arguments)
                yield from table.to_arrow_reader(max(256, layout.BLOCK_CELLS // width))
        except (
            duckdb.InvalidInputException,
            duckdb.NotImplementedException,
            pa.ArrowInvalid,
            OSError,
        ) as error:
            raise self._fault() from error

    def record(self, row: int) -> Record:
        """Find a row again, for a message. DuckDB's line numbers pass over line breaks inside quotes."""
        for record in islice(self._records(strict=False), row, None):
            return record
        raise InputError(_UNSPLIT)

    def _records(self, strict: bool) -> Iterator[Record]:
        with self.path.open(encoding="utf-8", newline="\n") as lines:
            yield from records(lines, self.dialect.separator, self.dialect.above_data, strict)

    def _fault(self) -> InputError:
        # Lenient first, since the strict reader also objects to padding after a quote, which is harmless.
        for strict in False, True:
            for row in self._records(strict):
                if not fits(row.cells, self.dialect.width):
                    return ragged(row, self.dialect.width)
        return InputError(_UNSPLIT)


def _after(lines: int, blocks: Iterable[str]) -> Iterator[str]:
    """Blocks of whole lines, without the first so many lines."""
    for block in blocks:
        if lines:
            *passed, block = block.split("\n", min(lines, len(block)))
            lines -= len(passed)
        if block:
            yield block
