"""The loops over a table's cells. A cell's text is given by the addresses at which it starts and stops.

It must be followed by at least eight bytes, such as CELL_END, of which the first is no part of a number.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.data.numerals import (
    MINUS,
    PLUS,
    POINT,
    U,
    byte_at,
    high_product,
    is_digit,
    read_digits,
    read_number,
)
from optserve.data.wide_reads import trailing_zeros, word_at
from optserve.jit import formula, kernel

# A whole number is LONG if float64 would change it. The kinds up to WORD are values, and the rest gaps.
WHOLE, FRACTION, LONG, TRUTH, INFINITE, WORD, MISSING, EMPTY = range(KINDS := 8)
SPACE, TAB = b" \t"
CELL_END = "\n" * 8
EXACT_BELOW = 2.0**53

_GOLDEN = U(0x9E3779B97F4A7C15)
_TENS = 10.0 ** np.arange(8)
_ZEROS, _PAST_NINE, _TOP_BITS = (U(byte * 0x0101010101010101) for byte in (ord("0"), 0x76, 0x80))
_NO_BREAK_SPACE, _NARROW_SPACE, _MINUS_SIGN = 0xC2A0, 0xE280AF, 0xE28892  # In UTF-8.

Addresses = NDArray[np.int64]
Kinds = NDArray[np.uint8]
Values = NDArray[np.float64]
Keys = NDArray[np.uint64]


@formula
def _pair_at(at: int) -> int:
    pair: int = byte_at(at) << 8 | byte_at(at + 1)
    return pair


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
    return key * _GOLDEN ^ high_product(key, _GOLDEN)


@formula
def _key(start: int, stop: int) -> Any:
    """Text as 64 bits, never 0. Two of the most levels allowed share one with a chance of 1 in 50,000."""
    key = U(stop - start) * _GOLDEN
    while stop - start > 8:
        key, start = _mixed(key ^ word_at(start)), start + 8
    return _mixed(key ^ (word_at(start) & ~U(0) >> U(64 - 8 * (stop - start)))) | U(1)


@formula
def _caseless_key(start: int, stop: int) -> Any:
    key = _GOLDEN
    for at in range(start, stop):
        key = _mixed(key ^ U(byte_at(at) | 32 if 65 <= byte_at(at) <= 90 else byte_at(at)))
    return key


@kernel
def word_keys(starts: Addresses, stops: Addresses, keys: Keys) -> None:
    for word in range(len(keys)):
        keys[word] = _caseless_key(starts[word], stops[word])


@formula
def _read_short(start: int, stop: int, decimal: int) -> float:
    """A plain number of up to eight bytes and a sign, read with no loop. Anything else is NaN."""
    is_negative = byte_at(start) == MINUS
    size = stop - start - is_negative
    if not 0 < size <= 8:
        return np.nan
    digits = (word_at(stop - size) ^ _ZEROS) << U(64 - 8 * size)
    others, places = (digits + _PAST_NINE | digits) & _TOP_BITS, 0
    if others:
        places = 7 - (trailing_zeros(others) >> 3)
        if others & (others - U(1)) or size == 1 or byte_at(stop - 1 - places) != decimal:
            return np.nan
        digits = digits & ~(others | others - U(1)) | (digits & (others >> U(7)) - U(1)) << U(8)
    # Neighbours join into pairs, then fours, then eight.
    digits = (digits * U(10) + (digits >> U(8))) & U(0x00FF00FF00FF00FF)
    digits = (digits * U(100) + (digits >> U(16))) & U(0x0000FFFF0000FFFF)
    value = float(np.int64((digits * U(10_000) + (digits >> U(32))) & U(0xFFFFFFFF)))
    if places:
        value /= _TENS[U(places)]
    return -value if is_negative else value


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
    """Trim each cell, and find its kind and value.

    `words` has the known words' keys, kinds and values, and for each byte the longest that starts with it.
    """
    decimal, thousands = marks
    keys, word_kinds, word_values, longest = words
    scratch = np.empty(256, np.uint8)
    for cell in range(len(values)):
        start, stop = starts[cell], stops[cell]
        if start < stop and not (SPACE < byte_at(start) < 128 and SPACE < byte_at(stop - 1) < 128):
            start, stop = starts[cell], stops[cell] = without_padding(start, stop)
        value = _read_short(start, stop, decimal)
        if not np.isnan(value):
            values[cell], kinds[cell] = value, WHOLE if value == np.int64(value) else FRACTION
            continue
        kind = EMPTY if start == stop else WORD
        # Every number starts with a byte from + to 9, or with the minus sign.
        if start < stop and (PLUS <= byte_at(start) <= ord("9") or byte_at(start) == _MINUS_SIGN >> 16):
            value, end = read_number(start) if decimal == POINT else (np.nan, start)
            if end != stop:
                fits = stop - start < len(scratch)
                value = _read_marked(start, stop, decimal, thousands, scratch) if fits else np.nan
        if not np.isnan(value):
            kind = _kind_of_number(value, start, stop)
        elif start < stop and stop - start <= longest[byte_at(start)]:
            key = _caseless_key(start, stop)
            for word in range(len(keys)):
                if keys[word] == key:
                    value, kind = word_values[word], word_kinds[word]
                    break
        values[cell], kinds[cell] = value, kind


@kernel
def classify_numbers(values: Values, whole: int, kinds: Kinds) -> None:
    """For cells that came as numbers. Those with no fraction get the kind `whole`."""
    for cell in range(len(values)):
        value = values[cell]
        finite = whole if value == np.floor(value) else FRACTION
        kinds[cell] = EMPTY if np.isnan(value) else INFINITE if abs(value) == np.inf else finite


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
def _slot(table: Any, mask: Any, key: Any) -> Any:
    """Where the key is, or belongs, in the hash table at an address. Its size less one is `mask`."""
    slot = (key >> U(1)) & mask
    while word_at(table + 8 * np.int64(slot)) != key and word_at(table + 8 * np.int64(slot)) != U(0):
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
    table, mask = np.int64(keys.ctypes.data), U(len(keys) - 1)
    fresh, found = np.empty(len(values), np.int64), 0
    for row in range(len(values)):
        if kinds[row] > WORD:
            values[row] = np.nan
            continue
        key = _key(starts[row], stops[row])
        slot = _slot(table, mask, key)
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
            slot = _slot(np.int64(new_keys.ctypes.data), U(len(new_keys) - 1), keys[old])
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
        patterns, table, mask = cells.view(np.uint64), np.int64(sample.ctypes.data), U(len(sample) - 1)
        for row in range(len(cells)):
            value = cells[row]
            if np.isnan(value):
                continue
            falls |= value <= greatest
            least = value if value < least else least
            greatest = value if value > greatest else greatest
            total += value * TOTAL_SCALE
            key = _mixed(_mixed(patterns[row] ^ _GOLDEN if value else _GOLDEN)) | U(1)
            if key > bound:
                continue
            slot = _slot(table, mask, key)
            if sample[slot] == 0:
                sample[slot] = key
                sampled += 1
                if 2 * sampled > len(sample):
                    bound >>= U(1)
                    state[HALVINGS] += 1
                    sampled = thin(sample, bound)
        state[LEAST], state[GREATEST], state[TOTAL] = least, greatest, total
        state[FALLS], state[SAMPLED] = falls, sampled


@kernel
def thin(sample: Keys, bound: Any) -> int:
    """Keep the keys up to the bound, each moved to its own slot. Gives their number."""
    old, kept = np.empty(len(sample), np.uint64), 0
    for slot in range(len(sample)):
        old[U(kept)], sample[slot] = sample[slot], 0
        kept += old[U(kept)] - U(1) < bound  # An empty slot wraps around.
    for key in old[:kept]:
        sample[_slot(np.int64(sample.ctypes.data), U(len(sample) - 1), key)] = key
    return kept
