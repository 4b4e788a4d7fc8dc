"""Works out how a table was written from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, NamedTuple

from optserve.data.csv_notation import is_number, is_number_with_comma, is_word, number_marks, plain
from optserve.data.description import Description
from optserve.data.options import Limits, ReadOptions
from optserve.errors import InputError

# In order of preference. A space stands for any run of spaces and tabs.
SEPARATORS = ("\t", ";", "|", ",", " ")
SAMPLE_CELLS = 20_000
SAMPLE_ROWS, MOST_SAMPLE_ROWS = 30, 100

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

    names: Sequence[str | None]
    header: bool
    skipped: int
    above_data: int
    warnings: Sequence[str]
    decimal: str = "."
    thousands: str | None = None
    separator: str = ""
    escape: str = '"'

    def reading(self) -> dict[str, Any]:
        marks = {"decimal": self.decimal, "thousands": self.thousands}
        return marks | {"header": self.header, "skip_lines": self.skipped}


class BadQuoteError(InputError):
    def __init__(self, line: int) -> None:
        super().__init__(
            f'line {line}: a quote is not closed, or has text after it; inside quotes, write " as "", '
            "or set escape to a backslash"
        )


def _split(head: str, separator: str) -> Any:
    """A reader of the text's rows."""
    lines: Iterable[str] = io.StringIO(head)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _records(head: str, separator: str, before: int) -> Iterator[Record]:
    """Split lines into records, given that `before` lines came before them."""
    reader, line = _split(head, separator), before + 1
    for padded in reader:
        if any(cells := list(map(str.strip, padded))):
            yield Record(line, before + reader.line_num, cells)
        line = before + reader.line_num + 1


def fits(cells: list[str], width: int) -> bool:
    """Whether a row has this width, but for separators at its end."""
    return len(cells) >= width and not any(cells[width:])


def sniff(head: str, options: ReadOptions, like: Description | None) -> Dialect:
    """`head` is whole lines from the top of the file, or from after `skip_lines`."""
    usual = like.reading if like else {}
    escape = options.escape or _escape(head) or usual.get("escape", '"')
    head, before = plain(head.replace('\\"', '""') if escape == "\\" else head), options.skip_lines or 0
    given = "\t" if options.separator == "tab" else options.separator
    default = given or usual.get("separator", ",")
    marks = [given] if given else [mark for mark in SEPARATORS if mark in head or mark == default]
    samples = {mark: sample(_records(head, mark, before)) for mark in dict.fromkeys([*marks, default])}
    separator = _best_separator(samples, default, like) if len(samples) > 1 else default
    if like and separator != usual.get("separator"):  # It was saved another way, so its numbers may be too.
        usual = {}
    rows = samples[separator]
    later = list(islice(_split(head, separator), rows[-1].last_line - before if rows else 0, None))
    dialect = outline(rows, _width(rows, later), options, like)
    cells = dict.fromkeys(chain(*(row.cells for row in rows if row.line > dialect.above_data), *later))
    decimal, thousands = number_marks(
        map(str.strip, cells),
        lambda cell: line_of(cell, _records(head, separator, before)),
        ",." if separator == ";" else ",",  # Semicolons come from the countries that write 1000 as 1.000.
        options,
        usual,
    )
    return replace(dialect, decimal=decimal, thousands=thousands, separator=separator, escape=escape)


def _best_separator(samples: dict[str, list[Record]], default: str, like: Description | None) -> str:
    """The one that gives the other dataset's names, or else that dataset's own, or else the best rows."""
    tables = {mark: _below_title(rows) for mark, rows in samples.items()}
    scores = {mark: _score(rows) for mark, rows in tables.items()}
    expects_decimal_commas = like is not None and like.reading.get("decimal") == "," and default != ","
    by_commas = tables.get(",", [])
    if expects_decimal_commas or any(
        _explains_commas(tables[mark], by_commas) for mark in tables.keys() - {",", " "}
    ):
        scores[","] = 0.0
    # A mark that leaves out the header is inside the values, as in 1,5 €. Text is full of spaces, so they
    # also lose a tie.
    even = {mark: _even_lines(rows) for mark, rows in tables.items() if scores[mark]}
    most = max((count for mark, count in even.items() if mark != " "), default=0)
    for mark, count in even.items():
        if count < most or (count == most and mark == " " and not _explains_commas(tables[" "], by_commas)):
            scores[mark] = 0.0

    def rank(mark: str) -> tuple[int, bool, float, bool]:
        is_default, score = mark == default, scores[mark]
        return (
            _known_header(samples[mark], like)[0],
            is_default and bool(like and score),
            score,
            is_default and not score,
        )

    return max(samples, key=rank)


def _below_title(rows: list[Record]) -> list[Record]:
    """Without a first line that stands apart, whose words would count as one more row split at spaces."""
    is_apart = (
        len(rows) > 2 and rows[1].line > rows[0].last_line + 1 and rows[2].line == rows[1].last_line + 1
    )
    return rows[1:] if is_apart else rows


def line_of(cell: str, rows: Iterable[Record]) -> int:
    return next((row.line for row in rows if any(cell in each for each in row.cells)), 1)


