"""The compiled loop of dual coordinate ascent.

It keeps v = -step A'(weights * dual), from which the coefficients are `_coefficient(v)`. The
intercept is v's last entry, and acts as a column whose squared entries are `intercept_norm`.

Where the loss's conjugate is u * target + bend * u^2 / 2 between two limits, the best value for a
row has a closed form, and the dual is a quadratic on a box. Only then are rows set aside and
sweeps extrapolated.
"""

from typing import Any, NamedTuple

import numpy as np

from optserve.arrays import Array, Indices
from optserve.jit import formula, vector_formula
from optserve.matrices.ahead import fetch_row
from optserve.matrices.passes import Kernel
from optserve.matrices.prefetch import prefetch
from optserve.pointwise import Loop, run

# A row's numbers share one cache line. NORM is negative until the row is first read. PULL is the
# dual's slope at the last visit, and LAST is the dual value at the last extrapolation.
DUAL, TARGET, LOW, HIGH, WEIGHT, NORM, PULL, LAST = range(COLUMNS := 8)

_ASIDE = 2.0  # A row at a limit is set aside if it is pulled outward this many times the typical pull.
_FALL = 30.0  # Every row is visited again once the gap on those in play has fallen this many times.
# Each extrapolation multiplies the rounding error in the one before, which parts v from the dual values.
_MOST_GROWTH = 1e3


class Rule(NamedTuple):
    step: float
    threshold: float
    intercept_norm: float
    bend: float  # Negative if there is no closed form.
    tolerance: float  # Sweeps end once their own estimate of the relative gap is below this,
    visits: int  # or once they have made this many visits.
    reshuffle: bool  # Before every sweep.
    seed: int


@formula
def _coefficient(value: float, threshold: float, box: Array, j: int) -> float:
    value -= min(max(value, -threshold), threshold)
    return min(max(value, box[j, 0]), box[j, 1]) if len(box) else value


@formula
def _conjugate(value: float, threshold: float, box: Array, j: int) -> float:
    w = _coefficient(value, threshold, box, j)
    return w * (value - w / 2) - threshold * abs(w)


@formula
def _shuffle(rows: Indices, out: Indices, seed: int) -> int:
    for place in range(len(rows)):
        seed = seed * 6364136223846793005 + 1442695040888963407
        other = np.uint64((((seed >> 32) & 0xFFFFFFFF) * (place + 1)) >> 32)
        out[place] = out[other]
        out[other] = rows[place]
    return seed


@vector_formula
def _dual_value(table: Array, v: Array, box: Array, rule: Rule) -> float:
    """Times the total weight, and leaving out the intercept."""
    value = 0.0
    for j in range(len(v) - 1):
        value -= _conjugate(v[j], rule.threshold, box, j)
    value /= rule.step
    for k in range(len(table)):
        value -= table[k, WEIGHT] * table[k, DUAL] * (table[k, TARGET] + rule.bend * table[k, DUAL] / 2)
    return value


@vector_formula
def _in_play(order: Indices, table: Array, limit: float) -> int:
    """Drop the rows that are held at a limit by a greater pull than this, and count the rest."""
    kept = 0
    for place in range(len(order)):
        k = order[place]
        pull, edge = table[k, PULL], table[k, HIGH if table[k, PULL] > 0 else LOW]
        order[kept] = k
        kept += (abs(pull) <= limit) | (table[k, DUAL] != edge) | (table[k, LAST] != edge)
    return kept


@vector_formula
def _forget(table: Array, v: Array, last: Array) -> float:
    """Measure the way travelled from here."""
    for k in range(len(table)):
        table[k, LAST] = table[k, DUAL]
    for j in range(len(v)):
        last[j] = v[j]
    return 1.0


@formula
def _fetch_ahead(rows: Indices, table: Array, k: Any) -> None:
    """Apart from `sweep`, whose pickle keys the cache: an intrinsic's is different in every process."""
    prefetch(rows, 4 * k)
    prefetch(table, 8 * COLUMNS * k)


