"""Coordinate descent on a quadratic model, through a single-precision copy of its weighted columns.

The gradient is exact, so rounding costs only a share of the step, and a model is good for three digits.
The intercept is always at its best for the coefficients, as if the columns were centred with the rows'
curvatures for weights. That takes no dense column, and sparse ones stay sparse.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, Indices
from optserve.jit import bare_formula, formula, inlined, vector_formula, vector_kernel
from optserve.matrices.column_copies import Store
from optserve.matrices.singles import Singles
from optserve.methods.parts.faces import Faces, finish, new_faces
from optserve.methods.parts.lasso_kernels import (
    Positions,
    backward,
    best,
    dot,
    extend,
    face,
    forward,
)
from optserve.methods.parts.stored_rows import Model

FINEST = 1e-6  # The least share of the first sweep's gain that is worth reaching.
_MEMORY = 10  # Sweeps that Anderson's extrapolation combines.
_REST = 4  # A variable that is held with room to spare is looked at once in so many sweeps.
_LANES = 64  # Full columns are padded to a multiple of this, which spares their loops a slow tail.
_ROUNDING = 1e-6  # Of a column's square: the least curvature that single precision can tell from none.
_ONE = np.uint64(1)


class Weighed(NamedTuple):
    """A store's columns, with each row times the root of its curvature, and then brought to length 1."""

    starts: NDArray[np.uint64]
    rows: Indices
    values: Singles
    norms: Array  # Negative for a column that has not been weighed.
    sums: Array  # Of each column's entries times their rows' curvatures.


class Block(NamedTuple):
    """Members that are solved for together after each sweep, being too alike to settle one by one."""

    places: Positions  # Among the members.
    gram: Array  # Of their weighted columns. It is overwritten.
    faces: Faces
    heat: Array  # Unless it is empty, it is given how much each member was still moving at the end.


@vector_formula
def no_block() -> Block:
    return Block(np.empty(0, np.int64), np.empty((0, 0)), new_faces(0), np.empty(0))


@formula
def _padded(height: int) -> int:
    return (height + _LANES - 1) // _LANES * _LANES


@inlined
@vector_kernel
def unweighed(store: Store, height: int) -> Weighed:
    """With room for every column that the store has room for. What is not used takes no memory."""
    (starts, rows, values), length = store, _padded(height)
    if not len(rows):
        starts = np.empty(len(starts), np.uint64)
        for j in range(len(starts)):
            starts[j] = j * length
    singles = np.empty(len(values) if len(rows) else (len(starts) - 1) * length, np.float32)
    return Weighed(starts, rows, singles, np.full(len(starts) - 1, -1.0), np.empty(len(starts) - 1))


@inlined
@vector_kernel
def weigh(store: Store, members: Positions, roots: Array, weighed: Weighed) -> None:
    """Add the members that it lacks."""
    (starts, rows, values), entries = store, np.empty(len(roots))
    for j in members:
        if weighed.norms[j] >= 0:
            continue
        column, total, squares = values[starts[j] : starts[j + 1]], 0.0, 0.0
        if len(rows):
            owners = rows[starts[j] :]
            for k in range(len(column)):
                entries[k] = column[k] * roots[owners[k]]
                total += entries[k] * roots[owners[k]]
        else:
            for k in range(len(column)):
                entries[k] = column[k] * roots[k]
                total += entries[k] * roots[k]
        for k in range(len(column)):
            squares += entries[k] * entries[k]
        weighed.norms[j], weighed.sums[j] = math.sqrt(squares), total
        copy, scale = weighed.values[weighed.starts[j] : weighed.starts[j + 1]], 1 / math.sqrt(squares or 1.0)
        for k in range(len(column)):  # Subnormal numbers are slow.
            copy[k] = entries[k] * scale if abs(entries[k] * scale) > 1e-12 else 0.0
        for k in range(len(column), len(copy)):
            copy[k] = 0.0


@bare_formula
def _add(weighed: Weighed, j: int, factor: np.float32, image: Singles) -> None:
    starts, rows, values = weighed.starts, weighed.rows, weighed.values
    if len(rows):
        for position in range(starts[j], starts[j + 1]):
            image[rows[position]] += factor * values[position]
    else:
        column = values[starts[j] :]
        for i in range(len(image)):
            image[i] += factor * column[i]


