"""The work on the rows of a solve in cache, and how threads share it without the interpreter.

One thread leads. It posts a job, which is cut into fixed parts that any thread may take. So the answer does
not depend on who took which, and nobody waits for a thread that has not started.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.jit import bare_formula, inlined, vector_kernel
from optserve.matrices import singles
from optserve.matrices.singles import Singles, accumulate, dots, integer_gram, squared_length
from optserve.pointwise import Loop, run
from optserve.problems.sampling import uniform
from optserve.simd import LANES, store, zeros
from optserve.spinning import watch

# A plain int would be a type of its own to the compiler, and so have `share` compiled anew for each.
Job: Any = np.int64
# Each row keeps its z, and its t, which is the change in z along the direction. The jobs:
HELP = Job(0)  # Take parts of the leader's jobs, until dismissed.
AIM = Job(1)  # Find t, and sum the curvature along it.
PROBE = Job(2)  # Sum the loss and its derivatives at z + length t, for order = (length,). It reads no row.
MOVE = Job(3)  # Likewise, and keep that z, its curvatures and its gradient.
PREPARE = Job(4)  # Measure the rows, and then move by nothing.
CURVE = Job(5)  # Draw rows and sum their Hessian, for order = (rate, floor, seed) as in `sampling.keep`.

_POSTED, _LEFT, _DONE, _JOB, _UNREAD = range(0, 40, 8)  # Counters, each on a cache line of its own.
_DISMISSED = -1
_BLOCK = 128
_AT_ONCE: Any = np.int64(0)


class Rows(NamedTuple):
    """The problem, in units that make its columns and its first objective of size 1."""

    table: Singles
    loop: Loop
    y: Array
    weights: Array
    ridge: Array


class Room(NamedTuple):
    """What the threads share."""

    counters: NDArray[np.int64]
    order: Array
    direction: Singles
    per_row: Array  # z, t, the weighted curvature, the squared length, and the weight in the Hessian.
    sums: Array  # This and the rest are by part.
    gradients: Singles
    grams: Array
    scratch: Array


def room_for(rows: Rows, parts: int) -> Room:
    (height, width), size = rows.table.shape, len(rows.ridge)
    vectors = singles.empty(parts + 1, width)
    vectors[parts] = 0.0
    by_part = np.zeros((parts, 8)), vectors, np.empty((parts, size, size)), np.zeros((parts, 4, _BLOCK))
    return Room(np.zeros(40, np.int64), np.zeros(3), vectors[parts], np.empty((5, height)), *by_part)


def dismiss(room: Room) -> None:
    room.counters[_POSTED] = _DISMISSED


def _atomic(operation: str) -> Any:
    def change(_: Any, counters: Any, at: Any, value: Any) -> Any:
        """Change a counter in one indivisible step, and return what it held."""

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            data = context.make_array(counters)(context, builder, values[0]).data
            return builder.atomic_rmw(operation, builder.gep(data, [values[1]]), values[2], "seq_cst")

        return types.int64(counters, types.intp, types.int64), emit

    return inlined(intrinsic(change))


_add, _exchange = _atomic("add"), _atomic("xchg")


@bare_formula
def _sweep(rows: Rows, room: Room, job: int, part: int, start: int, stop: int) -> None:
    table, length, gradient, own = rows.table, room.order[0], room.gradients[part], room.scratch[part]
    at, value, u, h = own[0], own[1], own[2], own[3]
    loss = slope = curvature = mass = reach = 0.0
    for j in range(len(gradient)):
        gradient[j] = 0.0
    for first in range(start, stop, _BLOCK):
        count, s = min(_BLOCK, stop - first), rows.weights[first:]
        z, t = room.per_row[0][first:], room.per_row[1][first:]
        kept, squares = room.per_row[2][first:], room.per_row[3][first:]
        if job == AIM:
            dots(table, first, count, room.direction, t)
            for k in range(count):
                curvature += kept[k] * t[k] * t[k]
            continue
        if job == PREPARE:
            for j in range(len(rows.ridge), table.shape[1], LANES):
                for k in range(count):
                    store(table, (first + k, j), table.shape[1] - j, zeros())
            for k in range(count):
                squares[k], t[k] = 1.0 + squared_length(table, first + k), 0.0
        for k in range(count):
            at[k] = z[k] + length * t[k]
        run(rows.loop, count, rows.y[first:], at, value, u, h)
        for k in range(count):
            u[k], h[k] = s[k] * u[k], s[k] * h[k]
            loss += s[k] * value[k]
            slope += u[k] * t[k]
            curvature += h[k] * t[k] * t[k]
        if job != PROBE:
            for k in range(count):
                z[k], kept[k] = at[k], h[k]
                mass += h[k]
                reach += h[k] * squares[k]
            accumulate(table, first, count, u, gradient)
    sums = room.sums[part]
    sums[0], sums[1], sums[2], sums[3], sums[4] = loss, slope, curvature, mass, reach


@bare_formula
def _draw(room: Room, start: int, stop: int, chosen: NDArray[np.uint32], weights: Array) -> int:
    rate, floor, seed = room.order[0], room.order[1], np.uint64(room.order[2])
    curvatures, squares, drawn = room.per_row[2][start:], room.per_row[3][start:], room.per_row[4][start:]
    for k in range(stop - start):
        chance = min(rate * (curvatures[k] + floor) * squares[k], 1.0)
        drawn[k] = curvatures[k] / chance if uniform(seed, start + k) < chance else 0.0
    count = 0
    for k in range(stop - start):
        chosen[count], weights[count] = start + k, drawn[k]
        count += drawn[k] > 0
    return count


@inlined
@vector_kernel
def share(rows: Rows, room: Room, job: int) -> tuple[float, float, float, float, float]:
    """Have a job done. Returns the loss, its two derivatives along t, and two sums that a draw needs."""
    counters, parts, count = room.counters, len(room.sums), len(rows.y)
    each, awaited = -(-count // (parts * _BLOCK)) * _BLOCK, _POSTED if job == HELP else _DONE
    if job != HELP:
        counters[_JOB], counters[_DONE] = job, 0
        _exchange(counters, _LEFT, parts)
        _add(counters, _POSTED, 1)
    while True:
        seen = _add(counters, awaited, 0)
        if seen == (_DISMISSED if job == HELP else parts):
            break
        part = parts - _add(counters, _LEFT, -1)
        if part >= parts:
            watch(counters[awaited:], seen, counters[_UNREAD:], _AT_ONCE)
            continue
        start, stop = min(part * each, count), min((part + 1) * each, count)
        if counters[_JOB] == CURVE:
            chosen, weights = np.empty(each, np.uint32), np.empty(each)
            chosen = chosen[: _draw(room, start, stop, chosen, weights)]
            gram = integer_gram(rows.table, chosen, weights, 1.0, chosen, rows.ridge)
            for i in range(len(gram)):
                for j in range(i + 1):
                    room.grams[part, i, j] = gram[i, j]
        else:
            _sweep(rows, room, counters[_JOB], part, start, stop)
        _add(counters, _DONE, 1)
    a = b = c = d = e = 0.0
    for sums in room.sums:
        a, b, c, d, e = a + sums[0], b + sums[1], c + sums[2], d + sums[3], e + sums[4]
    return a, b, c, d, e
