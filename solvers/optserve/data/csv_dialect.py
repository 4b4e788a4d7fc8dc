"""Works out how a table was written from its first lines.

DuckDB's own sniffer is not used: it takes a padded title for the header, and answers one ragged row
by reading the file as a single column, both in silence.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from optserve.data.csv_cells import trimmed
from optserve.data.csv_notation import is_number, is_word, number_marks
from optserve.data.options import Limits, ReadOptions
from optserve.errors import InputError

# In order of preference. A space stands for any run of spaces and tabs.
SEPARATORS = ("\t", ";", "|", ",", " ")
SAMPLE_CELLS = 20_000
SAMPLE_ROWS = 30

# The default makes a cell of 128 KiB look like an open quote. `Limits.line_bytes` bounds a line instead.
csv.field_size_limit(max(csv.field_size_limit(), Limits.line_bytes))


class Record(NamedTuple):
    """A row that is not blank, and the lines of the file on which it starts and ends."""

    line: int
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    """`skipped` counts the lines above the table, and `above_data` those and the header."""

    separator: str
    decimal: str
    thousands: str | None
    width: int
    header: list[str] | None
    skipped: int
    above_data: int
    warnings: tuple[str, ...]


class BadQuoteError(InputError):
    def __init__(self, line: int) -> None:
        super().__init__(
            f'line {line}: a quote is not closed, or has text after it; inside quotes, write " as ""'
        )


def records(lines: Iterable[str], separator: str, before: int = 0, strict: bool = False) -> Iterator[Record]:
    """Split lines into records, given that `before` lines came before them."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = before + 1
    try:
        for cells in reader:
            if any(map(trimmed, cells)):
                yield Record(line, before + reader.line_num, [trimmed(cell) for cell in cells])
            line = before + reader.line_num + 1
    except csv.Error as error:
        raise BadQuoteError(line) from error


def tidy(lines: str, separator: str) -> str:
    """Remove the padding that would make whole lines ragged. Their number stays the same."""
    lines = "\n" + lines.replace("\xa0", " ").replace("\u202f", " ").replace("\u2212", "-")
    if separator == " ":
        while "\t" in lines or "  " in lines:
            lines = lines.replace("\t", " ").replace("  ", " ")
        lines = lines.replace("\n ", "\n")
    if " \n" in lines:
        lines = "\n".join(line.rstrip(" ") for line in lines.split("\n"))
    return re.sub(rf"\n[ \t{re.escape(separator)}]+(?=\n)", "\n", lines)[1:]


def fits(cells: list[str], width: int) -> bool:
    """Whether a row has this width, but for separators at its end."""
    return len(cells) >= width and not any(cells[width:])


def sniff(head: str, options: ReadOptions) -> Dialect:
    """`head` is whole lines from the top of the file, or from after `skip_lines`."""
    given = "\t" if options.separator == "tab" else options.separator
    samples = {
        mark: _sample(head, mark, options.skip_lines or 0) for mark in ([given] if given else SEPARATORS)
    }
    separator = max(
        samples, key=lambda mark: (_score(samples[mark]), mark == "," and not _score(samples[mark]))
    )
    rows = samples[separator]
    if not rows:
        raise InputError("the file has no row that can be read: it is blank, or a quote is never closed")
    width = _width(rows)
    first, has_header = _top(rows, width, options)
    top = rows[first]
    if has_header and not fits(top.cells, width):
        raise ragged(top, width)
    cells = [(row.line, cell) for row in rows[first + has_header :] for cell in row.cells]
    decimal, thousands = number_marks(cells, separator, options)
    return Dialect(
        separator=separator,
        decimal=decimal,
        thousands=thousands,
        width=width,
        header=top.cells[:width] if has_header else None,
        skipped=top.line - 1,
        above_data=top.last_line if has_header else top.line - 1,
        warnings=(f"passed over the text above line {top.line} as a title",) if first else (),
    )


def ragged(row: Record, width: int) -> InputError:
    return InputError(
        f"line {row.line}: expected {width} cells, but found {len(row.cells)}; look for a missing cell, "
        "a note, a quote that is not closed, or a separator inside a value that has no quotes"
    )


