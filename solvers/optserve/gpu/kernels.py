"""The device's kernels. A group of threads, its lanes, shares each row.

Names in capitals, and the functions that they stand for, are set by `compiling.kernel`. A vector for the
rows may have a single entry, which then holds for all of them.
"""

import math
from typing import Any

from numba import cuda, float64

from optserve.jit import inlined

LANES: Any = None  # A power of two. Above 32, a block is one group.
COUNT: Any = None  # Of a dense row's entries in each lane: a multiple of four.
FORWARD: Any = None  # Whether z = A w is needed.
BACKWARD: Any = None  # Whether A'u is.
LOOP: Any = None  # The very loop that the CPU runs on a block of rows. Here a block is one row.
SPAN: Any = None  # (storage, i) -> the range of positions of row i's stored entries.
ENTRY: Any = None  # (storage, i, position) -> the column and the value there.
PLAIN_ENTRY: Any = None  # The storage's own, if ENTRY is `squared_entry`.

SUMS = 4  # Of s u, s loss, s u^2 and s loss''.


def dense_span(storage: Any, i: int) -> tuple[int, int]:
    return 0, storage[0].shape[1]


def dense_entry(storage: Any, i: int, position: int) -> tuple[int, float]:
    return position, storage[0][i, position] - storage[1][position]


def sparse_span(storage: Any, i: int) -> tuple[int, int]:
    return storage[0][i], storage[0][i + 1]


def sparse_entry(storage: Any, i: int, position: int) -> tuple[int, float]:
    return storage[1][position], _at(storage[2], position)


def affine(
    _: int, y: Any, z: Any, value: Any, u: Any, kept: Any, slope: float, level: float, __: float
) -> None:
    """In a loss's place, it makes the fused pass a plain product: u = slope z + level, and z is kept."""
    value[0], u[0], kept[0] = 0.0, slope * z[0] + level if slope else level, z[0]


@inlined
def _at(vector: Any, k: int) -> Any:
    return vector[min(k, len(vector) - 1)]


@inlined
def _row(rows: Any, k: int) -> Any:
    """`rows` is [-1] for all of them, which spares each row a read that its own would wait for."""
    return k if rows[0] < 0 else rows[k]


@inlined
def _place() -> tuple[int, int, int]:
    """This thread's group and lane, and the number of groups."""
    return cuda.grid(1) // LANES, cuda.threadIdx.x & (LANES - 1), cuda.gridsize(1) // LANES


@inlined
def exchanged(value: float, mask: int) -> Any:
    return cuda.shfl_xor_sync(0xFFFFFFFF, value, mask)


