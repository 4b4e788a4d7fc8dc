"""Solvers for the program on a few rows, given their Gram matrix.

Each changes the weights p in place, keeping every group's sum, and keeps the scores v up to date.
"""

import math

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import EPSILON, Array
from optserve.jit import formula, vector_formula, vector_kernel

Whole = NDArray[np.intp]

# Of a diagonal entry. It lets rows that depend on one another share a factor: the step along their
# dependence comes out huge, and so ends where one of them loses its weight.
_DAMPING = 1e-13


_PLACE = 2**16 - 1


@vector_kernel
def normalise(
    gram: Array, linear: Array, p: Array, v: Array, least: float, noise: float
) -> tuple[float, float]:
    """Scale so that a typical row has length 1, as the solvers assume. Gives the scores' noise and spread."""
    typical = mass = 0.0
    low, high, lowest, highest = linear[0], linear[0], v[0], v[0]
    for i in range(len(p)):
        typical, mass = typical + p[i] * gram[i, i], mass + p[i]
        low, high, lowest, highest = (
            min(low, linear[i]),
            max(high, linear[i]),
            min(lowest, v[i]),
            max(highest, v[i]),
        )
    factor = 1 / max(typical / mass, least, (high - low) / 4, 1e-300)
    for i in range(len(p)):
        v[i] *= factor
        for j in range(len(p)):
            gram[i, j] *= factor
    return factor * max(noise, 4 * EPSILON * max(highest, -lowest)), factor * (highest - lowest)


@vector_kernel
def restore(groups: Whole, before: Array, p: Array, v: Array) -> Array:
    """Give each group the sum that it had before. Gives by how much each idle row's score is too high."""
    sums, excess = np.zeros((3, 2)), np.empty(len(p))
    for i in range(len(p)):
        sums[0, groups[i]] += before[i]
        sums[1, groups[i]] += p[i]
        sums[2, groups[i]] += p[i] * v[i]
    for i in range(len(p)):
        group = groups[i]
        p[i] *= sums[0, group] / sums[1, group]
        excess[i] = np.inf if p[i] else v[i] - sums[2, group] / sums[1, group]
    return excess


@formula
def _keyed(value: float, place: int) -> int:
    """An integer that sorts as the value does and ends in the place, since its maximum vectorises."""
    bits = np.float64(value).view(np.int64)
    return (bits ^ (bits >> 63) & (2**63 - 1)) & ~_PLACE | place  # type: ignore[return-value]


@vector_kernel
def exchange(gram: Array, groups: Whole, p: Array, v: Array, tolerance: float, steps: int) -> bool:
    """Move weight between two rows at a time, paired by the gain (Fan, Chen and Lin, 2005).

    The groups take turns. It tells whether the scores came within the tolerance.
    """
    count, turns, idle = len(p), groups.max() + 1, 0
    diagonal, levels = np.empty(count), np.zeros(2)
    for i in range(count):
        diagonal[i] = gram[i, i]
    for step in range(steps):
        group, key = step % turns, _keyed(-np.inf, 0)
        level = levels[group]  # Measured from it, close scores differ in the digits that a key keeps.
        for i in range(count):
            key = max(key, _keyed(level - v[i] if groups[i] == group else -np.inf, i))
        taker, key = key & _PLACE, 0
        levels[group] = level = v[taker]
        taken, own = gram[taker], diagonal[taker]
        for i in range(count):
            slope = v[i] - level
            gain = slope * slope / max(diagonal[i] + own - 2 * taken[i], 1e-15)
            key = max(
                key, _keyed(gain if (groups[i] == group) & (p[i] > 0) & (slope > tolerance) else -1.0, i)
            )
        idle = 0 if key else idle + 1
        if idle == turns:
            return True
        if key:
            giver = key & _PLACE
            given = gram[giver]
            size = min(
                (v[giver] - level) / (2 * max(diagonal[giver] + own - 2 * taken[giver], 1e-15)), p[giver]
            )
            p[giver] -= size
            p[taker] += size
            for i in range(count):
                v[i] += 2 * size * (taken[i] - given[i])
    return False


@vector_formula
def _forward(U: Array, size: int, z: Array) -> None:
    """Overwrite z with the solution of U' y = z."""
    for i in range(size):
        z[i] = factor = z[i] / U[i, i]
        row, rest = U[i, i + 1 : size], z[i + 1 : size]
        for j in range(len(rest)):
            rest[j] -= factor * row[j]


