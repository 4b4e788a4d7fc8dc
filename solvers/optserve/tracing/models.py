"""The two ways in which the kernel minimises the quadratic model on a working set."""

import math
from typing import NamedTuple

import numpy as np

from optserve.arrays import Array
from optserve.jit import bare_formula, vector_formula
from optserve.matrices.column_copies import Store
from optserve.methods.parts.column_sweeps import Weighed, no_block, sweep, weigh
from optserve.methods.parts.faces import COUNT, DAMPING, Faces, finish, new_faces
from optserve.methods.parts.lasso_kernels import Positions, backward, column_add, forward, sweep_matrix
from optserve.methods.parts.stored_grams import build
from optserve.methods.parts.stored_rows import Model

_DAMPING = 1e-11  # Generous, as the factor is updated many times.
_ROUNDS = 50
_SWEEP_WORK = 1e9  # Multiply-adds between two looks at the signal to stop.


class Hessian(NamedTuple):
    """Of the working set, for the rows' curvatures as they were when it was begun."""

    curvatures: Array
    matrix: Array
    diagonal: Array  # Without the ridge.
    faces: Faces
    built: Positions  # Its one entry counts the members that are in the matrix.


@vector_formula
def new_hessian(height: int, most: int) -> Hessian:
    """With room for so many members. What they do not use takes no memory."""
    return Hessian(
        np.empty(height), np.empty((most, most)), np.empty(most), new_faces(most), np.zeros(1, np.int64)
    )


@bare_formula
def begin(hessian: Hessian, curvatures: Array) -> None:
    hessian.built[0], hessian.faces.notes[COUNT], hessian.faces.notes[DAMPING] = 0, 0, _DAMPING
    for i in range(len(curvatures)):
        hessian.curvatures[i] = curvatures[i]


@vector_formula
def by_faces(
    store: Store,
    members: Positions,
    intercept: int,
    hessian: Hessian,
    model: Model,
    size: float,
    target: float,
) -> None:
    """Find the model's goal by exact steps on faces. `size` is that of the objective.

    Where the factor would have to be made anew, sweeps come first: with a ridge they may reach `target`.
    """
    x, slope, ridge, terms = model.goal, model.gradient.copy(), model.ridge, model.terms
    count, matrix, notes, enough = len(x), hessian.matrix, hessian.faces.notes, target
    if hessian.built[0] < count:
        build(store, members, hessian.built[0], hessian.curvatures, matrix)
    for a in range(hessian.built[0], count):
        hessian.diagonal[a] = matrix[a, a]
    hessian.built[0] = count
    for a in range(count):
        matrix[a, a] = hessian.diagonal[a] + ridge[a] or 1.0
        enough = min(enough, target * ridge[a] / matrix[a, a]) if a >= intercept else enough
    if notes[COUNT] or not (
        enough and sweep_matrix(matrix, slope, x, terms, np.arange(count), count // 8, enough)
    ):
        finish(matrix, hessian.faces, slope, x, terms, 1e-26 * size, np.int64(_ROUNDS))


@vector_formula
def refine(store: Store, members: Positions, hessian: Hessian, model: Model, v: Array, dual: Array) -> None:
    """Correct the dual values for how far their v is, in the free variables, from what the penalty wants."""
    factor, order, notes = hessian.faces
    count = int(notes[COUNT])
    step, moved = np.empty(count), np.zeros(len(dual))
    for i in range(count):
        a = order[i]
        step[i] = (
            v[members[a]] - model.ridge[a] * model.goal[a] - math.copysign(model.terms[0][a], model.goal[a])
        )
    forward(factor, count, step)
    backward(factor, count, step)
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
    weighed: Weighed,
    model: Model,
    accuracy: tuple[float, float, float],
) -> tuple[bool, float]:
    """Find the model's goal, as far as `sweep` can, or until the gain has fallen to the share `accuracy[2]`.

    Says whether the slopes are off by at most the share `accuracy[0]` of their thresholds, or by what costs
    the ridge `accuracy[1]`. Also gives the entries read.
    """
    roots, total, by_l1, by_l2, entries = np.empty(len(curvatures)), 0.0, 0.0, math.inf, 0.0
    for i in range(len(roots)):
        roots[i] = math.sqrt(curvatures[i])
        total += curvatures[i]
    weigh(store, members[intercept:], roots, weighed)
    for a in range(intercept, len(members)):
        j = members[a]
        square = weighed.norms[j] * weighed.norms[j] + model.ridge[a] or 1.0
        by_l1 += model.terms[0][a] * model.terms[0][a] / square if model.start[a] else 0.0
        by_l2, entries = min(by_l2, model.ridge[a] / square), entries + (store[0][j + 1] - store[0][j])
    enough = max(by_l1 * accuracy[0] * accuracy[0], by_l2 * accuracy[1])
    most = min(20 + int(_SWEEP_WORK / (entries + 5 * len(roots))), 2000)
    gain, _, read = sweep(
        weighed, members, len(roots), (intercept, total), model, no_block(), (most, accuracy[2], enough)
    )
    return gain <= enough, read
