"""The quadratic model on a working set, and the two ways in which the kernel minimises it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import EPSILON, Array
from optserve.jit import bare_formula, vector_formula
from optserve.methods.parts.lasso_kernels import (
    Positions,
    Store,
    Terms,
    add,
    backward,
    best,
    column_add,
    descend_faces,
    face,
    forward,
    measure_columns,
    refit_factor,
    sweep_columns,
    sweep_matrix,
)
from optserve.problems.bounds import Strengths

_DAMPING = 1e-11  # It turns a flat direction into a long step to an edge.
_ROUNDS = 50
_BLOCK = 256
_SPARSE_BLOCK = 2048
_SWEEP_WORK = 1e9  # Multiply-adds between two looks at the signal to stop.

BUILT, FACTORED = 0, 1


class Hessian(NamedTuple):
    """Of the working set, for the rows' curvatures as they were when it was begun."""

    curvatures: Array
    matrix: Array
    diagonal: Array  # Without the ridge.
    factor: Array
    order: Positions
    counts: Positions  # How many variables are BUILT into the matrix, and how many are FACTORED.


class Model(NamedTuple):
    """The model but for its Hessian, with an entry for each member. Any intercept is the first."""

    start: Array
    gradient: Array  # Of the smooth part, at the start.
    ridge: Array
    terms: Terms
    goal: Array  # The minimiser, once it has been found.


@vector_formula
def model_at(penalty: Strengths, members: Positions, x: Array, v: Array) -> Model:
    """v is minus the gradient of the loss."""
    parts = np.empty((7, len(members)))
    for a, j in enumerate(members):
        parts[0, a], parts[1, a], parts[2, a] = x[j], penalty.l2[j] * x[j] - v[j], penalty.l2[j]
        parts[3, a], parts[4, a], parts[5, a], parts[6, a] = (
            penalty.l1[j],
            penalty.lower[j],
            penalty.upper[j],
            x[j],
        )
    return Model(parts[0], parts[1], parts[2], (parts[3], parts[4], parts[5]), parts[6])


@vector_formula
def new_hessian(height: int, most: int) -> Hessian:
    """With room for so many members. What they do not use takes no memory."""
    matrix, factor, order = np.empty((most, most)), np.empty((most, most)), np.empty(most, np.int64)
    return Hessian(np.empty(height), matrix, np.empty(most), factor, order, np.zeros(2, np.int64))


@bare_formula
def begin(hessian: Hessian, curvatures: Array) -> None:
    hessian.counts[BUILT] = hessian.counts[FACTORED] = 0
    for i in range(len(curvatures)):
        hessian.curvatures[i] = curvatures[i]


@vector_formula
def build(store: Store, members: Positions, hessian: Hessian) -> None:
    """Add the members that the matrix lacks."""
    first, count, matrix = hessian.counts[BUILT], len(members), hessian.matrix
    if first == count:
        return
    for a in range(first, count):
        for b in range(count):
            matrix[a, b] = 0.0
    if len(store[1]):
        _sparse_rows(store, members, first, hessian.curvatures, matrix)
    else:
        _dense_rows(store, members, first, hessian.curvatures, matrix)
    for a in range(first, count):
        hessian.diagonal[a] = matrix[a, a]
        for b in range(a):
            matrix[b, a] = matrix[a, b]
    hessian.counts[BUILT] = count


@vector_formula
def _dense_rows(store: Store, members: Positions, first: int, curvatures: Array, matrix: Array) -> None:
    starts, _, values = store
    count = len(members)
    for top in range(0, len(curvatures), _BLOCK):
        height = min(_BLOCK, len(curvatures) - top)
        plain, weighed = np.empty((count, height)), np.empty((count - first, height))
        these = curvatures[top:]
        for a in range(count):
            column, copy = values[np.int64(starts[members[a]]) + top :], plain[a]
            for i in range(height):
                copy[i] = column[i]
            for i in range(height if a >= first else 0):
                weighed[a - first, i] = column[i] * these[i]
        term = np.dot(weighed, plain.T)
        for a in range(first, count):
            add(1.0, term[a - first], matrix[a])


@vector_formula
def _sparse_rows(store: Store, members: Positions, first: int, curvatures: Array, matrix: Array) -> None:
    """A block of rows at a time is turned into rows again, each with its members in rising order."""
    (starts, rows, values), count, one = store, len(members), np.uint64(1)
    firsts, lasts = np.empty(count, np.uint64), np.empty(count, np.uint64)
    for a in range(count):
        lasts[a] = starts[members[a]]
    for top in range(0, len(curvatures), _SPARSE_BLOCK):
        height = min(_SPARSE_BLOCK, len(curvatures) - top)
        ends, low, high = np.zeros(height + 2, np.uint64), np.uint64(top), np.uint64(top + height)
        for a in range(count):
            position, stop = lasts[a], starts[members[a] + 1]
            firsts[a] = position
            while position < stop and rows[position] < high:
                ends[rows[position] - low + one + one] += one
                position += one
            lasts[a] = position
        for i in range(height):
            ends[i + 2] += ends[i + 1]
        owners, entries = np.empty(np.int64(ends[-1]), np.uint32), np.empty(np.int64(ends[-1]))
        for a in range(count):
            for position in range(firsts[a], lasts[a]):
                row = rows[position] - low + one
                owners[ends[row]], entries[ends[row]] = a, values[position]
                ends[row] += one
        for i in range(height):
            stop = ends[i + 1]
            while stop > ends[i] and owners[stop - one] >= first:
                owner, factor = owners[stop - one], entries[stop - one] * curvatures[top + i]
                for position in range(ends[i], stop):
                    matrix[owner, owners[position]] += factor * entries[position]
                stop -= one