@inlined
def _group_sum(value: float) -> float:
    """Every thread of the block must call this together, and each of a group gets the very same sum."""
    for mask in (16, 8, 4, 2, 1):
        if mask < LANES:
            value += exchanged(value, mask)
    if LANES > 32:
        of_warps = cuda.shared.array(32, float64)
        cuda.syncthreads()
        if cuda.threadIdx.x % 32 == 0:
            of_warps[cuda.threadIdx.x // 32] = value
        cuda.syncthreads()
        value = 0.0
        for warp in range(LANES // 32):
            value += of_warps[warp]
    return value


@inlined
def _at_row(targets: Any, numbers: Any, k: int, z: float, keeps: bool, kept: Any, sums: Any) -> Any:
    """s loss'(z). It adds to the sums, and writes s loss''(z) if this lane `keeps`."""
    y, weights, offset = targets
    s, own = _at(weights, k), cuda.local.array(5, float64)
    own[0], own[1] = _at(y, k), z + (numbers[0] + _at(offset, k))
    LOOP(1, own[:1], own[1:2], own[2:3], own[3:4], own[4:], numbers[1], numbers[2], numbers[3])
    value, u, h = own[2], own[3], own[4]
    sums[0] += s * u
    sums[1] += s * value
    sums[2] += s * u * u
    sums[3] += s * h
    if keeps and k < len(kept):
        kept[k] = s * h
    return s * u


def dense_pass(
    storage: Any, rows: Any, count: int, targets: Any, numbers: Any, w: Any, kept: Any, out: Any, totals: Any
) -> None:
    """The fused pass, which holds a row in registers between its two products, and so reads it once.

    `numbers` are the constant and the loss's parameters. Each group writes a row of `out` and of `totals`.
    """
    X, shift = storage
    group, lane, groups = _place()
    last = X.shape[1] - 1
    x, image = cuda.local.array(COUNT, float64), cuda.local.array(COUNT, float64)
    sums = cuda.local.array(SUMS, float64)
    for t in range(COUNT):
        image[t] = 0.0
    for t in range(SUMS):
        sums[t] = 0.0
    for first in range(0, count, groups):
        k = first + group
        row, z = X[_row(rows, min(k, count - 1))], 0.0
        for t in range(COUNT):
            j = lane + LANES * t
            x[t] = row[j if t < COUNT - 4 else min(j, last)]
        for t in range(COUNT):
            j = lane + LANES * t
            if t < COUNT - 4 or j <= last:
                x[t] -= shift[j]
                z += x[t] * w[j]
        z = _group_sum(z)
        if k < count:
            u = _at_row(targets, numbers, k, z, lane == 0, kept, sums)
            for t in range(COUNT if BACKWARD else 0):
                image[t] += u * x[t]
    for t in range(COUNT if BACKWARD else 0):
        if lane + LANES * t <= last:
            out[group, lane + LANES * t] = image[t]
    for t in range(SUMS if lane == 0 else 0):
        totals[group, t] = sums[t]


def any_pass(
    storage: Any, rows: Any, count: int, targets: Any, numbers: Any, w: Any, kept: Any, out: Any, totals: Any
) -> None:
    """The fused pass for rows of any length. Groups add to the rows of `out`, which spread busy columns."""
    group, lane, groups = _place()
    image, sums = out[group % len(out)], cuda.local.array(SUMS, float64)
    for t in range(SUMS):
        sums[t] = 0.0
    for first in range(0, count, groups):
        k = first + group
        i, z = _row(rows, min(k, count - 1)), 0.0
        start, stop = SPAN(storage, i)
        if FORWARD:
            for position in range(start + lane, stop, LANES):
                j, value = ENTRY(storage, i, position)
                z += value * w[j]
            z = _group_sum(z)
        if k < count:
            u = _at_row(targets, numbers, k, z, lane == 0, kept, sums)
            if BACKWARD and u != 0:
                for position in range(start + lane, stop, LANES):
                    j, value = ENTRY(storage, i, position)
                    cuda.atomic.add(image, j, u * value)
    for t in range(SUMS if lane == 0 else 0):
        totals[group, t] = sums[t]


def squared_entry(storage: Any, i: int, position: int) -> tuple[int, float]:
    j, value = PLAIN_ENTRY(storage, i, position)
    return j, value * value


def dense_power_sums(storage: Any, rows: Any, count: int, weights: Any, out: Any) -> None:
    """Each thread takes a column of every len(out)-th row."""
    width = storage[0].shape[1]
    for place in range(cuda.grid(1), len(out) * width, cuda.gridsize(1)):
        strip, j = place // width, place % width
        column, shift = storage[0][:, j], storage[1][j]
        first = second = fourth = 0.0
        for k in range(strip, count, len(out)):
            x = column[_row(rows, k)] - shift
            weighted = _at(weights, k) * x
            first, second, fourth = first + weighted, second + weighted * x, fourth + weighted * x * x * x
        out[strip, 0, j], out[strip, 1, j], out[strip, 2, j] = first, second, fourth


def sparse_power_sums(storage: Any, rows: Any, count: int, weights: Any, out: Any) -> None:
    group, lane, groups = _place()
    sums = out[group % len(out)]
    for k in range(group, count, groups):
        i, s = _row(rows, k), _at(weights, k)
        start, stop = SPAN(storage, i)
        for position in range(start + lane, stop, LANES):
            j, x = ENTRY(storage, i, position)
            cuda.atomic.add(sums, (0, j), s * x)
            cuda.atomic.add(sums, (1, j), s * x * x)
            cuda.atomic.add(sums, (2, j), s * x * x * x * x)


def gather(storage: Any, rows: Any, first: int, roots: Any, places: Any, out: Any) -> None:
    """From row `first` on, write each entry times its row's root to its column's place, if that is not -1."""
    group, lane, groups = _place()
    for k in range(group, len(out), groups):
        i, root = _row(rows, first + k), _at(roots, first + k)
        start, stop = SPAN(storage, i)
        for position in range(start + lane, stop, LANES):
            j, value = ENTRY(storage, i, position)
            if places[j] >= 0:
                out[k, places[j]] = root * value


def sparse_gram(storage: Any, rows: Any, count: int, weights: Any, places: Any, out: Any) -> None:
    """The lower triangle of `Matrix.gram`, but for its last entry."""
    group, lane, groups = _place()
    gram, ones = out[group % len(out)], out.shape[1] - 1
    for k in range(group, count, groups):
        i, s = _row(rows, k), weights[k]
        start, stop = SPAN(storage, i)
        for position in range(start + lane, stop if s else start, LANES):
            j, value = ENTRY(storage, i, position)
            place = places[j]
            if place >= 0:
                cuda.atomic.add(gram, (ones, place), s * value)
                for earlier in range(start, position + 1):
                    column, other = ENTRY(storage, i, earlier)
                    if places[column] >= 0:
                        cuda.atomic.add(gram, (place, places[column]), s * value * other)


def sparse_block_product(storage: Any, rows: Any, V: Any, Z: Any) -> None:
    """Z = A V. The lanes share the columns of V."""
    group, lane, groups = _place()
    for k in range(group, len(Z), groups):
        i = _row(rows, k)
        start, stop = SPAN(storage, i)
        for c in range(lane, Z.shape[1], LANES):
            z = 0.0
            for position in range(start, stop):
                j, value = ENTRY(storage, i, position)
                z += value * V[j, c]
            Z[k, c] = z


def sparse_block_transposed_product(storage: Any, rows: Any, U: Any, out: Any) -> None:
    group, lane, groups = _place()
    image = out[group % len(out)]
    for k in range(group, len(U), groups):
        i = _row(rows, k)
        start, stop = SPAN(storage, i)
        for c in range(lane, U.shape[1], LANES):
            u = U[k, c]
            for position in range(start, stop if u else start):
                j, value = ENTRY(storage, i, position)
                cuda.atomic.add(image, (j, c), u * value)


def total_slack(y: Any, weights: Any, z: Any, change: Any, numbers: Any, out: Any) -> None:
    own, total = cuda.local.array(3, float64), 0.0
    for k in range(cuda.grid(1), len(z), cuda.gridsize(1)):
        own[0] = change[k] / _at(weights, k)
        LOOP(1, y[k:], z[k:], own[:1], own[1:2], own[2:], numbers[0], numbers[1], numbers[2])
        total += _at(weights, k) * own[2]
    out[cuda.grid(1)] = total


def block_rows(Z: Any, constant: Any, y: Any, weights: Any, table: Any, numbers: Any, sums: Any) -> None:
    """Add the constant to each row of Z, and run a block pass's loop on it, as a block of one."""
    for k in range(cuda.grid(1), len(Z), cuda.gridsize(1)):
        z, own = Z[k], sums[k]
        for c in range(len(z)):
            z[c] += constant[c]
        own[0] = own[1] = 0.0
        s = weights[min(k, len(weights) - 1) :]
        LOOP(1, z, y[k:], s, table[k], own, numbers[0], numbers[1], numbers[2])


def add_rows(storage: Any, rows: Any, chosen: Any, places: Any, scales: Any, out: Any) -> None:
    group, lane, groups = _place()
    for k in range(group, len(chosen), groups):
        i, total, scale = _row(rows, chosen[k]), out[places[k]], scales[k]
        start, stop = SPAN(storage, i)
        for position in range(start + lane, stop, LANES):
            j, value = ENTRY(storage, i, position)
            cuda.atomic.add(total, j, scale * value)


def tallies(storage: Any, rows: Any, votes: Any, levels: Any, out: Any) -> None:
    group, lane, groups = _place()
    for k in range(group, len(votes), groups):
        i = _row(rows, k)
        start, stop = SPAN(storage, i)
        for position in range(start + lane, stop, LANES):
            j, value = ENTRY(storage, i, position)
            x, sums = value + levels[j], out[group % len(out), j]
            if x != 0:
                cuda.atomic.add(sums, 0, 1.0)
                cuda.atomic.add(sums, 1, math.frexp(x)[1] - 1.0)
                cuda.atomic.add(sums, 2, abs(x))
                cuda.atomic.add(sums, 3, votes[k] if x > 0 else -votes[k])


def ranges(storage: Any, rows: Any, y: Any, ends: Any, counts: Any) -> None:
    """For each column and class, raise the two `ends` to minus the least entry and to the largest."""
    group, lane, groups = _place()
    for k in range(group, len(y), groups):
        i = _row(rows, k)
        start, stop = SPAN(storage, i)
        for position in range(start + lane, stop, LANES):
            j, value = ENTRY(storage, i, position)
            cuda.atomic.add(counts[group % len(counts), j], y[k], 1.0)
            own = ends[j, y[k]]
            if -value > own[0]:
                cuda.atomic.max(own, 0, -value)
            if value > own[1]:
                cuda.atomic.max(own, 1, value)
