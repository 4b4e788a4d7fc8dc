"""Splits lines of UTF-8 text into cells."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.data.cell_kernels import SPACE, TAB, Addresses, without_padding
from optserve.data.numerals import U, byte_at
from optserve.data.wide_reads import STRETCH, places_of, trailing_zeros
from optserve.jit import formula, kernel

NEWLINE, QUOTE = b'\n"'

# What stopped the splitting, besides the end of the text or of the room for rows.
OPEN_QUOTE, BAD_QUOTE, RAGGED = 1, 2, 3


@formula
def _past_padding(at: int, separator: int) -> int:
    while byte_at(at) == SPACE or (byte_at(at) == TAB and separator != TAB):
        at += 1
    return at


@formula
def _escapes(at: int, escape: int) -> bool:
    return byte_at(at) == escape and byte_at(at + 1) in (QUOTE, escape)


@formula
def _unescape(text: NDArray[np.uint8], start: int, stop: int, escape: int) -> int:
    """Close up the cell's text, and return where it now stops."""
    base: Any = np.int64(text.ctypes.data)
    at = to = start
    while at < stop:
        at += _escapes(at, escape)
        text[to - base] = byte_at(at)
        at, to = at + 1, to + 1
    return to


@kernel
def split_rows(
    text: NDArray[np.uint8],
    line: int,
    separator: int,
    escape: int,
    starts: Addresses,
    stops: Addresses,
    lines: NDArray[np.int64],
) -> tuple[int, int, int, int, int]:
    """Fill in the bounds of the cells, columns by rows, and each row's line. Blank rows are passed over.

    The text ends in a line feed, and STRETCH more bytes can be read. Returns the numbers of rows and of
    bytes taken, the next line's number, any fault in the row that starts there, and its number of cells.
    """
    base: Any = np.int64(text.ctypes.data)
    width, room = starts.shape
    other = TAB if separator == SPACE else separator
    at, end, rows = base, base + len(text), 0
    while at < end and rows < room:
        taken = at - base
        # Most rows have the right number of separators and no quotes, and are split a stretch at a time.
        if separator != SPACE and SPACE < byte_at(at) < 128 and byte_at(at) != separator:
            start, cells, stop = at, 0, 0
            while not stop and cells < width:
                ending = places_of(NEWLINE, at) | places_of(QUOTE, at)
                marks = places_of(separator, at) & (ending ^ (ending - U(1)))
                while marks and cells < width:
                    mark = at + trailing_zeros(marks)
                    starts[U(cells), U(rows)], stops[U(cells), U(rows)] = start, mark
                    start, cells, marks = mark + 1, cells + 1, marks & (marks - U(1))
                stop = at + trailing_zeros(ending) if ending else 0
                at += STRETCH
            if cells == width - 1 and byte_at(stop) == NEWLINE:
                starts[U(cells), U(rows)], stops[U(cells), U(rows)], lines[rows] = start, stop, line
                at, line, rows = stop + 1, line + 1, rows + 1
                continue
        at, breaks, cells = base + taken, 1, 0
        filled = overflows = escaped = False
        while True:
            at = _past_padding(at, separator)
            if separator == SPACE and byte_at(at) == NEWLINE:
                break
            if byte_at(at) == QUOTE:
                start = at = at + 1
                plain = True
                while at < end and (byte_at(at) != QUOTE or _escapes(at, escape)):
                    breaks += byte_at(at) == NEWLINE
                    if _escapes(at, escape):
                        at, plain, escaped = at + 1, False, True
                    at += 1
                if at == end:
                    return rows, taken, line, OPEN_QUOTE, cells
                stop = at
                at = at + 1 if separator == SPACE else _past_padding(at + 1, separator)
                if byte_at(at) not in (separator, other, NEWLINE):
                    return rows, taken, line, BAD_QUOTE, cells
            else:
                start, plain = at, True
                while byte_at(at) != separator and byte_at(at) != NEWLINE and byte_at(at) != other:
                    at += 1
                stop = at
            if not filled or cells >= width:
                first, last = without_padding(start, stop)
                filled |= first < last
                overflows |= first < last and cells >= width
            if cells < width:
                # The text must stay as it is until the row is known to be whole, so a sign marks the cell.
                starts[U(cells), U(rows)] = start
                stops[U(cells), U(rows)] = stop if plain else -stop
            cells += 1
            if byte_at(at) == NEWLINE:
                break
            at += 1
        if filled and (overflows or cells < width):
            return rows, taken, line, RAGGED, cells
        if filled:
            for cell in range(width if escaped else 0):
                if stops[cell, rows] < 0:
                    stops[cell, rows] = _unescape(text, starts[cell, rows], -stops[cell, rows], escape)
            lines[rows] = line
            rows += 1
        at, line = at + 1, line + breaks
    return rows, at - base, line, 0, 0
