"""Kernels that minimise a quadratic plus an l1 term, within bounds.

`terms` is (thresholds, lower, upper). A variable is free if the objective is smooth in it, and a face
is the points that differ only in free variables, on the same side of every kink.
"""

import math

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.jit import bare_formula, formula, vector_formula
from optserve.matrices.column_copies import Store

Terms = tuple[Array, Array, Array]
Positions = NDArray[np.int64]


@formula
def best(terms: Terms, j: int, value: float, slope: float, curvature: float) -> float:
    """The minimiser in one variable."""
    free, threshold = curvature * value - slope, terms[0][j]
    shrunk = (free - min(max(free, -threshold), threshold)) / curvature
    return min(max(shrunk, terms[1][j]), terms[2][j])


@formula
def face(terms: Terms, j: int, value: float) -> tuple[float, float]:
    """The ends of the smooth stretch around a value, which are both that value if it is not free."""
    low, high = terms[1][j], terms[2][j]
    if terms[0][j]:
        low, high = max(low, 0.0) if value >= 0 else low, min(high, 0.0) if value <= 0 else high
    return (low, high) if low < value < high else (value, value)


@bare_formula
def dot(a: Array, b: Array) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@bare_formula
def add(factor: float, a: Array, out: Array) -> None:
    for k in range(len(a)):
        out[k] += factor * a[k]


@bare_formula
def sweep_matrix(
    hessian: Array, slope: Array, x: Array, terms: Terms, order: Positions, sweeps: int, enough: float
) -> bool:
    """Coordinate descent in place on these variables. Says whether a sweep gained at most `enough`."""
    for _ in range(sweeps):
        gain = 0.0
        for j in order:
            new = best(terms, j, x[j], slope[j], hessian[j, j])
            change, x[j] = new - x[j], new
            if change:
                gain += hessian[j, j] * change * change
                add(change, hessian[j][: len(slope)], slope)
        if not gain > enough:
            return True
    return False


@bare_formula
def forward(factor: Array, count: int, right: Array) -> None:
    for i in range(count):
        right[i] /= factor[i, i]
        add(-right[i], factor[i][i + 1 : count], right[i + 1 :])


@bare_formula
def backward(factor: Array, count: int, right: Array) -> None:
    for i in range(count - 1, -1, -1):
        right[i] = (right[i] - dot(factor[i][i + 1 : count], right[i + 1 :])) / factor[i, i]


@bare_formula
def extend(factor: Array, count: int, column: Array, diagonal: float, least: float) -> None:
    """Add a variable to an upper Cholesky factor, given its entries of the matrix."""
    forward(factor, count, column)
    for i in range(count):
        factor[i, count] = column[i]
    factor[count, count] = math.sqrt(max(diagonal - dot(column[:count], column), least))


@bare_formula
def _remove(factor: Array, order: Positions, count: int, place: int, spare: Array) -> None:
    """Take a variable out of an upper Cholesky factor, by Givens rotations."""
    for i in range(place):
        row = factor[i][place:count]
        for k in range(len(row) - 1):
            row[k] = row[k + 1]
    for k in range(place, count):
        spare[k] = factor[place, k]
    for i in range(place + 1, count):
        old, new, rest = factor[i][i:count], factor[i - 1][i - 1 :], spare[i:]
        length = math.sqrt(old[0] * old[0] + rest[0] * rest[0])
        cosine, sine = old[0] / length, rest[0] / length
        for k in range(len(old)):
            a, b = old[k], rest[k]
            new[k], rest[k] = cosine * a + sine * b, cosine * b - sine * a
        order[i - 1] = order[i]


@vector_formula
def refit_factor(
    hessian: Array, factor: Array, order: Positions, count: int, wanted: NDArray[np.bool_], damping: float
) -> int:
    """Turn the factor of the variables order[:count] into that of the wanted ones, and count those."""
    spare, held = np.empty(len(order)), np.zeros(len(order), np.bool_)
    for place in range(count - 1, -1, -1):
        held[order[place]] = True
        if not wanted[order[place]]:
            _remove(factor, order, count, place, spare)
            count -= 1
    for j in range(len(order)):
        if wanted[j] and not held[j]:
            for i in range(count):
                spare[i] = hessian[j, order[i]]
            extend(factor, count, spare, hessian[j, j] * (1 + damping), hessian[j, j] * damping)
            order[count] = j
            count += 1
    return count


@vector_formula
def descend_faces(
    factor: Array, order: Positions, count: int, slope: Array, x: Array, terms: Terms, most: int
) -> int:
    """Move x toward the minimum on its face. A variable that reaches an edge stays there, and leaves the
    factor; after `most` such, give up. Gives the number still in the factor."""
    pull, step, spare = np.empty(len(x)), np.empty(count), np.empty(count)
    for j in range(len(x)):
        pull[j] = -slope[j] - math.copysign(terms[0][j], x[j])
    for _ in range(most):
        for i in range(count):
            step[i] = pull[order[i]]
        forward(factor, count, step)
        backward(factor, count, step)
        length, blocked, edge = 1.0, -1, 0.0
        for i in range(count):
            value = x[order[i]]
            low, high = face(terms, order[i], value)
            end = high if step[i] > 0 else low
            if abs(end - value) < length * abs(step[i]):
                length, blocked, edge = (end - value) / step[i], i, end
        for i in range(count):
            j = order[i]
            low, high = face(terms, j, x[j])
            x[j] = edge if i == blocked else min(max(x[j] + length * step[i], low), high)
            pull[j] *= 1 - length
        if blocked < 0:
            break
        _remove(factor, order, count, blocked, spare)
        count -= 1
    return count


@bare_formula
def column_dot(store: Store, j: int, vector: Array) -> float:
    starts, rows, values = store
    if not len(rows):
        return dot(values[starts[j] : starts[j + 1]], vector)
    # Two sums, so that each addition need not wait for the last.
    even = odd = 0.0
    position, stop = starts[j], starts[j + 1]
    while position + np.uint64(1) < stop:
        even += values[position] * vector[rows[position]]
        odd += values[position + np.uint64(1)] * vector[rows[position + np.uint64(1)]]
        position += np.uint64(2)
    return even + odd + (values[position] * vector[rows[position]] if position < stop else 0.0)


@bare_formula
def column_add(store: Store, j: int, factor: float, vector: Array) -> None:
    starts, rows, values = store
    if not len(rows):
        add(factor, values[starts[j] : starts[j + 1]], vector)
    else:
        for position in range(starts[j], starts[j + 1]):
            vector[rows[position]] += factor * values[position]
