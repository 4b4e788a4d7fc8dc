"""The loops over a table's cells. A cell's text is given by the addresses at which it starts and stops."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.data.numerals import MINUS, PLUS, POINT, U, byte_at, is_digit, read_digits, read_number
from optserve.jit import formula, kernel

# A whole number is LONG if float64 would change it. The kinds up to WORD are values, and the rest gaps.
WHOLE, FRACTION, LONG, TRUTH, INFINITE, WORD, MISSING, EMPTY = range(KINDS := 8)
SPACE, TAB = b" \t"
EXACT_BELOW = 2.0**53

_GOLDEN = U(0x9E3779B97F4A7C15)
_NO_BREAK_SPACE, _NARROW_SPACE, _MINUS_SIGN = 0xC2A0, 0xE280AF, 0xE28892  # In UTF-8.

Addresses = NDArray[np.int64]
Kinds = NDArray[np.uint8]
Values = NDArray[np.float64]
Keys = NDArray[np.uint64]


@formula
def _pair_at(at: int) -> int:
    return byte_at(at) << 8 | byte_at(at + 1)


@formula
def without_padding(start: int, stop: int) -> tuple[int, int]:
    while start < stop:
        if byte_at(start) in (SPACE, TAB):
            start += 1
        elif byte_at(stop - 1) in (SPACE, TAB):
            stop -= 1
        elif stop - start > 1 and _pair_at(start) == _NO_BREAK_SPACE:
            start += 2
        elif stop - start > 1 and _pair_at(stop - 2) == _NO_BREAK_SPACE:
            stop -= 2
        else:
            break
    return start, stop


@formula
def _mixed(key: Any) -> Any:
    key *= _GOLDEN
    return key ^ (key >> U(32))


@formula
def _key(start: int, stop: int, folded: bool) -> Any:
    """Text as 64 bits, never 0. Two of the most levels allowed share one with a chance of 1 in 50,000."""
    key = _GOLDEN
    for at in range(start, stop):
        byte = byte_at(at)
        key = _mixed(key ^ U(byte | 32 if folded and 65 <= byte <= 90 else byte))
    return _mixed(key) | U(1)


@kernel
def word_keys(starts: Addresses, stops: Addresses, keys: Keys) -> None:
    for word in range(len(keys)):
        keys[word] = _key(starts[word], stops[word], True)


@formula
def _starts_group(after: int, stop: int) -> bool:
    """Whether exactly three digits come next."""
    end = after
    while end < stop and is_digit(byte_at(end)):
        end += 1
    return end == after + 3


@formula
def _read_marked(start: int, stop: int, decimal: int, thousands: int, scratch: Kinds) -> float:
    """The cell as a number, or NaN, by way of a copy in plain notation."""
    size, whole, at = 0, True, start
    while at < stop:
        byte, after = byte_at(at), at + 1
        if byte > 127:
            if _pair_at(at) == _NO_BREAK_SPACE:
                byte, after = SPACE, at + 2
            elif at + 2 < stop and _pair_at(at) << 8 | byte_at(at + 2) in (_NARROW_SPACE, _MINUS_SIGN):
                byte, after = SPACE if byte_at(at + 2) == _NARROW_SPACE & 255 else MINUS, at + 3
        groups = byte == thousands and whole and size > 0 and is_digit(scratch[size - 1])
        if not (groups and _starts_group(after, stop)):
            scratch[size] = POINT if byte == decimal else SPACE if byte == POINT else byte
            size += 1
            whole &= byte != decimal
        at = after
    scratch[size] = 0
    plain: Any = np.int64(scratch.ctypes.data)
    value, end = read_number(plain)
    return value if end == plain + size else np.nan


@formula
def _kind_of_number(value: float, start: int, stop: int) -> int:
    if abs(value) < EXACT_BELOW:
        return WHOLE if value == np.int64(value) else FRACTION
    if np.isinf(value):
        return INFINITE
    digits, end = read_digits(start + (byte_at(start) in (PLUS, MINUS)), 0)
    return LONG if end == stop and U(digits) != U(np.fmod(abs(value), 2.0**64)) else WHOLE


@kernel
def classify(
    starts: Addresses,
    stops: Addresses,
    marks: tuple[int, int],
    words: tuple[Keys, Kinds, Values, NDArray[np.int64]],
    values: Values,
    kinds: Kinds,
) -> None:
    """Trim each cell, and find its kind and value. The byte after a cell must be no part of a number.

    `words` has the known words' keys, kinds and values, and for each byte the longest that starts with it.
    """
    decimal, thousands = marks
    keys, word_kinds, word_values, longest = words
    scratch = np.empty(256, np.uint8)
    for cell in range(len(values)):
        start, stop = starts[cell], stops[cell]
        if start < stop and not (SPACE < byte_at(start) < 128 and SPACE < byte_at(stop - 1) < 128):
            start, stop = starts[cell], stops[cell] = without_padding(start, stop)
        value, kind = np.nan, EMPTY if start == stop else WORD
        # Every number starts with a byte from + to 9, or with the minus sign.
        if start < stop and (PLUS <= byte_at(start) <= ord("9") or byte_at(start) == _MINUS_SIGN >> 16):
            value, end = read_number(start) if decimal == POINT else (np.nan, start)
            if end != stop:
                fits = stop - start < len(scratch)
                value = _read_marked(start, stop, decimal, thousands, scratch) if fits else np.nan
        if not np.isnan(value):
            kind = _kind_of_number(value, start, stop)
        elif start < stop and stop - start <= longest[byte_at(start)]:
            key = _key(start, stop, True)
            for word in range(len(keys)):
                if keys[word] == key:
                    value, kind = word_values[word], word_kinds[word]
                    break
        values[cell], kinds[cell] = value, kind


@kernel
def count_kinds(kinds: Kinds) -> NDArray[np.int64]:
    """For each kind, how many cells of each column have it."""
    counts = np.zeros((KINDS, len(kinds)), np.int64)
    for column in range(len(kinds)):
        cells, left = kinds[column], kinds.shape[1]
        for kind in range(KINDS):
            if left:
                count = np.int32(0)
                for row in range(len(cells)):
                    count = np.int32(count + (cells[row] == np.uint8(kind)))
                counts[kind, column] = count
                left -= count
    return counts


@formula
def _slot(table: Keys, key: Any) -> Any:
    """Where the key is, or belongs, in a table whose size is a power of two."""
    mask = U(len(table) - 1)
    slot = (key >> U(1)) & mask
    while table[slot] != key and table[slot] != 0:
        slot = (slot + U(1)) & mask
    return slot


@kernel
def encode(
    starts: Addresses,
    stops: Addresses,
    kinds: Kinds,
    known: tuple[Keys, NDArray[np.int32], NDArray[np.int64]],
    levels: int,
    values: Values,
) -> NDArray[np.int64]:
    """Put each cell's code in `values`, and return the rows that brought new levels.

    `known` is a hash table's keys and codes, and the count of each code, all with room for every row.
    """
    keys, codes, counts = known
    fresh, found = np.empty(len(values), np.int64), 0
    for row in range(len(values)):
        if kinds[row] > WORD:
            values[row] = np.nan
            continue
        key = _key(starts[row], stops[row], False)
        slot = _slot(keys, key)
        if keys[slot] == 0:
            keys[slot], codes[slot], fresh[found] = key, levels + found, row
            found += 1
        values[row] = codes[slot]
        counts[U(codes[slot])] += 1
    return fresh[:found]


@kernel
def rehash(keys: Keys, codes: NDArray[np.int32], new_keys: Keys, new_codes: NDArray[np.int32]) -> None:
    for old in range(len(keys)):
        if keys[old]:
            slot = _slot(new_keys, keys[old])
            new_keys[slot], new_codes[slot] = keys[old], codes[old]


@kernel
def gather(starts: Addresses, stops: Addresses, text: NDArray[np.uint8]) -> None:
    size = 0
    for cell in range(len(starts)):
        for at in range(starts[cell], stops[cell]):
            text[size] = byte_at(at)
            size += 1


# The fields of a column's running summary. The total is scaled down, so that it cannot overflow.
LEAST, GREATEST, TOTAL, FALLS, SAMPLED, HALVINGS = range(FIELDS := 6)
TOTAL_SCALE = 2.0**-48


@kernel
def summarize(values: Values, columns: NDArray[np.intp], states: Values, samples: Keys) -> None:
    """Bring the summaries of these columns up to date.

    Distinct values are counted by adaptive sampling (Flajolet, 1990): a table keeps the hashes that start
    with HALVINGS zero bits, and one more is demanded whenever it is half full.
    """
    for at in range(len(columns)):
        state, sample, cells = states[at], samples[at], values[columns[at]]
        least, greatest, total, falls = state[LEAST], state[GREATEST], state[TOTAL], state[FALLS] > 0
        sampled, bound = int(state[SAMPLED]), ~U(0) >> U(state[HALVINGS])
        patterns = cells.view(np.uint64)
        for row in range(len(cells)):
            value = cells[row] + 0.0
            if np.isnan(value):
                continue
            falls |= value <= greatest
            least, greatest, total = min(least, value), max(greatest, value), total + value * TOTAL_SCALE
            bits = patterns[row] if value else U(0)
            key = _mixed(_mixed(bits ^ (bits >> U(32)) ^ _GOLDEN)) | U(1)
            if key > bound:
                continue
            slot = _slot(sample, key)
            if sample[slot] == 0:
                sample[slot] = key
                sampled += 1
                if 2 * sampled > len(sample):
                    bound >>= U(1)
                    state[HALVINGS] += 1
                    sampled = _thin(sample, bound)
        state[LEAST], state[GREATEST], state[TOTAL] = least, greatest, total
        state[FALLS], state[SAMPLED] = falls, sampled


@formula
def _thin(sample: Keys, bound: Any) -> int:
    old, kept = np.empty(len(sample), np.uint64), 0
    for slot in range(len(sample)):
        old[slot], sample[slot] = sample[slot], 0
    for key in old:
        if U(0) < key <= bound:
            sample[_slot(sample, key)] = key
            kept += 1
    return kept
