"""Sweeps of dual coordinate ascent over packed rows, with shrinking and extrapolation.

Each row's conjugate is a parabola between two limits, so the dual is a quadratic on a box. For a loss
with no closed form that parabola is a Newton model, which is made afresh before every sweep.

A round of sweeps is given each row's z in double precision, and works on how far things move from there:
v, the intercept `b`, and each row's aim. Single precision spoils only that distance, so every round
gains further digits. A row's pull is its z less its aim, which is the dual's slope in its value.
"""

from typing import Any, NamedTuple

import numpy as np

from optserve.arrays import Array, Indices
from optserve.jit import bare_formula, formula, vector_kernel
from optserve.matrices.prefetch import prefetch
from optserve.matrices.singles import Singles
from optserve.methods.stochastic.chunks import LANES
from optserve.methods.stochastic.dual_kernels import (
    AIM,
    BEND,
    COLUMNS,
    DUAL,
    HIGH,
    LAST,
    LOW,
    NORM,
    WEIGHT,
    Curved,
    best_value,
    coefficient,
)
from optserve.methods.stochastic.packed_rows import Packed, add, column, dot
from optserve.pointwise import run

_TRUSTED = 0.9  # A change in z over which a Newton model holds, and keeps its dual value feasible.
_HOT = 5.0  # Times the mean, for a row's recent gains.
_FALL = 30.0  # A round that has set rows aside ends soon after the others' gap has fallen this many times.
# Any round ends once the pulls have shrunk this much. Extrapolation subtracts, and so loses digits sooner.
_FINEST, _FINEST_EXTRAPOLATED = 1e-4, 3e-3
_MOST_GROWTH = 1e2  # Each extrapolation multiplies the rounding error in the one before.
_BLOCK = 256


class Round(NamedTuple):
    step: float
    threshold: float
    intercept_rate: float  # How far the intercept falls for each unit of the dual's weighted sum.
    imbalance_cost: float  # Times that sum's square, about what it adds to the gap.
    value: float  # About that of the dual at the start, times the total weight.
    tolerance: float  # It is done once its own estimate of the relative gap is below this.
    visits: int  # It ends after about this many at the latest.
    repeats: int  # The most sweeps of the hot rows that follow each sweep.
    is_near: bool  # Whether z is good enough to set rows aside by.
    reshuffle: bool
    seed: int


class Vectors(NamedTuple):
    """How far v and the coefficients have moved: one array, unless there is an l1 term or a bound."""

    v: Singles
    w: Singles
    first: Array  # What v was at the start, if the two differ. Otherwise it is empty.
    box: Array


@formula
def _inverse(value: float) -> float:
    """Apart, or the compiler would divide after a row's product, when it could do so during it."""
    return 1 / (value + 1e-300)


@formula
def _gap(table: Array, k: int, pull: float) -> float:
    u, bend = table[k, DUAL], table[k, BEND]
    way = min(max(pull * _inverse(bend), table[k, LOW] - u), table[k, HIGH] - u)
    return table[k, WEIGHT] * way * (pull - bend * way / 2)  # type: ignore[no-any-return]


@formula
def _follow(x: Vectors, threshold: float, j: int) -> None:
    first = x.first[j]
    x.w[j] = coefficient(first + x.v[j], threshold, x.box, j) - coefficient(first, threshold, x.box, j)


@formula
def _fetch_ahead(rows: Packed, table: Array, soon: Any, later: Any, reach: int) -> None:
    prefetch(rows.starts, 8 * np.int64(later))
    prefetch(table, 8 * COLUMNS * np.int64(later))
    for byte in range(4 * rows.starts[soon], 4 * rows.starts[soon] + reach, 64):
        prefetch(rows.words, byte)


@bare_formula
def _shuffle(order: Indices, out: Indices, seed: int) -> int:
    """Keeping neighbours together would suit the cache, but can triple the sweeps if rows are correlated."""
    for place in range(len(order)):
        seed = seed * 6364136223846793005 + 1442695040888963407
        other = np.uint64((((seed >> 32) & 0xFFFFFFFF) * (place + 1)) >> 32)
        out[place] = out[other]
        out[other] = order[place]
    return seed