@bare_formula
def _add_and_dot(weighed: Weighed, last: int, factor: np.float32, j: int, image: Singles) -> float:
    """Add a multiple of the last column to the image, and return its product with column j."""
    starts, rows, values = weighed.starts, weighed.rows, weighed.values
    a = b = c = d = np.float32(0)
    if not len(rows):
        old, new = values[starts[last] :], values[starts[j] :]
        for i in range(len(image)):
            image[i] += factor * old[i]
            a += image[i] * new[i]
        return float(a)
    if factor:
        _add(weighed, last, factor, image)
    # Four sums, so that each addition need not wait for the last.
    p, stop, two, three = starts[j], starts[j + 1], np.uint64(2), np.uint64(3)
    while p + three < stop:
        a += values[p] * image[rows[p]]
        b += values[p + _ONE] * image[rows[p + _ONE]]
        c += values[p + two] * image[rows[p + two]]
        d += values[p + three] * image[rows[p + three]]
        p += two + two
    while p < stop:
        a += values[p] * image[rows[p]]
        p += _ONE
    return float(a + b + c + d)


@bare_formula
def _mixture(moves: Array, count: int, newest: int, products: Array, factor: Array, shares: Array) -> None:
    """The shares, adding up to 1, that make the shortest combination of the first `count` moves."""
    for i in range(count):
        products[i, newest] = products[newest, i] = dot(moves[i], moves[newest])
    for i in range(count):
        for k in range(i):
            shares[k] = products[i, k]
        extend(factor, i, shares, products[i, i] * (1 + 1e-8), products[i, i] * 1e-8)
    for i in range(count):
        shares[i] = 1.0
    forward(factor, count, shares)
    total = dot(shares[:count], shares)
    backward(factor, count, shares)
    for i in range(count):
        shares[i] /= total


@bare_formula
def _leap(
    shares: Array, count: int, history: NDArray[np.floating], newest: int, out: NDArray[np.floating]
) -> None:
    """The combination of the history, less its newest entry."""
    last = history[newest]
    for k in range(len(out)):
        out[k] = 0.0
    for i in range(count):
        share, row = out.dtype.type(shares[i]), history[i]
        for k in range(len(out) * (i != newest)):
            out[k] += share * (row[k] - last[k])