def ascent(span: Kernel, entry: Kernel) -> Kernel:
    @formula
    def add_row(storage: Any, i: int, factor: float, rule: Rule, v: Array) -> None:
        for position in range(*span(storage, i)):
            j, value = entry(storage, i, position)
            v[j] += factor * value
        v[-1] += factor * rule.intercept_norm

    @vector_formula
    def sweep(
        storage: Any,
        rows: Indices,
        order: Indices,
        loop: Loop,
        offset: Array,
        box: Array,
        rule: Rule,
        table: Array,
        v: Array,
    ) -> tuple[float, float, float]:
        """Returns the rows' gaps as it met them, their typical pull, and the change in the dual's sum."""
        y, z, q, old, best = np.empty(1), np.empty(1), np.empty(1), np.empty(1), np.empty(1)
        plain, end, bend = not (rule.threshold or len(box)), len(order) - 1, rule.bend
        gap = pulls = moved = change = 0.0
        for place in range(len(order)):
            _fetch_ahead(rows, table, np.int64(order[min(place + 12, end)]))
            fetch_row(storage, rows[order[min(place + 2, end)]], rows[order[min(place + 6, end)]])
            k = order[place]
            i, u, total = rows[k], table[k, DUAL], 0.0
            if table[k, NORM] < 0:
                for position in range(*span(storage, i)):
                    total += entry(storage, i, position)[1] ** 2
                table[k, NORM], total = total, 0.0
            if plain:
                for position in range(*span(storage, i)):
                    j, value = entry(storage, i, position)
                    total += value * v[j]
            else:
                for position in range(*span(storage, i)):
                    j, value = entry(storage, i, position)
                    total += value * _coefficient(v[j], rule.threshold, box, j)
            total += v[-1] + (offset[k] if len(offset) else 0.0)
            weight, low, high = table[k, WEIGHT], table[k, LOW], table[k, HIGH]
            stiffness = rule.step * weight * (table[k, NORM] + rule.intercept_norm)
            if bend >= 0:
                table[k, PULL] = pull = total - table[k, TARGET] - bend * u
                new = min(max(u + pull / (stiffness + bend + 1e-300), low), high)
                if new == u:
                    continue
                way = min(max(pull / (bend + 1e-300), low - u), high - u)
                gap, pulls, moved = (
                    gap + weight * way * (pull - bend * way / 2),
                    pulls + pull * pull,
                    moved + 1,
                )
            else:
                y[0], z[0], q[0], old[0] = table[k, TARGET], total, stiffness, u
                run(loop, 1, y, z, q, old, best)
                new = best[0]
            table[k, DUAL], change = new, change + weight * (new - u)
            add_row(storage, i, rule.step * weight * (u - new), rule, v)
        return gap, np.sqrt(pulls / max(moved, 1.0)), change

    @vector_formula
    def extrapolate(
        storage: Any,
        rows: Indices,
        order: Indices,
        box: Array,
        rule: Rule,
        table: Array,
        v: Array,
        last: Array,
        dv: Array,
        moves: Array,
    ) -> tuple[float, float]:
        """Go on the way travelled since last time. Returns the change in the dual's sum, and the length."""
        step, bend, threshold, width = rule.step, rule.bend, rule.threshold, len(v) - 1
        for j in range(len(v)):
            dv[j], last[j] = v[j] - last[j], v[j]
        slope = curvature = 0.0
        for place in range(len(order)):
            k = order[place]
            u, weight = table[k, DUAL], table[k, WEIGHT]
            move, table[k, LAST] = u - table[k, LAST], u
            if (move != 0) & ((u == table[k, LOW]) | (u == table[k, HIGH])):
                add_row(storage, rows[k], step * weight * move, rule, dv)
                move = 0.0
            moves[place] = move
            slope -= step * weight * move * (table[k, TARGET] + bend * u)
            curvature += step * weight * bend * move * move
        for j in range(width):
            w = _coefficient(v[j], threshold, box, j)
            slope -= w * dv[j]
            curvature += dv[j] * dv[j] if w or not threshold else 0.0
        share = 1 / rule.intercept_norm if rule.intercept_norm else 0.0
        length = (slope - share * v[-1] * dv[-1]) / (curvature + share * dv[-1] * dv[-1])
        if not 0 < length < _MOST_GROWTH:
            return 0.0, 0.0

        # Values that would pass a limit stop at it, so the move is kept only if it still gains.
        gain = change = 0.0
        for place in range(len(order)):
            k = order[place]
            u, weight = table[k, DUAL], table[k, WEIGHT]
            wanted = u + length * moves[place]
            moves[place] = new = min(max(wanted, table[k, LOW]), table[k, HIGH])
            if new != wanted:
                add_row(storage, rows[k], step * weight * (wanted - new) / length, rule, dv)
            gain -= step * weight * (new - u) * (table[k, TARGET] + bend * (new + u) / 2)
            change += weight * (new - u)
        for j in range(width):
            there = v[j] + length * dv[j]
            gain -= (
                length
                * dv[j]
                * (_coefficient(v[j], threshold, box, j) + _coefficient(there, threshold, box, j))
                / 2
            )
        if not gain > share * length * dv[-1] * (v[-1] + length * dv[-1] / 2):
            return 0.0, 0.0
        for place in range(len(order)):
            table[order[place], DUAL] = moves[place]
        for j in range(len(v)):
            v[j] += length * dv[j]
        return change, length

    def ascend(
        storage: Any,
        rows: Indices,
        order: Indices,
        loop: Loop,
        offset: Array,
        box: Array,
        rule: Rule,
        table: Array,
        v: Array,
    ) -> int:
        """Sweep the rows in `order`, and then those in play. Returns the number of visits."""
        seed, visits, since, imbalance = rule.seed, 0, 0, 0.0
        count, playing, turn = len(order), order.copy(), order.copy()
        last, dv, moves = np.empty(len(v)), np.empty(len(v)), np.empty(len(order))
        for k in range(len(table)):
            imbalance += table[k, WEIGHT] * table[k, DUAL]
        whole, first, before, enough, growth = True, 0.0, 0.0, 0.0, _MOST_GROWTH
        while True:
            if growth >= _MOST_GROWTH:
                growth = _forget(table, v, last)
            if whole:
                # The intercept is the multiplier of the constraint that the dual sums to zero.
                jump = rule.step * rule.intercept_norm * imbalance
                v[-1], last[-1] = v[-1] - jump, last[-1] - jump
            if rule.reshuffle:
                seed = _shuffle(playing[:count], turn, seed)
            visited = turn[:count] if rule.reshuffle else playing[:count]
            gap, typical, change = sweep(storage, rows, visited, loop, offset, box, rule, table, v)
            visits, since, imbalance = visits + count, since + count, imbalance + change
            if visits >= rule.visits:
                return visits
            if whole:
                first, enough = gap, rule.tolerance * _dual_value(table, v, box, rule)
            # The gaps were met before the rows moved, so part of the latest rate of fall is still to show.
            left = gap * np.sqrt(gap / max(before, gap, 1e-300))
            before = gap
            if left + rule.step * rule.intercept_norm * imbalance**2 <= enough:
                return visits
            if 100 * since >= len(v):  # On wide data, short sweeps cost less than a look at every column.
                change, length = extrapolate(
                    storage, rows, playing[:count], box, rule, table, v, last, dv, moves
                )
                imbalance, since, growth = imbalance + change, 0, max(growth * length, 1.0)
                count = _in_play(playing[:count], table, _ASIDE * typical)
            whole = gap <= max(first / _FALL, enough)
            if whole:
                count, playing = len(order), order.copy()

    return ascend