@vector_formula
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@vector_formula
def _combine(gram: Array, rows: Whole, factors: Array, out: Array) -> None:
    """The sum of these rows, each times its factor. Four at a time, they share the traffic to `out`."""
    out[:] = 0.0
    for k in range(len(rows) % 4):
        row, factor = gram[rows[k]], factors[k]
        for j in range(len(out)):
            out[j] += factor * row[j]
    for k in range(len(rows) % 4, len(rows), 4):
        a, b, c, d = gram[rows[k]], gram[rows[k + 1]], gram[rows[k + 2]], gram[rows[k + 3]]
        fa, fb, fc, fd = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
        for j in range(len(out)):
            out[j] += fa * a[j] + fb * b[j] + fc * c[j] + fd * d[j]


@vector_formula
def _remove(U: Array, size: int, place: int) -> None:
    """Take a column out of the factor, and rotate it back to a triangle."""
    for i in range(size):
        row = U[i, max(place, i - 1) : size]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(place, size - 1):
        upper, lower = U[i, i : size - 1], U[i + 1, i : size - 1]
        length = math.hypot(upper[0], lower[0])
        cosine, sine = upper[0] / length, lower[0] / length
        for j in range(len(upper)):
            upper[j], lower[j] = cosine * upper[j] + sine * lower[j], cosine * lower[j] - sine * upper[j]


@vector_kernel
def pivot(gram: Array, groups: Whole, p: Array, v: Array, tolerance: float, steps: int) -> None:
    """An active-set method, after Wolfe (1976): exact in finitely many steps, also on degenerate rows.

    It minimises over the rows that have weight, drops one whose weight would turn negative, and else
    takes in the lowest row. Adding 1 to the Gram matrix within each group changes nothing while the sums
    are kept, and makes it definite on rows that are affinely independent; U is that matrix's factor.
    """
    count = len(p)
    U, active, change = np.empty((count, count)), np.empty(count, np.intp), np.empty(count)
    ones, step, levels, sums = np.empty((2, count)), np.empty(count), np.empty(2), np.empty(2)
    size = factored = 0
    for i in range(count):
        if p[i] > 0:
            active[size], size = i, size + 1
    settled = False
    for _ in range(steps):
        levels[:], sums[:] = 0.0, 0.0
        for k in range(size):
            levels[groups[active[k]]] += v[active[k]]
            sums[groups[active[k]]] += 1
        for group in range(2):
            levels[group] /= max(sums[group], 1.0)
        if settled:
            entering, depth = -1, tolerance
            for i in range(count):
                if p[i] == 0 and levels[groups[i]] - v[i] > depth:
                    entering, depth = i, levels[groups[i]] - v[i]
            if entering < 0:
                return
            active[size], size = entering, size + 1
        while factored < size:
            j = active[factored]
            for k in range(factored):
                step[k] = gram[j, active[k]] + (groups[j] == groups[active[k]])
            _forward(U, factored, step)
            for k in range(factored):
                U[k, factored] = step[k]
            left = gram[j, j] + 1 - _dot(step[:factored], step[:factored])
            U[factored, factored] = math.sqrt(max(left, 0.0) + _DAMPING * (gram[j, j] + 1))
            factored += 1

        # The Newton step, with each group's indicator projected out so that its sum is kept.
        for k in range(size):
            group = groups[active[k]]
            step[k], ones[0, k], ones[1, k] = (levels[group] - v[active[k]]) / 2, 1 - group, group
        _forward(U, size, step)
        for group in range(2):
            if sums[group]:
                own = ones[group, :size]
                _forward(U, size, own)
                if group and sums[0]:
                    share = _dot(own, ones[0, :size]) / _dot(ones[0, :size], ones[0, :size])
                    for k in range(size):
                        own[k] -= share * ones[0, k]
                share = _dot(own, step[:size]) / _dot(own, own)
                for k in range(size):
                    step[k] -= share * own[k]
        for k in range(size - 1, -1, -1):
            step[k] = (step[k] - _dot(U[k, k + 1 : size], step[k + 1 : size])) / U[k, k]

        _combine(gram, active[:size], step, change)
        slope, curvature, length, leaving = 0.0, 0.0, np.inf, -1
        for k in range(size):
            i, d = active[k], step[k]
            slope += d * (levels[groups[i]] - v[i])
            if d < 0 and p[i] < -d * length:
                length, leaving = p[i] / -d, k
        for k in range(size):
            curvature += step[k] * change[active[k]]
        if settled and not step[size - 1] > 0:
            return  # The row that came in would leave at once: rounding is all that is left.
        if slope < 2 * curvature * length or leaving < 0 or not slope > 0:
            length, leaving = slope / (2 * curvature) if slope > 0 and curvature > 0 else 0.0, -1
        for k in range(size):
            p[active[k]] = 0.0 if k == leaving else max(p[active[k]] + length * step[k], 1e-300)
        for j in range(count):
            v[j] += 2 * length * change[j]
        settled = leaving < 0
        if not settled:
            _remove(U, size, leaving)
            size = factored = size - 1
            for k in range(leaving, size):
                active[k] = active[k + 1]
