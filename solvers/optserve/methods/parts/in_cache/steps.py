"""The steps of a solve in cache: sub-sampled Newton, with directions made conjugate (Polak-Ribiere)."""

import math

import numpy as np

from optserve.arrays import Array
from optserve.jit import bare_formula, vector_kernel
from optserve.methods.parts.in_cache.jobs import AIM, CURVE, MOVE, PREPARE, PROBE, Room, Rows, share
from optserve.problems.sampling import FLOOR
from optserve.simd import LANES, load, total, zeros

_MOST_STEPS, _MOST_PROBES = 40, 20
_ROWS_PER_VARIABLE = 12
# A Hessian is built anew, from so many times the rows, after a step that left this share of the decrement.
_GROWTH, _SLOW = 2.5, 0.15
_DRIFT, _GROWTH_ADRIFT, _SLOW_ADRIFT = 1.2, 1.3, 0.05  # The same, once the objective has fallen so far.
_NEAR = 0.01  # A step that promises less of the objective needs no line search.
_FLATTENED = 0.3
_LEAST_PIVOT = 1e-7
_VANISHED = 1e-3  # Below this objective there may be no minimum, which is for exact steps to find out.
_ROUNDING = 1e-10


@bare_formula
def _dot(a: Array, b: Array, count: int) -> float:
    """Of their first entries."""
    sums, rest = zeros(), count % LANES
    for j in range(0, count - rest, LANES):
        sums = sums + load(a, j, LANES) * load(b, j, LANES)
    return float(total(sums + load(a, count - rest, rest) * load(b, count - rest, rest)))


@bare_formula
def _factor(grams: Array, ridge: Array, lower: Array) -> float:
    """Cholesky's factor of the parts' sum and the ridge, and the least pivot as a share of its diagonal."""
    least = 1.0
    for j in range(len(ridge)):
        for i in range(j, len(ridge)):
            entry = ridge[j] if i == j else 0.0
            for part in range(len(grams)):
                entry += grams[part, i, j]
            left = entry - _dot(lower[i], lower[j], j)
            if i == j:
                least = min(least, left / entry if entry > 0 else 0.0)
                lower[j, j] = math.sqrt(max(left, _LEAST_PIVOT * entry, _LEAST_PIVOT**2))
            else:
                lower[i, j] = left / lower[j, j]
    return least


@bare_formula
def _solve(lower: Array, right: Array, out: Array) -> float:
    """Returns the Newton decrement."""
    for i in range(len(right)):
        out[i] = (right[i] - _dot(lower[i], out, i)) / lower[i, i]
    for i in range(len(right) - 1, -1, -1):
        out[i] = value = out[i] / lower[i, i]
        for j in range(i):
            out[j] -= value * lower[i, j]
    return _dot(right, out, len(right)) / 2


@bare_formula
def _collect(room: Room, ridge: Array, x: Array, gradient: Array) -> tuple[float, float]:
    """Add up the gradient. Returns the penalty, and about the gap that the gradient alone would prove."""
    penalty = gap = 0.0
    for j in range(len(x)):
        gradient[j] = ridge[j] * x[j]
        penalty += gradient[j] * x[j] / 2
        for part in range(len(room.sums)):
            gradient[j] += room.gradients[part, j]
        gap += gradient[j] ** 2 / (2 * (ridge[j] or ridge[0]))
    return penalty, gap


@bare_formula
def _turn(
    room: Room, ridge: Array, x: Array, guess: Array, kept: float, direction: Array
) -> tuple[float, float]:
    """Set the direction, exactly as the rows will see it. Returns the penalty's two derivatives along it."""
    pull = stiffness = 0.0
    for j in range(len(x)):
        room.direction[j] = kept * direction[j] - guess[j]
        direction[j] = room.direction[j]
        pull += ridge[j] * direction[j] * x[j]
        stiffness += ridge[j] * direction[j] ** 2
    return pull, stiffness


@vector_kernel
def descend(
    rows: Rows, room: Room, x: Array, lower: Array, tolerance: float, proving: bool, seed: int
) -> tuple[float, float, float]:
    """Move x towards the minimum, and leave the last Hessian's factor in `lower`.

    Returns that Hessian's least pivot and its thinning, and the passes made.
    """
    size, count, ridge, order = len(x), len(rows.y), rows.ridge, room.order
    gradient, before, guess, direction = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    loss, _, _, mass, reach = share(rows, room, PREPARE)
    wanted, pivot, thinning, passes = float(_ROWS_PER_VARIABLE * size), 0.0, 1.0, 2.0
    built_at = last = decrement = math.inf
    for step in range(_MOST_STEPS):
        gradient, before = before, gradient
        penalty, gap = _collect(room, ridge, x, gradient)
        objective = loss + penalty
        goal, rate, is_adrift = tolerance * objective, 1.0, built_at > _DRIFT * objective
        if gap <= goal or objective < _VANISHED or not reach > 0:
            break
        if step:
            decrement = _solve(lower, gradient, guess)
            rate = decrement / last
            # A proof from the Hessian takes as long as the two steps that may make it needless.
            if (decrement * thinning <= goal < gap * rate**2) if proving else decrement <= goal:
                break
        if rate > (_SLOW_ADRIFT if is_adrift else _SLOW if wanted < count else math.inf):
            wanted *= 1.0 if step == 0 else _GROWTH_ADRIFT if is_adrift else _GROWTH
            order[1], order[2] = FLOOR * mass / count, seed + step
            order[0] = wanted / (reach + order[1] * count * (size + 1)) if wanted < count else math.inf
            share(rows, room, CURVE)
            pivot, thinning, built_at = _factor(room.grams, ridge, lower), max(count / wanted, 1.0), objective
            decrement, kept, passes = _solve(lower, gradient, guess), 0.0, passes + 1 / thinning
        else:
            kept = max((2 * decrement - _dot(before, guess, size)) / (2 * last), 0.0)
            kept = kept if kept * _dot(gradient, direction, size) < decrement else 0.0
        pull, stiffness = _turn(room, ridge, x, guess, kept, direction)
        slope, last, passes = _dot(gradient, direction, size), decrement, passes + 2
        length = -slope / (share(rows, room, AIM)[2] + stiffness)
        low, high = 0.0, math.inf
        for _ in range(_MOST_PROBES if -slope * length > _NEAR * objective or rate > 2 * _SLOW else 0):
            order[0] = length
            value, first, second, _, _ = share(rows, room, PROBE)
            first += pull + length * stiffness
            fell = value + penalty + length * (pull + length * stiffness / 2) <= objective
            low, high = (length, high) if fell and first < 0 else (low, length)
            newton = length - first / (second + stiffness)
            if fell and abs(first) <= -_FLATTENED * slope:
                length = newton if low <= newton <= min(high, 2 * length) else length
                break
            length = min(newton, 4 * length) if fell and low < newton < high else (low + high) / 2
        order[0] = length
        loss, _, _, mass, reach = share(rows, room, MOVE)
        if not loss + penalty + length * (pull + length * stiffness / 2) <= objective * (1 + _ROUNDING):
            break
        for j in range(size):
            x[j] += length * direction[j]
    return pivot, thinning, passes
