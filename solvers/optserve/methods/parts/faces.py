"""Minimises a quadratic model plus the l1 term, within bounds, on its Hessian.

Coordinate descent finds most of the signs, but crawls when columns are correlated. So each round
after it takes an exact step on the current signs, from a Cholesky factor that is updated as they
change, and then lets in the variables that would gain most.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import EPSILON, Array
from optserve.factors import cholesky
from optserve.jit import bare_formula, inlined, vector_formula, vector_kernel
from optserve.methods.parts.lasso_kernels import (
    Positions,
    Terms,
    add,
    best,
    descend_faces,
    face,
    refit_factor,
    sweep_matrix,
)

_ROUNDS = 200
_ROUGH_ROUNDS = 5
_IDLE_ROUNDS = 3  # With no variable to let in. After so many, only rounding error is left.
_ROUND_WORK = 2e9  # Multiply-adds between two looks at the clock.
_SMALL = 160  # On so few variables the kernel's own factorisation is as quick as LAPACK's.

# The notes: the variables in the factor, the share added to their diagonal, how many may come in at once,
# and the idle rounds that are still allowed.
COUNT, DAMPING, ROOM, PATIENCE = range(4)


class Faces(NamedTuple):
    """The upper Cholesky factor of the variables order[:COUNT]. It holds while the Hessian only grows."""

    factor: Array
    order: Positions
    notes: Array


@vector_formula
def new_faces(most: int) -> Faces:
    """With room for so many variables. What they do not use takes no memory."""
    notes = np.zeros(4)
    # Damping turns a flat direction, along which only the l1 term changes, into a long step to an edge.
    notes[DAMPING] = 4 * EPSILON * (8 + most)
    return Faces(np.empty((most, most)), np.empty(most, np.int64), notes)


def minimise(
    hessian: Array,
    faces: Faces,
    slope: Array,
    x: Array,
    terms: Terms,
    accuracy: float,
    late: Callable[[], bool],
) -> None:
    """Move x, where the model has this slope, until the share `accuracy` of its residual is left."""
    size, rounds = len(x), _ROUNDS if accuracy < 0.01 else _ROUGH_ROUNDS
    enough = begin(hessian, faces, slope, x, terms, accuracy**2, 5 + size // 100)
    if enough and size <= _SMALL:
        descend(hessian, faces, slope, x, terms, enough, rounds)
        return
    for _ in range(rounds if enough else 0):
        _refactor(hessian, faces, free(x, terms))
        if descend(hessian, faces, slope, x, terms, enough, 1) or (size > 500 and late()):
            break


def _refactor(hessian: Array, faces: Faces, wanted: NDArray[np.bool_]) -> None:
    """Factor afresh, if that is quicker than so many changes."""
    factor, order, notes = faces
    chosen, held = np.flatnonzero(wanted), order[: int(notes[COUNT])]
    if (size := len(chosen)) > 100 and size + len(held) - 2 * wanted[held].sum() > 60 + size / 12:
        while not (fresh := cholesky(hessian[chosen].take(chosen, 1), notes[DAMPING])).least_pivot:
            notes[DAMPING] *= 30
            if notes[DAMPING] > 1:
                return
        factor[:size, :size], order[:size], notes[COUNT] = fresh.lower.T, chosen, size


@inlined
@vector_kernel
def free(x: Array, terms: Terms) -> NDArray[np.bool_]:
    out = np.empty(len(x), np.bool_)
    for j in range(len(x)):
        low, high = face(terms, j, x[j])
        out[j] = low < high
    return out


@bare_formula
def _gain(hessian: Array, slope: Array, x: Array, terms: Terms, j: int) -> float:
    """What a variable would gain by moving alone, as its curvature times the move squared."""
    change = best(terms, j, x[j], slope[j], hessian[j, j]) - x[j]
    return float(hessian[j, j] * change * change)


@inlined
@vector_kernel
def begin(
    hessian: Array, faces: Faces, slope: Array, x: Array, terms: Terms, share: float, sweeps: int
) -> float:
    """Sweep, and return that share of the first gains; or 0 if the sweeps have left less."""
    enough, every = 0.0, np.empty(len(x), np.int64)
    for j in range(len(x)):
        enough, every[j] = enough + share * _gain(hessian, slope, x, terms, j), j
    faces.notes[ROOM], faces.notes[PATIENCE] = len(x), _IDLE_ROUNDS
    return 0.0 if sweep_matrix(hessian, slope, x, terms, every, sweeps, enough / 10) else enough


@inlined
@vector_kernel
def descend(
    hessian: Array, faces: Faces, slope: Array, x: Array, terms: Terms, enough: float, rounds: int
) -> bool:
    """Take rounds until the gains add up to `enough`. Says whether that, or all that can be, is done."""
    size, notes, order = len(x), faces.notes, faces.order[: len(x)]
    before, turn, gains, eager = np.empty(size), np.empty(size), np.empty(size), np.empty(size, np.int64)
    for _ in range(rounds):
        count = refit_factor(hessian, faces.factor, order, int(notes[COUNT]), free(x, terms), notes[DAMPING])
        for j in range(size):
            before[j], turn[j] = x[j], 0.0
        most, rise = 10 + int(_ROUND_WORK / (1 + 2 * count * count)), 0.0
        notes[COUNT] = descend_faces(faces.factor, order, count, slope, x, terms, most)
        for j in range(size):
            if x[j] != before[j]:
                add(x[j] - before[j], hessian[j][:size], turn)
        for j in range(size):
            rise += (x[j] - before[j]) * (slope[j] + turn[j] / 2) + terms[0][j] * (abs(x[j]) - abs(before[j]))
            rise -= 1e-14 * abs((x[j] - before[j]) * slope[j])  # So much may be rounding.
        if rise <= 0:
            add(1.0, turn, slope)
        else:
            for j in range(size):
                x[j] = before[j]
            if notes[DAMPING] > 1e-10:
                return True
            notes[COUNT], notes[DAMPING] = 0, 1000 * notes[DAMPING]
        left, total, found, wanted = count - notes[COUNT], 0.0, 0, free(x, terms)
        if left >= most:
            continue
        for j in range(size):
            gains[found], eager[found] = _gain(hessian, slope, x, terms, j), j
            total += gains[found]
            found += gains[found] > 0 and not wanted[j]
        # Every variable that has to leave again costs a step, so let in fewer if many have just left.
        room, taken = max(notes[ROOM] // 2, 4) if left > 0.7 * notes[ROOM] else 2 * notes[ROOM], 0
        for a in range(found):
            better = 0
            for b in range(found if found > room else 0):
                better += gains[b] > gains[a]
            eager[taken] = eager[a]
            taken += better < room
        notes[ROOM], notes[PATIENCE] = max(taken, 4), notes[PATIENCE] - (taken == 0)
        if not total > enough or not notes[PATIENCE]:
            return True
        sweep_matrix(hessian, slope, x, terms, eager[:taken], min(taken, 1), 0.0)
    return False


@vector_formula
def finish(
    hessian: Array, faces: Faces, slope: Array, x: Array, terms: Terms, enough: float, rounds: np.int64
) -> None:
    """`descend` from a start that is near, until no variable is left to let in."""
    faces.notes[ROOM], faces.notes[PATIENCE] = len(x), 1
    descend(hessian, faces, slope, x, terms, enough, int(rounds))