@bare_formula
def _begin(table: Array, z: Array, pulls: Array) -> tuple[float, float, float]:
    """Measure each aim from z. Returns the rows' gaps, their typical pull, and the dual's sum."""
    gap = squares = moving = imbalance = 0.0
    for k in range(len(table)):
        pulls[k] = pull = z[k] - table[k, AIM]
        table[k, AIM], table[k, LAST], own = -pull, table[k, DUAL], _gap(table, k, pull)
        gap, squares, moving = gap + own, squares + pull * pull * (own > 0), moving + (own > 0)
        imbalance += table[k, WEIGHT] * table[k, DUAL]
    return gap, np.sqrt(squares / max(moving, 1.0)), imbalance


@bare_formula
def _remodel(loss: Curved, z: Array, table: Array, room: Array) -> None:
    """Model each row's loss about its aim."""
    aims, slopes, curvatures = room[0], room[1], room[2]
    for first in range(0, len(loss.y), _BLOCK):
        count = min(_BLOCK, len(loss.y) - first)
        for k in range(count):
            i = np.uint64(first + k)
            aims[k] = z[i] + table[i, AIM] + (loss.offset[i] if len(loss.offset) else 0.0)
        run(loss.derivatives, count, loss.y[first:], aims, room[3], slopes, curvatures)
        for k in range(count):
            i, reach = np.uint64(first + k), _TRUSTED * curvatures[k]
            table[i, BEND] = 1 / max(curvatures[k], 1e-100)
            table[i, AIM] += (table[i, DUAL] - slopes[k]) * table[i, BEND]
            table[i, LOW], table[i, HIGH] = slopes[k] - reach, slopes[k] + reach