def _sample(head: str, separator: str, before: int) -> list[Record]:
    rows: list[Record] = []
    cells = 0
    try:
        for row in records(io.StringIO(tidy(head, separator)), separator, before):
            rows.append(row)
            cells += len(row.cells) + 10
            if cells > SAMPLE_CELLS and len(rows) >= SAMPLE_ROWS:
                break
    except BadQuoteError:
        pass  # Perhaps the wrong separator. If not, the full read meets this line again and reports it.
    return rows


def _commonest_length(rows: list[Record]) -> tuple[int, int]:
    # On a tie the earliest wins, but a lone cell, which is likely a title, never does.
    lengths = Counter(len(row.cells) for row in rows)
    return max(lengths.items(), key=lambda item: (item[1], item[0] > 1), default=(0, 0))


def _score(rows: list[Record]) -> float:
    """The right separator gives rows of one length, made of numbers."""
    length, count = _commonest_length(rows)
    if length < 2:
        return 0.0
    cells = [cell for row in rows[-SAMPLE_ROWS:] for cell in row.cells[:100]]
    return count / len(rows) + sum(map(is_number, cells)) / len(cells)


def _width(rows: list[Record]) -> int:
    width, _ = _commonest_length(rows)
    # A separator at the end of every line does not make a column.
    while width > 1 and not any(len(row.cells) >= width and row.cells[width - 1] for row in rows):
        width -= 1
    return width


def _top(rows: list[Record], width: int, options: ReadOptions) -> tuple[int, bool]:
    """Which record is the table's first, and whether it is a header."""
    if options.skip_lines is not None:
        return 0, _has_header(rows, width, options)
    used = max(sum(map(bool, row.cells[:width])) for row in rows)
    filled = (at for at, row in enumerate(rows) if fits(row.cells, width) and _fills(row.cells, used))
    first = next(filled, 0)
    # A title with separators in it looks like a header, until another comes after a blank line.
    for at in filled:
        if any(map(is_number, rows[at].cells)) or at + 1 == len(rows):
            break
        if rows[at].line > rows[at - 1].last_line + 1 and any(map(is_number, rows[at + 1].cells)):
            first = at
    if _has_header(rows[first:], width, options) and not any(map(_is_data, rows[:first])):
        return first, True
    # With no header to mark the start, only lines that cannot be data or names are passed over.
    first = next((at for at, row in enumerate(rows) if not _is_remark(row.cells, width)), 0)
    return first, _has_header(rows[first:], width, options)


def _fills(cells: list[str], used: int) -> bool:
    """Whether a row is more than a title padded with separators. A first column may lack a name."""
    return 2 * (sum(map(bool, cells[1:])) + 1) > used


def _is_data(row: Record) -> bool:
    return len(row.cells) > 1 and not any(map(is_word, row.cells))


def _is_remark(cells: list[str], width: int) -> bool:
    return cells[0].startswith("#") or (width > 1 and is_word(cells[0]) and not any(cells[1:]))


def _has_header(rows: list[Record], width: int, options: ReadOptions) -> bool:
    if options.header is not None:
        return options.header
    top, body = rows[0], [row.cells for row in rows[1 : SAMPLE_ROWS + 1] if fits(row.cells, width)]
    above_numbers = [
        cell
        for at, cell in enumerate(top.cells[:width])
        if sum(is_number(cells[at]) for cells in body) > sum(is_word(cells[at]) for cells in body)
    ]
    if not above_numbers:
        return not any(map(is_number, top.cells))
    numbers = list(filter(is_number, above_numbers))
    words = list(filter(is_word, above_numbers))
    # Data frames name their columns 0, 1, 2, ..., and people name them after years.
    counts = len(numbers) > 1 and (numbers[0] == "0" or len(numbers[0]) == 4) and _counts_up(numbers)
    if words and (counts or not numbers):
        return True
    if words:
        fault = f"it has both words ({words[0]!r}) and numbers ({numbers[0]!r}) above columns of numbers"
    elif counts and numbers[0] == "0" and not all(cell.isdigit() for cells in body for cell in cells[:width]):
        fault = "its numbers count up from 0, as a data frame's column names do"
    else:
        return False
    raise InputError(
        f"line {top.line} could be a header or a row of data: {fault}; set header to true or false",
        field="header",
    )


def _counts_up(numbers: list[str]) -> bool:
    with suppress(ValueError):
        return numbers == [str(int(numbers[0]) + step) for step in range(len(numbers))]
    return False
