"""The inner loop of the LIBSVM reader: whole lines of bytes in, compressed sparse rows out."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optserve.data.numerals import byte_at, read_digits, read_number
from optserve.jit import formula, kernel

SPACE, TAB, RETURN, NEWLINE, HASH, COLON, Q, I, D = b" \t\r\n#:qid"  # noqa: E741
# Sets of bytes as bits, which take one test in place of several.
_BLANKS = 1 << SPACE | 1 << TAB | 1 << RETURN
_WORD_ENDS = _BLANKS | 1 << NEWLINE | 1 << HASH
FINE, BAD_LABEL, BAD_PAIR, DUPLICATE = range(4)


class Parsed(NamedTuple):
    """The counts of a run of lines. After a fault, `lines` came before it, and `detail` is the address
    of the bad word, or the repeated index."""

    fault: int
    detail: int
    lines: int
    rows: int
    entries: int
    least: int
    greatest: int


@formula
def _is_blank(byte: int) -> bool:
    return byte <= SPACE and _BLANKS >> byte & 1 == 1


@formula
def _ends_row(byte: int) -> bool:
    return byte in (NEWLINE, HASH)


@formula
def _ends_word(byte: int) -> bool:
    return byte <= HASH and _WORD_ENDS >> byte & 1 == 1


@formula
def _skip_blanks(at: int) -> int:
    while _is_blank(byte_at(at)):
        at += 1
    return at


@formula
def _skip_query_id(at: int) -> int:
    if byte_at(at) == Q and byte_at(at + 1) == I and byte_at(at + 2) == D and byte_at(at + 3) == COLON:
        while not _ends_word(byte_at(at)):
            at += 1
    return _skip_blanks(at)


@formula
def _next_line(at: int) -> int:
    while byte_at(at) != NEWLINE:
        at += 1
    return at + 1


@formula
def _read_index(start: int) -> tuple[int, int]:
    """The index at `start`, or -1 if there is none or it overflows; and the address after it."""
    index, at = read_digits(start, 0)
    return (index if 0 < at - start <= 18 else -1), at


@formula
def _read_value(start: int) -> tuple[float, int]:
    """The finite number at `start` and the address of the next word, or 0 if there is no such number."""
    # Counts and indicators, the commonest values by far, need none of the general parser's tests.
    whole, at = read_digits(start, 0)
    if byte_at(at) == SPACE and 0 < at - start <= 15:
        return float(whole), _skip_blanks(at + 1)
    value, at = read_number(start)
    return value, _skip_blanks(at) if np.isfinite(value) and _ends_word(byte_at(at)) else 0


@kernel
def parse_lines(
    at: int,
    stop: int,
    lowest: int,
    highest: int,
    shift: int,
    labels: NDArray[np.float64],
    ends: NDArray[np.int32],
    indices: NDArray[np.int32],
    values: NDArray[np.float64],
) -> tuple[int, int, int, int, int, int, int]:
    """Parse the lines between two addresses, the last of which ends in a line feed, into a Parsed.

    Indices must lie from `lowest` to `highest`, and are stored less `shift`. Each row comes out sorted
    and without zeros. The arrays need room for a row in every 2 bytes and an entry in every 4.
    """
    lines = rows = entries = 0
    least, greatest = highest, -1
    while at < stop:
        at = _skip_blanks(at)
        if not _ends_row(byte_at(at)):
            labels[rows], end = _read_value(at)
            if end == 0:
                return BAD_LABEL, at, lines, 0, 0, 0, 0
            at = _skip_query_id(end)
            first, previous, tidy = entries, -1, True
            while not _ends_row(byte_at(at)):
                index, end = _read_index(at)
                if byte_at(end) != COLON or not lowest <= index <= highest:
                    return BAD_PAIR, at, lines, 0, 0, 0, 0
                value, end = _read_value(end + 1)
                if end == 0:
                    return BAD_PAIR, at, lines, 0, 0, 0, 0
                indices[np.uint64(entries)], values[np.uint64(entries)] = index - shift, value
                entries += 1
                tidy &= (index > previous) & (value != 0)
                previous, least, greatest = index, min(least, index), max(greatest, index)
                at = end
            if not tidy:
                entries, repeated = _tidy_row(indices, values, first, entries)
                if entries < 0:
                    return DUPLICATE, repeated + shift, lines, 0, 0, 0, 0
            ends[rows] = entries
            rows += 1
        at = _next_line(at)
        lines += 1
    return FINE, 0, lines, rows, entries, least, greatest


@kernel
def _tidy_row(
    indices: NDArray[np.int32], values: NDArray[np.float64], first: int, stop: int
) -> tuple[int, int]:
    """Sort a row and drop its zeros. Gives its new end, or -1 and an index that appears twice."""
    for entry in range(first + 1, stop):
        if indices[entry] < indices[entry - 1]:
            _sort_row(indices[first:stop], values[first:stop])
            break
    kept, previous = first, -2
    for entry in range(first, stop):
        if indices[entry] == previous:
            return -1, previous
        previous = indices[entry]
        indices[kept], values[kept] = previous, values[entry]
        kept += values[entry] != 0
    return kept, 0


@kernel
def _sort_row(indices: NDArray[np.int32], values: NDArray[np.float64]) -> None:
    # Shell's sort, with gaps that shrink by 2.2: in place, and far quicker to compile than argsort.
    gap = len(indices)
    while gap > 1:
        gap = max(1, gap * 5 // 11)
        for entry in range(gap, len(indices)):
            index, value, hole = indices[entry], values[entry], entry
            while hole >= gap and indices[hole - gap] > index:
                indices[hole], values[hole] = indices[hole - gap], values[hole - gap]
                hole -= gap
            indices[hole], values[hole] = index, value