@bare_formula
def _sweep(
    rows: Packed, order: Indices, rule: Round, table: Array, x: Vectors, b: float,
    loss: Curved, start: Array, pulls: Array, gains: Array, room: Array,
) -> tuple[float, float, float, float]:  # fmt: skip
    """Returns the rows' gaps as it met them, their typical pull, the dual's gain, and its sum's change."""
    end, reach = len(order) - 1, min(4 * len(rows.words) // len(table) + 32, 512)
    gap = squares = moved = gain = change = 0.0
    for place in range(len(order)):
        _fetch_ahead(rows, table, order[min(place + 4, end)], order[min(place + 10, end)], reach)
        k = order[place]
        u, bend, low, high = table[k, DUAL], table[k, BEND], table[k, LOW], table[k, HIGH]
        weight = table[k, WEIGHT]
        stiffness = weight * (rule.step * table[k, NORM] + rule.intercept_rate)
        z = dot(rows, k, x.w) + (b - rule.intercept_rate * change)
        pulls[k] = pull = z - table[k, AIM]
        new = min(max(u + pull * _inverse(stiffness + bend), low), high)
        if len(loss.y) and not low < new < high:
            new = table[k, LOW] = table[k, HIGH] = best_value(loss, k, start[k] + z, stiffness, u, room)
            # The model has failed, so only the order of the pull and of the gain is known.
            table[k, AIM], gains[k], pull = z - stiffness * (new - u), weight * abs(new - u), 1.0
            gap += 2 * gains[k]
        elif new == u:
            gains[k] = 0.0
            continue
        else:
            table[k, AIM] += bend * (new - u)
            gains[k] = weight * (new - u) * (pull - (stiffness + bend) * (new - u) / 2)
            gap += _gap(table, k, pull)
        gain, squares, moved = gain + gains[k], squares + pull * pull, moved + 1
        table[k, DUAL], change = new, change + weight * (new - u)
        add(rows, k, rule.step * weight * (u - new), x.v)
        for entry in range((rows.starts[k + 1] - rows.starts[k]) // rows.size * LANES if len(x.first) else 0):
            _follow(x, rule.threshold, column(rows, k, entry))
    return gap, np.sqrt(squares / max(moved, 1.0)), gain, change


@bare_formula
def _hot(order: Indices, gains: Array, mean: float, heat: Array, out: Indices) -> int:
    """List the rows that keep gaining the most. They are much like others, with which they take turns."""
    count = 0
    for place in range(len(order)):
        k = out[count] = order[place]
        heat[k] = 0.7 * heat[k] + 0.3 / mean * gains[k]
        count += heat[k] > _HOT
    return count


@bare_formula
def _in_play(order: Indices, table: Array, pulls: Array, limit: float) -> int:
    """Drop the rows that are held at a limit by a greater pull than this, and count the rest."""
    kept = 0
    for place in range(len(order)):
        k = order[kept] = order[place]
        edge = table[k, HIGH if pulls[k] > 0 else LOW]
        kept += (abs(pulls[k]) <= limit) | (table[k, DUAL] != edge) | (table[k, LAST] != edge)
    return kept


@bare_formula
def _along(
    is_gram: bool, order: Indices, rule: Round, table: Array, v: Singles, w: Singles, b: float,
    last: Singles, moves: Array, length: float,
) -> tuple[float, float, float]:  # fmt: skip
    """The dual's slope and curvature, and its sum's change, for moves that add length * (v - last) to v."""
    slope = curvature = change = 0.0
    for place in range(len(order)):
        k = order[place]
        move = table[k, WEIGHT] * moves[place]
        slope, change = slope + move * (b - table[k, AIM]), change + move
        curvature += move * table[k, BEND] * moves[place]
        if is_gram:
            slope, curvature = slope + move * v[k], curvature - move * length * (v[k] - last[k])
    cross = square = np.float32(0.0)
    for j in range(0 if is_gram else len(v)):
        way = v[j] - last[j]
        cross, square = cross + w[j] * way, square + way * way
    curvature += np.float64(square) * length * length / rule.step + rule.intercept_rate * change * change
    return slope - np.float64(cross) * length / rule.step, curvature, change


@bare_formula
def _extrapolate(
    rows: Packed, order: Indices, rule: Round, table: Array, x: Vectors, b: float,
    last: Singles, moves: Array, ends: Array, wanted: bool,
) -> tuple[float, float, float]:  # fmt: skip
    """If `wanted`, go on the way travelled since last time, and else only measure it from here.

    Returns the length, the dual's gain, and its sum's change.
    """
    v, length, gain, change, clipped = x.v, 0.0, 0.0, 0.0, False
    for place in range(len(order)):
        k = order[place]
        u = table[k, DUAL]
        moves[place], table[k, LAST] = u - table[k, LAST], u
        if wanted & (moves[place] != 0) & ((u <= table[k, LOW]) | (u >= table[k, HIGH])):
            add(rows, k, -rule.step * table[k, WEIGHT] * moves[place], last)
            moves[place] = 0.0
    if wanted:
        slope, curvature, change = _along(rows.is_gram, order, rule, table, v, x.w, b, last, moves, 1.0)
        length = slope / curvature if 0 < slope < _MOST_GROWTH * curvature else 0.0
        gain, change = length * slope / 2, length * change
    # Values that would pass a limit stop at it, so the move is kept only if it still gains.
    for place in range(len(order) if length else 0):
        k = order[place]
        free = table[k, DUAL] + length * moves[place]
        ends[place] = new = min(max(free, table[k, LOW]), table[k, HIGH])
        moves[place] = new - table[k, DUAL]
        if new != free:
            add(rows, k, rule.step * table[k, WEIGHT] * (new - free) / length, last)
            clipped = True
    if clipped:
        slope, curvature, change = _along(rows.is_gram, order, rule, table, v, x.w, b, last, moves, length)
        gain = slope - curvature / 2
    if not gain > 0:
        length = gain = change = 0.0
    for place in range(len(order) if length else 0):
        k = order[place]
        table[k, DUAL], table[k, AIM] = ends[place], table[k, AIM] + table[k, BEND] * moves[place]
    for j in range(len(v)):
        v[j], last[j] = v[j] + np.float32(length) * (v[j] - last[j]), v[j]
    for j in range(len(x.first) if length else 0):
        _follow(x, rule.threshold, j)
    return length, gain, change


@vector_kernel
def ascend(
    rows: Packed, playing: Indices, rule: Round, table: Array, x: Vectors, loss: Curved, z: Array
) -> tuple[int, float, float, bool]:
    """One round, which uses up `playing`, the rows' order.

    Returns the number of visits, the change in the intercept, about the dual's value, and whether it is done.
    """
    count, seed, value, rate = len(playing), rule.seed, rule.value, rule.intercept_rate
    turn, hot = np.empty(count, np.uint32), np.empty(count, np.uint32)
    moves, ends, pulls, gains = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    last, room, heat = np.zeros(len(x.v), np.float32), np.empty((4, _BLOCK)), np.zeros(count)
    first_gap, first_pull, imbalance = _begin(table, z, pulls)
    # A model's limits are not the loss's, and a row of a Gram matrix that does not move costs nothing.
    is_near, shrinks = rule.is_near and not len(loss.y), not (len(loss.y) or rows.is_gram)
    astray = rule.imbalance_cost * imbalance * imbalance
    done = is_near and first_gap + astray <= rule.tolerance * value
    if is_near and shrinks and astray < first_gap:
        count = _in_play(playing, table, pulls, 1.5 * first_pull)
    visits, since, overtime, growth = 0, 0, 0, 1.0
    b = before = settled = jump = answered = 0.0
    while not done:
        # The intercept is the multiplier of the constraint that the dual sums to zero. It would swing if
        # it moved again before the rows had answered, and crawl if it did not hurry when none does.
        if before <= max(settled, astray):
            unheard = count == len(table) and before < astray and 0.5 < imbalance / answered < 1.5
            jump = 2 * jump if unheard else rate * imbalance
            b, settled, answered = b - jump, (before or first_gap) / 4, imbalance
        _remodel(loss, z, table, room)
        some, gap, typical, mean, heated = playing[:count], 0.0, 0.0, 0.0, 0
        for repeat in range(1 + rule.repeats):
            if rule.reshuffle:
                seed = _shuffle(some, turn, seed)
                some = turn[: len(some)]
            met, pull, gain, change = _sweep(rows, some, rule, table, x, b, loss, z, pulls, gains, room)
            b, imbalance, value = b - rate * change, imbalance + change, value + gain
            visits, since = visits + len(some), since + len(some)
            if not repeat:
                gap, typical, mean = met, pull, gain / max(count, 1) + 1e-300
                heated = _hot(playing[: count if rule.repeats else 0], gains, mean, heat, hot)
            elif not gain > mean * heated / 2:
                break
            some = hot[:heated]
        if not (is_near or before):
            first_gap, first_pull = gap, typical
        # The gaps were met before the rows moved, so part of the latest rate of fall is still to show.
        fall, before = gap / max(before, gap) if before else 0.0, gap
        astray = rule.imbalance_cost * imbalance * imbalance
        left = gap * np.sqrt(max(fall, 0.1)) + astray
        is_whole, is_slow = count == len(table), fall > 0.2
        if not left > rule.tolerance * value * (1.0 if is_whole else 0.4):
            done = is_whole or table[0, BEND] > 0  # At a kink, the least move of a row set aside counts.
            break
        finest = _FINEST_EXTRAPOLATED if is_slow and not rows.is_gram else _FINEST
        # The next round begins with a pass, which is worth putting off while few rows are in play.
        overtime += count if gap <= first_gap / _FALL and not is_whole else 0
        if visits >= rule.visits or typical < finest * first_pull or 6 * overtime > len(table):
            break
        if 100 * since >= len(last):  # On wide data, short sweeps cost less than a look at every column.
            wanted = is_slow and growth < _MOST_GROWTH
            length, gain, change = _extrapolate(
                rows, playing[:count], rule, table, x, b, last, moves, ends, wanted
            )
            b, imbalance, value = b - rate * change, imbalance + change, value + gain
            since, growth = 0, max(growth * length, 1.0)
            count = _in_play(playing[:count], table, pulls, typical) if shrinks and astray < gap else count
    for k in range(len(table)):
        table[k, AIM] += z[k]
    return visits, b, value, done