def outline(rows: list[Record], width: int, options: ReadOptions, like: Description | None) -> Dialect:
    """Find where the table starts, and the names of its columns."""
    if not rows:
        raise InputError("the file has no row that can be read: it is blank, or a quote is never closed")
    known, first = _known_header(rows, like)
    if known and options.header is not False and not (first and options.skip_lines is not None):
        has_header = True
    else:
        if like and like.reading.get("header") is False and options.header is None:
            options = replace(options, header=False)
        first, has_header = _top(rows, width, options)
    top = rows[first]
    if has_header and not fits(top.cells, width):
        raise InputError(
            f"line {top.line}: expected {width} cells, but found {len(top.cells)}; give each column a name, "
            "and if R's write.table saved the file, use row.names = FALSE"
        )
    warnings = [f"passed over the text above line {top.line} as a title"] if first else []
    names: Sequence[str | None] = [None] * width
    if has_header:
        names = _header_names(top)[:width]
    elif like and like.table and not options.column_names:
        given = like.reading.get("column_names") or [column.name for column in like.table]
        names = [*given, *names][:width]
        if width != len(given):
            warnings.append(
                f"the file has no header and {width} columns, where the one it is read like has "
                f"{len(given)}; they are matched from the left, so set column_names if that is wrong"
            )
    return Dialect(names, has_header, top.line - 1, top.last_line if has_header else top.line - 1, warnings)


def ragged(line: int, found: int, width: int) -> InputError:
    return InputError(
        f"line {line}: expected {width} cells, but found {found}; look for a missing cell, "
        "a quote that is not closed, or a separator inside a value that has no quotes; "
        "if it is a note below the table, delete it or set max_rows"
    )


def sample(records: Iterable[Record]) -> list[Record]:
    rows: list[Record] = []
    cells = 0
    for row in islice(records, MOST_SAMPLE_ROWS):
        rows.append(row)
        cells += len(row.cells)
        if cells > SAMPLE_CELLS and len(rows) >= SAMPLE_ROWS:
            break
    return rows


def _escape(head: str) -> str | None:
    """Spark puts a backslash before a quote in a cell. Text after that quote shows that it closes nothing."""
    return "\\" if '\\"' in head and re.search(r'[^\\"]\\"\w', head) else None


def _header_names(row: Record) -> list[str]:
    return [row.cells[0].removeprefix("# "), *row.cells[1:]]  # numpy.savetxt writes its header as a comment.


def _known_header(rows: list[Record], like: Description | None) -> tuple[int, int]:
    """How many of the other dataset's names a header here has, if there is one, and which record it is."""
    names = {column.name for column in like.table} if like and like.reading.get("header", True) else set()
    for at, row in enumerate(rows[:SAMPLE_ROWS] if names else ()):
        cells = set(_header_names(row)) - {""}
        shared = cells & names
        is_telling = any(map(is_word, shared)) or (at == 0 and shared == names)
        if (
            is_telling
            and 2 * len(shared) >= min(len(names), len(row.cells))
            and len(row.cells) >= _width(rows, [])
        ):
            return len(shared), at
    return 0, 0


def _commonest_length(rows: list[Record]) -> tuple[int, int]:
    # On a tie the earliest wins, but a lone cell, which is likely a title, never does.
    lengths = Counter(len(row.cells) for row in rows)
    return max(lengths.items(), key=lambda item: (item[1], item[0] > 1), default=(0, 0))


def _even_lines(rows: list[Record]) -> int:
    """Those in rows of the commonest length. A wrong separator finds more rows where quotes span lines."""
    length, _ = _commonest_length(rows)
    return sum(row.last_line - row.line + 1 for row in rows if len(row.cells) == length)


def _score(rows: list[Record]) -> float:
    """The right separator gives rows of one length, made of numbers."""
    length, count = _commonest_length(rows)
    if length < 2:
        return 0.0
    cells = [cell for row in rows[-10:] for cell in row.cells[:100]]
    return count / len(rows) + sum(map(is_number, cells)) / len(cells)


def _explains_commas(rows: list[Record], by_commas: list[Record]) -> bool:
    """Whether the commas are inside numbers. A split at them can look as even, and give as many numbers."""
    length, count = _commonest_length(rows)
    body = (row.cells[:100] for row in rows[1:][-SAMPLE_ROWS:] or rows if len(row.cells) == length)
    is_as_even = length > 1 and count >= _commonest_length(by_commas)[1]
    return is_as_even and any(
        any(map(is_number_with_comma, column)) and 4 * sum(map(is_word, column)) <= len(column)
        for column in zip(*body, strict=True)
    )


def _width(rows: list[Record], later: list[list[str]]) -> int:
    width, _ = _commonest_length(rows)
    every = [*(row.cells for row in rows), *later]
    # A separator at the end of every line does not make a column.
    while width > 1 and not any(len(cells) >= width and cells[width - 1].strip() for cells in every):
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
    if all(map(is_word, rows[0].cells[:width])):
        return True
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
    are_years = counts and all(map(_is_year, numbers)) and not any(map(_is_year, chain.from_iterable(body)))
    if are_years or (words and (counts or not numbers)):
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


def _is_year(cell: str) -> bool:
    return re.fullmatch(r"(19|20)\d\d", cell) is not None


def _counts_up(numbers: list[str]) -> bool:
    with suppress(ValueError):
        return numbers == [str(int(numbers[0]) + step) for step in range(len(numbers))]
    return False
