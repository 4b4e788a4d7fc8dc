"""A linear model's loss on a store of its columns, and the line search on it."""

from typing import NamedTuple

import numpy as np

from optserve.arrays import Array
from optserve.jit import bare_formula, inlined, vector_formula, vector_kernel
from optserve.matrices.column_copies import Store
from optserve.methods.parts.lasso_kernels import Positions, Terms, column_add, column_dot
from optserve.pointwise import Loop, run
from optserve.problems.bounds import Strengths

_BLOCK = 512


class Rows(NamedTuple):
    """With an intercept, one of the store's columns is of ones."""

    store: Store
    y: Array
    shares: Array  # The weights, all above 0, adding up to 1.
    offset: Array


class Fit(NamedTuple):
    """The rows at some x. Slopes and curvatures are multiplied by the shares."""

    z: Array
    slopes: Array
    curvatures: Array
    sums: Array  # The means of the loss, its squared slope and its curvature.


class Model(NamedTuple):
    """The quadratic model but for its Hessian, with an entry for each member. Any intercept is the first."""

    start: Array
    gradient: Array  # Of the smooth part, at the start.
    ridge: Array
    terms: Terms
    goal: Array  # The minimiser, once it has been found.


@vector_formula
def new_fit(height: int) -> Fit:
    return Fit(np.empty(height), np.empty(height), np.empty(height), np.empty(3))


@inlined
@vector_kernel
def model_at(penalty: Strengths, members: Positions, x: Array, v: Array) -> Model:
    """v is minus the gradient of the loss."""
    parts = np.empty((7, len(members)))
    for a, j in enumerate(members):
        parts[0, a], parts[1, a], parts[2, a] = x[j], penalty.l2[j] * x[j] - v[j], penalty.l2[j]
        parts[3, a], parts[4, a], parts[5, a] = penalty.l1[j], penalty.lower[j], penalty.upper[j]
        parts[6, a] = x[j]
    return Model(parts[0], parts[1], parts[2], (parts[3], parts[4], parts[5]), parts[6])


@inlined
@vector_kernel
def evaluate(rows: Rows, loop: Loop, members: Positions, x: Array, fit: Fit) -> None:
    """Fill in the fit at x, which is zero but for the members. `loop` gives the loss's derivatives."""
    z, values = fit.z, np.empty(min(_BLOCK, len(fit.z)))
    for i in range(len(z)):
        z[i] = rows.offset[i] if len(rows.offset) else 0.0
    used, count = np.empty(len(members), np.int64), 0
    for j in members:
        used[count] = j
        count += x[j] != 0
    _add_columns(rows.store, used[:count], x, z)
    loss = spread = curvature = 0.0
    for first in range(0, len(z), _BLOCK):
        count, s = min(_BLOCK, len(z) - first), rows.shares[first:]
        u, h = fit.slopes[first:], fit.curvatures[first:]
        run(loop, count, rows.y[first:], z[first:], values, u, h)
        for i in range(count):
            loss += s[i] * values[i]
            spread += s[i] * u[i] * u[i]
            u[i] *= s[i]
            h[i] *= s[i]
            curvature += h[i]
    fit.sums[0], fit.sums[1], fit.sums[2] = loss, spread, curvature


@inlined
@vector_kernel
def search(
    rows: Rows, loop: Loop, members: Positions, model: Model, loss: float, x: Array, fit: Fit
) -> tuple[float, float, float]:
    """Armijo's rule toward the model's goal, from a start with this mean loss.

    Gives the length, or 0 if none would do; the objective; and the decrease that the model's slope predicts.
    """
    start, goal, l1, length, predicted, before = model.start, model.goal, model.terms[0], 1.0, 0.0, loss
    for a in range(len(members)):
        predicted += model.gradient[a] * (goal[a] - start[a]) + l1[a] * (abs(goal[a]) - abs(start[a]))
        before += (model.ridge[a] / 2 * abs(start[a]) + l1[a]) * abs(start[a])
    while length > 1e-9:
        penalty = 0.0
        for a in range(len(members)):
            x[members[a]] = value = goal[a] if length == 1 else start[a] + length * (goal[a] - start[a])
            penalty += (model.ridge[a] / 2 * abs(value) + l1[a]) * abs(value)
        evaluate(rows, loop, members, x, fit)
        if fit.sums[0] + penalty <= before * (1 + 1e-12) + 1e-4 * length * min(predicted, 0.0):
            return length, fit.sums[0] + penalty, -predicted
        length /= 2
    for a in range(len(members)):
        x[members[a]] = start[a]
    return 0.0, before, -predicted


@bare_formula
def _add_columns(store: Store, chosen: Positions, x: Array, vector: Array) -> None:
    """vector += x[j] times column j, for the chosen j. Dense ones go in fours, to read the vector less."""
    starts, rows, values = store
    fours = 0 if len(rows) else len(chosen) - len(chosen) % 4
    for k in range(0, fours, 4):
        a, b = values[starts[chosen[k]] :], values[starts[chosen[k + 1]] :]
        c, d = values[starts[chosen[k + 2]] :], values[starts[chosen[k + 3]] :]
        p, q, r, s = x[chosen[k]], x[chosen[k + 1]], x[chosen[k + 2]], x[chosen[k + 3]]
        for i in range(len(vector)):
            vector[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i]
    for j in chosen[fours:]:
        column_add(store, j, x[j], vector)


@inlined
@vector_kernel
def pulls(store: Store, chosen: Positions, vector: Array, out: Array) -> None:
    """out[j] = minus the product of column j and the vector, for the chosen j."""
    starts, rows, values = store
    fours = 0 if len(rows) else len(chosen) - len(chosen) % 4
    for k in range(0, fours, 4):
        a, b = values[starts[chosen[k]] :], values[starts[chosen[k + 1]] :]
        c, d = values[starts[chosen[k + 2]] :], values[starts[chosen[k + 3]] :]
        p = q = r = s = 0.0
        for i in range(len(vector)):
            p += a[i] * vector[i]
            q += b[i] * vector[i]
            r += c[i] * vector[i]
            s += d[i] * vector[i]
        out[chosen[k]], out[chosen[k + 1]], out[chosen[k + 2]], out[chosen[k + 3]] = -p, -q, -r, -s
    for j in chosen[fours:]:
        out[j] = -column_dot(store, j, vector)