@inlined
@vector_kernel
def sweep(
    weighed: Weighed,
    members: Positions,
    height: int,
    intercept: tuple[int, float],
    model: Model,
    block: Block,
    limits: tuple[int, float, float],
) -> tuple[float, float, float]:
    """Find the model's goal. `intercept` is 1 if the first member is one, or else 0; and its curvature.

    After each sweep comes Anderson's extrapolation, kept to the face and taken only if it is lower.
    `limits` are the most sweeps; and the share of the first one's gain, and the gain, that are enough.
    Gives the last one's gain, the sweeps that a digit took, and the entries read.
    """
    start, ridge, terms, x, size = model.start, model.ridge, model.terms, model.goal, len(members)
    (sweeps, share, enough), hot = limits, block.places
    own, level = intercept
    root = math.sqrt(max(level, 1e-300)) if own else math.inf
    length = height if len(weighed.rows) else _padded(height)
    parts, singles = np.zeros((5 + 2 * _MEMORY, size)), np.zeros((2, length), np.float32)
    gradient, levels, curvatures, waits, leap = parts[0], parts[1], parts[2], parts[3], parts[4]
    steps, moves, image, turn = parts[5 : 5 + _MEMORY], parts[5 + _MEMORY :], singles[0], singles[1]
    images, small = np.empty((_MEMORY, length), np.float32), np.empty((3, _MEMORY, _MEMORY))
    few = np.empty((5, len(hot)))
    pull, unit = model.gradient[0] / root if own else 0.0, 0.0
    for a in range(own, size):
        square, levels[a] = weighed.norms[members[a]] ** 2, weighed.sums[members[a]] / root
        gradient[a] = model.gradient[a] - pull * levels[a]
        curvatures[a] = max(square - levels[a] * levels[a], _ROUNDING * square) + ridge[a] or 1.0
        change = best(terms, a, x[a], gradient[a], curvatures[a]) - x[a]
        unit += curvatures[a] * change * change
    for k, a in enumerate(hot):
        for m in range(len(hot)):
            block.gram[k, m] -= levels[a] * levels[hot[m]]
        block.gram[k, k] = curvatures[a] * (1 + _ROUNDING)
        few[2, k], few[3, k], few[4, k] = terms[0][a], terms[1][a], terms[2][a]
    # The image is of the move, in units that keep it in range.
    unit, mean, first, gain, read, done = math.sqrt(unit), 0.0, 0.0, 0.0, 0.0, 0
    while done < sweeps and unit > 0:
        slot, count, gain, last, factor = done % _MEMORY, min(done + 1, _MEMORY), 0.0, members[own], 0.0
        is_whole = done % _REST == 0
        for a in range(own, size):
            change = 0.0
            if is_whole or not waits[a]:
                j, norm = members[a], weighed.norms[members[a]]
                slope = gradient[a] + ridge[a] * (x[a] - start[a]) - levels[a] * mean
                slope += unit * norm * _add_and_dot(weighed, last, np.float32(factor), j, image)
                new = best(terms, a, x[a], slope, curvatures[a])
                change, x[a] = new - x[a], new
                last, factor, waits[a] = j, change * (norm / unit), not new and abs(slope) < 0.9 * terms[0][a]
                mean += change * levels[a]
                gain += curvatures[a] * change * change
                read += weighed.starts[j + 1] - weighed.starts[j]
            steps[slot, a], moves[slot, a] = x[a], math.sqrt(curvatures[a]) * change
        first, done = first or gain, done + 1
        if not gain > max(max(share, FINEST) * first, enough):
            break
        _add(weighed, last, np.float32(factor), image)
        for k, a in enumerate(hot):
            product = (
                _add_and_dot(weighed, last, np.float32(0), members[a], image) * weighed.norms[members[a]]
            )
            few[0, k] = gradient[a] + ridge[a] * (x[a] - start[a]) - levels[a] * mean + unit * product
            few[1, k] = x[a]
        if len(hot):
            finish(block.gram, block.faces, few[0], few[1], (few[2], few[3], few[4]), gain / 100, np.int64(3))
        for k, a in enumerate(hot):
            change, x[a], steps[slot, a], j = few[1, k] - x[a], few[1, k], few[1, k], members[a]
            _add(weighed, j, np.float32(change * weighed.norms[j] / unit), image)
            mean, read = mean + change * levels[a], read + (weighed.starts[j + 1] - weighed.starts[j])
        for i in range(length):
            images[slot, i] = image[i]
        _mixture(moves, count, slot, small[0], small[1], small[2, 0])
        if count == 1:
            continue
        _leap(small[2, 0], count, steps, slot, leap)
        _leap(small[2, 0], count, images, slot, turn)
        rise = shift = 0.0
        for a in range(own, size):
            low, high = face(terms, a, x[a])
            wanted = x[a] + leap[a]
            leap[a] = new = min(max(wanted, low), high)
            if new != wanted:
                _add(weighed, members[a], np.float32((new - wanted) * weighed.norms[members[a]] / unit), turn)
            shift += (new - x[a]) * levels[a]
            rise += (new - x[a]) * (gradient[a] + ridge[a] * ((new + x[a]) / 2 - start[a]))
            rise += terms[0][a] * (abs(new) - abs(x[a]))
        bend = 0.0
        for i in range(length):
            bend += np.float64(turn[i]) * (image[i] + turn[i] / 2)
        if rise + unit * unit * bend < shift * (mean + shift / 2):
            mean += shift
            for a in range(own, size):
                x[a] = leap[a]
            for i in range(length):
                image[i] += turn[i]
    for a in range(len(block.heat) if done > 1 else 0):
        block.heat[a] = moves[(done - 1) % _MEMORY, a] ** 2 + moves[(done - 2) % _MEMORY, a] ** 2
    if own:
        x[0] -= (pull + mean) / root
    return gain, done / min(max(math.log10(first / gain) / 2 if gain else 16, 0.25), 16), read