@vector_formula
def by_faces(hessian: Hessian, model: Model, intercept: int, size: float, target: float) -> None:
    """Find the model's goal by exact steps on faces. `size` is that of the objective.

    Where the factor would have to be made anew, sweeps come first: with a ridge they may reach `target`.
    """
    x, slope, ridge, terms = model.goal, model.gradient.copy(), model.ridge, model.terms
    count, matrix, counts, enough = len(x), hessian.matrix, hessian.counts, target
    free: NDArray[np.bool_] = np.empty(count, np.bool_)
    every, before = np.arange(count), np.empty(count)
    for a in range(count):
        matrix[a, a] = hessian.diagonal[a] + ridge[a] or 1.0
        enough = min(enough, target * ridge[a] / matrix[a, a]) if a >= intercept else enough
    if enough and not counts[FACTORED] and sweep_matrix(matrix, slope, x, terms, every, count // 8, enough):
        return
    order = hessian.order[:count]
    for _ in range(_ROUNDS):
        for a in range(count):
            low, high = face(terms, a, x[a])
            free[a], before[a] = low < high, x[a]
        factored = refit_factor(matrix, hessian.factor, order, counts[FACTORED], free, _DAMPING)
        counts[FACTORED] = descend_faces(hessian.factor, order, factored, slope, x, terms, count + 1)
        for a in range(count):
            if x[a] != before[a]:
                add(x[a] - before[a], matrix[a][:count], slope)
        eager = 0
        for a in range(count):
            low, high = face(terms, a, x[a])
            change = best(terms, a, x[a], slope[a], matrix[a, a]) - x[a]
            if low == high and matrix[a, a] * change * change > 1e-26 * size:
                every[eager] = a
                eager += 1
        if not eager:
            return
        sweep_matrix(matrix, slope, x, terms, every[:eager], min(eager, 1), 0.0)


@vector_formula
def refine(store: Store, members: Positions, hessian: Hessian, model: Model, v: Array, dual: Array) -> None:
    """Correct the dual values for how far their v is, in the free variables, from what the penalty wants."""
    count, order = hessian.counts[FACTORED], hessian.order
    step, moved = np.empty(count), np.zeros(len(dual))
    for i in range(count):
        a = order[i]
        step[i] = (
            v[members[a]] - model.ridge[a] * model.goal[a] - math.copysign(model.terms[0][a], model.goal[a])
        )
    forward(hessian.factor, count, step)
    backward(hessian.factor, count, step)
    for i in range(count):
        column_add(store, members[order[i]], step[i], moved)
    for i in range(len(dual)):
        dual[i] += hessian.curvatures[i] * moved[i]


@vector_formula
def by_sweeps(
    store: Store,
    members: Positions,
    intercept: int,
    curvatures: Array,
    model: Model,
    accuracy: tuple[float, float, float],
) -> int:
    """Find the model's goal as `minimise_on_columns` does.

    It ends when the slopes are off by the share `accuracy[0]` of their thresholds, or by what costs the ridge
    `accuracy[1]`, or when the gain has fallen to the share `accuracy[2]`. Returns the sweeps made.
    """
    x, slope, ridge, terms = model.goal, model.gradient.copy(), model.ridge, model.terms
    count, roots = len(members) - intercept, np.empty(len(curvatures))
    total = 0.0
    for i in range(len(roots)):
        roots[i] = math.sqrt(curvatures[i])
        total += curvatures[i]
    copied = _weighed(store, members[intercept:], roots)
    levels, squares = measure_columns(copied, roots)
    height = math.sqrt(total) if intercept else math.inf
    pull, first, by_l1, by_l2 = slope[0] / height, 0.0, 0.0, math.inf
    own = (terms[0][intercept:], terms[1][intercept:], terms[2][intercept:])
    ridge, slope, start = ridge[intercept:], slope[intercept:], x[intercept:]
    for a in range(count):
        levels[a] /= height
        slope[a] -= pull * levels[a]
        squares[a] = max(squares[a] - levels[a] * levels[a], EPSILON * squares[a]) + ridge[a] or 1.0
        change = best(own, a, start[a], slope[a], squares[a]) - start[a]
        first += squares[a] * change * change
        by_l1 += own[0][a] * own[0][a] / squares[a] if start[a] else 0.0
        by_l2 = min(by_l2, ridge[a] / squares[a])
    share = max(max(by_l1 * accuracy[0] * accuracy[0], by_l2 * accuracy[1]) / first, accuracy[2])
    most = 20 + int(_SWEEP_WORK / (len(copied[2]) + 5 * len(roots)))
    arrays = (start, slope, levels, ridge, squares)
    w, level, sweeps, _ = sweep_columns(copied, len(roots), arrays, own, min(most, 2000), min(share, 0.1))
    for a in range(count):
        start[a] = w[a]
    x[0] -= (pull + level) / height
    return sweeps


@vector_formula
def _weighed(store: Store, members: Positions, roots: Array) -> Store:
    """A copy of these columns, with each row multiplied by its root."""
    starts, rows, values = store
    firsts = np.zeros(len(members) + 1, np.uint64)
    for a in range(len(members)):
        firsts[a + 1] = firsts[a] + (starts[members[a] + 1] - starts[members[a]])
    total = np.int64(firsts[-1])
    owners, entries = np.empty(total if len(rows) else 0, np.uint32), np.empty(total)
    for a in range(len(members)):
        source, copy = values[starts[members[a]] :], entries[firsts[a] : firsts[a + 1]]
        if len(rows):
            these, kept = rows[starts[members[a]] :], owners[firsts[a] :]
            for k in range(len(copy)):
                kept[k], copy[k] = these[k], source[k] * roots[these[k]]
        else:
            for k in range(len(copy)):
                copy[k] = source[k] * roots[k]
    return firsts, owners, entries
