"""One pass of dual coordinate ascent, over the rows as they are stored.

It keeps v = -step A'(weights * dual), from which the coefficients are `coefficient(v)`. The
intercept is v's last entry, and acts as a column whose squared entries are `intercept_norm`.

Where the loss's conjugate is u * target + bend * u^2 / 2 between two limits, the best value for a
row has a closed form.
"""

from typing import Any, NamedTuple

import numpy as np

from optserve.arrays import Array, Indices
from optserve.jit import formula
from optserve.matrices.ahead import fetch_row
from optserve.matrices.passes import Kernel
from optserve.matrices.prefetch import prefetch
from optserve.pointwise import Loop, run

# A row's numbers share one cache line. AIM is the z, less any offset, at which its dual value is the best,
# and moves by BEND for each unit of that value. NORM is negative until the row is first read. LAST is the
# dual value at the last extrapolation.
DUAL, AIM, LOW, HIGH, WEIGHT, NORM, BEND, LAST = range(COLUMNS := 8)


class Rule(NamedTuple):
    step: float
    threshold: float
    intercept_norm: float


class Curved(NamedTuple):
    """A loss with no closed form. For any other, the vectors are empty."""

    derivatives: Loop
    best: Loop  # `dual_step_loop`
    y: Array
    offset: Array


@formula
def best_value(loss: Curved, k: int, z: float, stiffness: float, u: float, room: Array) -> float:
    room[0, 0], room[1, 0], room[2, 0] = z + (loss.offset[k] if len(loss.offset) else 0.0), stiffness, u
    run(loss.best, 1, loss.y[k:], room[0], room[1], room[2], room[3])
    return room[3, 0]  # type: ignore[no-any-return]


@formula
def coefficient(value: float, threshold: float, box: Array, j: int) -> float:
    value -= min(max(value, -threshold), threshold)
    return min(max(value, box[j, 0]), box[j, 1]) if len(box) else value


@formula
def _fetch_ahead(rows: Indices, table: Array, k: Any) -> None:
    prefetch(rows, 4 * k)
    prefetch(table, 8 * COLUMNS * k)


def ascent(span: Kernel, entry: Kernel) -> Kernel:
    def ascend(
        storage: Any,
        rows: Indices,
        order: Indices,
        loss: Curved,
        box: Array,
        rule: Rule,
        table: Array,
        v: Array,
    ) -> None:
        room = np.empty((4, 1))
        plain, end, imbalance = not (rule.threshold or len(box)), len(order) - 1, 0.0
        for k in range(len(table)):
            imbalance += table[k, WEIGHT] * table[k, DUAL]
        # The intercept is the multiplier of the constraint that the dual sums to zero.
        v[-1] -= rule.step * rule.intercept_norm * imbalance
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
                    total += value * coefficient(v[j], rule.threshold, box, j)
            total += v[-1]
            stiffness = rule.step * table[k, WEIGHT] * (table[k, NORM] + rule.intercept_norm)
            if len(loss.y):
                new = best_value(loss, k, total, stiffness, u, room)
            else:
                new = u + (total - table[k, AIM]) / (stiffness + table[k, BEND] + 1e-300)
                new = min(max(new, table[k, LOW]), table[k, HIGH])
                table[k, AIM] += table[k, BEND] * (new - u)
            if new != u:
                table[k, DUAL], factor = new, rule.step * table[k, WEIGHT] * (u - new)
                for position in range(*span(storage, i)):
                    j, value = entry(storage, i, position)
                    v[j] += factor * value
                v[-1] += factor * rule.intercept_norm

    return ascend
