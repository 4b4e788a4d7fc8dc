"""Kernels for sparse rows that are packed in slices (after Kreutzer et al., 2014).

In each block, rows are sorted by length and go eight at a time, padded to the longest. No branch then
depends on a single row, and eight sums are under way at once. Storage is a tuple of

    spans    for each slice, where it starts and stops in the next two
    columns  eight to a line. Padding names one of the eight spare columns after the last
    order    for each slice, its rows' places in their block
    common   the columns that are left out of the slices, in which every entry is 1
    dense    for each block, those columns in full
    power    1, 2 or 4: what the entries of `dense` are raised to as they are read
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.jit import bare_formula, formula, kernel
from optserve.matrices import compressed
from optserve.matrices.compressed import ONE, look_ahead, scattered
from optserve.matrices.passes import compile_passes
from optserve.matrices.prefetch import prefetch_far

LANES = 8
BLOCK = 512
_SLICES = BLOCK // LANES
_LONG = 128  # Rows are sorted exactly up to this length, and then by their length's leading bits.
_OFFSET = (int(np.float64(_LONG).view(np.int64)) >> 48) - _LONG
_BUCKETS = 512


@formula
def _raised(entry: float, power: int) -> float:
    once = np.float64(entry)
    twice = once * once if power > 1 else once
    return twice * twice if power > 2 else twice


@bare_formula
def _dots(storage: Any, rows: Indices, w: Array, out: Array) -> None:
    spans, c, order, common, dense, power = storage
    block = rows[0] // BLOCK
    for s in range(block * _SLICES, block * _SLICES + (len(rows) + LANES - 1) // LANES):
        z0 = z1 = z2 = z3 = z4 = z5 = z6 = z7 = 0.0
        for p in range(spans[s, 0], spans[s, 1]):
            z0, z1, z2, z3 = z0 + w[c[p, 0]], z1 + w[c[p, 1]], z2 + w[c[p, 2]], z3 + w[c[p, 3]]
            z4, z5, z6, z7 = z4 + w[c[p, 4]], z5 + w[c[p, 5]], z6 + w[c[p, 6]], z7 + w[c[p, 7]]
        # Lanes that have no row come first, and what they write is overwritten.
        out[order[s, 0]], out[order[s, 1]], out[order[s, 2]], out[order[s, 3]] = z0, z1, z2, z3
        out[order[s, 4]], out[order[s, 5]], out[order[s, 6]], out[order[s, 7]] = z4, z5, z6, z7
    for j in range(len(common)):
        factor = w[common[j]]
        for k in range(len(rows)):
            out[k] += factor * _raised(dense[block, j, k], power)


@bare_formula
def _accumulate(storage: Any, rows: Indices, u: Array, out: Array) -> None:
    spans, c, order, common, dense, power = storage
    block = rows[0] // BLOCK
    for s in range(block * _SLICES, block * _SLICES + (len(rows) + LANES - 1) // LANES):
        u0, u1, u2, u3 = u[order[s, 0]], u[order[s, 1]], u[order[s, 2]], u[order[s, 3]]
        u4, u5, u6, u7 = u[order[s, 4]], u[order[s, 5]], u[order[s, 6]], u[order[s, 7]]
        if abs(u0) + abs(u1) + abs(u2) + abs(u3) + abs(u4) + abs(u5) + abs(u6) + abs(u7) == 0:
            continue  # Hinges leave most rows no slope.
        for p in range(spans[s, 0], spans[s, 1]):
            out[c[p, 0]] += u0
            out[c[p, 1]] += u1
            out[c[p, 2]] += u2
            out[c[p, 3]] += u3
            out[c[p, 4]] += u4
            out[c[p, 5]] += u5
            out[c[p, 6]] += u6
            out[c[p, 7]] += u7
    for j in range(len(common)):
        total = 0.0
        for k in range(len(rows)):
            total += u[k] * _raised(dense[block, j, k], power)
        out[common[j]] += total


@formula
def _bucket(length: Any) -> Any:
    """Lengths that share one differ by less than a sixteenth."""
    return length if length < _LONG else np.uint64((np.float64(length).view(np.int64) >> 48) - _OFFSET)


@kernel
def most_lines(starts: NDArray[np.uint64], rows: Indices) -> NDArray[np.int64]:
    """How many lines the blocks before each one may need, and then all of them."""
    out = np.zeros((len(rows) + BLOCK - 1) // BLOCK + 1, np.int64)
    for block in range(len(out) - 1):
        total = longest = 0
        for i in rows[block * BLOCK : (block + 1) * BLOCK]:
            length: Any = np.int64(starts[i + ONE] - starts[i])
            total, longest = total + length, max(longest, length)
        # A slice is hardly higher than the shortest row of the next.
        out[block + 1] = out[block] + (total + total // 16) // LANES + longest + 1
    return out


@kernel
def pack(
    source: Any, rows: Indices, places: Indices, storage: Any, lines: NDArray[np.int64], start: int, stop: int
) -> bool:
    """Fill these blocks from compressed rows. Returns whether every number was kept exactly.

    `places` gives each column's place among the common ones, or else their number.
    """
    (starts, columns, values), (spans, c, order, common, dense, _) = source, storage
    line, most = lines[start], 1
    for block in range(start, stop if len(values) else start):
        most = max(most, LANES * (lines[block + 1] - lines[block]))
    firsts, lengths, kept = np.empty(BLOCK, np.uint64), np.empty(BLOCK, np.uint64), np.empty(most, np.uint32)
    full, counts = np.zeros((len(common) + 1, BLOCK + LANES)), np.empty(_BUCKETS + 1, np.uint16)
    lanes = np.empty((2, LANES), np.uint64)
    for block in range(start, stop):
        these = rows[block * BLOCK : (block + 1) * BLOCK]
        if len(values):
            if not _split(source, these, places, full, dense[block], kept, firsts, lengths):
                return False
        else:
            for k in range(len(these)):
                firsts[k], lengths[k] = starts[these[k]], starts[these[k] + ONE] - starts[these[k]]
                prefetch_far(columns, 4 * np.int64(firsts[k]))
        own = slice(block * _SLICES, (block + 1) * _SLICES)
        _sort(lengths[: len(these)], counts, order[own])
        entries = kept if len(values) else columns
        line = _write(
            entries, firsts, lengths[: len(these)], order[own], len(places), line, spans[own], c, lanes
        )
    return True


@bare_formula
def _split(
    source: Any,
    rows: Indices,
    places: Indices,
    full: Array,
    dense: Any,
    kept: Indices,
    firsts: Any,
    lengths: Any,
) -> bool:
    """Copy the common columns to `dense`, by way of the zeros `full`, and list the others in `kept`."""
    (starts, columns, values), count, changed = source, np.uint64(0), False
    for k in range(len(rows)):
        if scattered(rows):
            look_ahead(source, rows, k)
        firsts[k] = count
        # Writing each entry to both takes no branch.
        for position in range(starts[rows[k]], starts[rows[k] + ONE]):
            j, value = columns[position], values[position]
            place = places[j]
            full[place, k], kept[count] = value, j
            count += np.uint64(place == len(dense))
            changed |= (place == len(dense)) & (value != 1.0)
        lengths[k] = count - firsts[k]
    for j in range(len(dense)):
        for k in range(BLOCK):
            dense[j, k] = full[j, k]
            changed |= dense[j, k] != full[j, k]
            full[j, k] = 0.0
    return not changed


@bare_formula
def _sort(lengths: Any, counts: Any, order: Any) -> None:
    """By counting. Lanes that have no row come first, and name row 0."""
    shortest = longest = lengths[0]
    for k in range(len(lengths)):
        shortest, longest = min(shortest, lengths[k]), max(longest, lengths[k])
    if shortest == longest and len(lengths) == BLOCK:
        for s in range(_SLICES):
            for lane in range(LANES):
                order[s, lane] = s * LANES + lane
        return
    buckets = np.int64(_bucket(longest)) + 1
    for bucket in range(buckets + 1):
        counts[bucket] = 0
    counts[0] = -len(lengths) % LANES
    for lane in range(LANES):
        order[0, lane] = 0
    for k in range(len(lengths)):
        counts[_bucket(lengths[k]) + ONE] += 1
    for bucket in range(buckets):
        counts[bucket + 1] += counts[bucket]
    for k in range(len(lengths)):
        bucket = _bucket(lengths[k])
        place = counts[bucket]
        order[place // LANES, place % LANES], counts[bucket] = k, place + 1


@bare_formula
def _write(
    entries: Indices,
    firsts: Any,
    lengths: Any,
    order: Any,
    width: int,
    line: Any,
    spans: Any,
    c: Any,
    own: Any,
) -> Any:
    """A block's slices, from this line on. Returns the next."""
    unused = -len(lengths) % LANES
    for s in range(len(order)):
        height, top = np.uint64(0), np.uint64(line)
        for lane in range(LANES):
            k = order[s, lane]
            own[0, lane], own[1, lane] = firsts[k], lengths[k] if s or lane >= unused else np.uint64(0)
            height = max(height, own[1, lane])
        line += np.int64(height)
        spans[s, 0], spans[s, 1] = top, line
        for p in range(height):
            for lane in range(LANES):
                # Every other row goes backwards, or neighbours would wait for each other's sums in a column.
                at = height - ONE - p if lane % 2 else p
                c[top + p, lane] = (
                    entries[own[0, lane] + at] if at < own[1, lane] else np.uint32(width + lane)
                )
    return line


PASSES = compile_passes(_dots, _accumulate, compressed.PASSES.span, compressed.PASSES.entry)
