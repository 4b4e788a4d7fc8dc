"""What each cell of a table holds: a number, a gap or a word."""

from typing import Any

import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
from numpy.typing import NDArray

from optserve import threads
from optserve.data.numerals import MINUS, PLUS, POINT, byte_at, is_digit, read_number
from optserve.jit import formula, kernel

NUMBER, EMPTY, MISSING, INFINITE, WORD = range(5)
SPACE, TAB, QUOTE = b' \t"'

# In any case. "None" and "-" are not here, since they are often a category and a zero.
MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "\\n", "?")
INFINITE_WORDS = ("inf", "infinity")
_MISSING, _INFINITE = (
    tuple(int.from_bytes(word.encode(), "big") for word in words) for words in (MISSING_WORDS, INFINITE_WORDS)
)


def trimmed(cell: str) -> str:
    """A cell without padding, or the quotes that DuckDB leaves on when padding comes before them."""
    cell = cell.strip(" \t")
    return cell[1:-1].strip(" \t") if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def classify(
    batch: pa.RecordBatch, decimal: str, thousands: str | None
) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
    """The value (NaN unless a number) and the kind of every cell, as arrays of columns by rows."""
    cells = pa.concat_arrays(batch.columns).cast(pa.large_string())
    _, offsets, text = cells.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(cells) + 1) + text.address
    values, kinds = np.empty(len(cells)), np.empty(len(cells), np.uint8)
    marks = ord(decimal), ord(thousands) if thousands else -1

    def classify_part(start: int, stop: int) -> None:
        part = bounds[start : stop + 1]
        scratch = np.empty(np.diff(part).max(initial=0) + 1, np.uint8)
        _classify(part, *marks, scratch, values[start:stop], kinds[start:stop])

    threads.split(classify_part, len(cells), work=20 * len(cells))
    return values.reshape(batch.num_columns, -1), kinds.reshape(batch.num_columns, -1)


@formula
def _without_padding(start: int, stop: int) -> tuple[int, int]:
    while start < stop and byte_at(start) in (SPACE, TAB):
        start += 1
    while start < stop and byte_at(stop - 1) in (SPACE, TAB):
        stop -= 1
    return start, stop


@formula
def _starts_group(mark: int, start: int, stop: int) -> bool:
    """Whether the thousands mark at `mark` has a digit before it and exactly three after."""
    end = mark + 1
    while end < stop and is_digit(byte_at(end)):
        end += 1
    return end == mark + 4 and mark > start and is_digit(byte_at(mark - 1))


@formula
def _packed(start: int, stop: int) -> int:
    """A word of up to 8 bytes, in lower case, as one integer."""
    packed = 0
    if stop - start <= 8:
        for at in range(start, stop):
            packed = packed << 8 | (byte_at(at) | 32 if 65 <= byte_at(at) <= 90 else byte_at(at))
    return packed


@formula
def _kind_of_word(start: int, stop: int) -> int:
    if start == stop:
        return EMPTY
    if _packed(start, stop) in _MISSING:
        return MISSING
    unsigned = start + 1 if byte_at(start) in (PLUS, MINUS) else start
    return INFINITE if _packed(unsigned, stop) in _INFINITE else WORD


@kernel
def _classify(
    bounds: NDArray[np.int64],
    decimal: int,
    thousands: int,
    scratch: NDArray[np.uint8],
    values: NDArray[np.float64],
    kinds: NDArray[np.uint8],
) -> None:
    plain: Any = np.int64(scratch.ctypes.data)
    for cell in range(len(values)):
        start, stop = _without_padding(bounds[cell], bounds[cell + 1])
        if stop - start > 1 and byte_at(start) == QUOTE and byte_at(stop - 1) == QUOTE:
            start, stop = _without_padding(start + 1, stop - 1)
        # The cell is copied in plain notation, with the zero byte that read_number needs to stop at.
        size, whole = 0, True
        for at in range(start, stop):
            byte = byte_at(at)
            if not (byte == thousands and whole and _starts_group(at, start, stop)):
                scratch[size] = POINT if byte == decimal else SPACE if byte == POINT else byte
                size += 1
                whole &= byte != decimal
        scratch[size] = 0
        value, end = read_number(plain)
        if size and end == plain + size:
            values[cell], kinds[cell] = value, NUMBER if np.isfinite(value) else INFINITE
        else:
            values[cell], kinds[cell] = np.nan, _kind_of_word(start, stop)
