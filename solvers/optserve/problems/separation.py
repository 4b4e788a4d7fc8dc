"""Finds out whether an unpenalised classifier has no minimum, and says which columns are to blame.

There is none exactly when some direction d has y_i x_i.d >= 0 in every row and > 0 in some. Moving
along d removes the whole loss of those rows, so at a point within `target` of the infimum, a row
that still has more loss than that must have x_i.d = 0. Such rows usually span everything, which
ends the search. Otherwise a small linear program looks for d in what they leave free.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator
from scipy import linalg, sparse

from optserve.arrays import Array
from optserve.linalg import cholesky
from optserve.problems.sampling import draw

if TYPE_CHECKING:
    from optserve.problems.linear import LinearProblem

_MOST_FACTORED = 2048
_ZERO = 1e-8  # A margin this small beside the largest is rounding error.
_PROGRAM_SECONDS = 60.0


def explain(problem: "LinearProblem", x: Array, target: float, rng: Generator) -> str | None:
    direction = _direction(problem, x, target, rng)
    if direction is None:
        return None
    margins = problem.targets.y * problem.design.product(direction)
    if not margins.max() > 0 or margins.min() < -_ZERO * margins.max():
        return None
    separated = int((margins > _ZERO * margins.max()).sum())
    sizes = abs(direction[: problem.width]) * np.sqrt(problem.design.columns.squares)
    blamed = [j for j in np.argsort(-sizes).tolist() if sizes[j] > 0.05 * sizes.max()]
    listed = ", ".join(map(problem.presentation.names.feature, blamed[:8]))
    listed += f" and {len(blamed) - 8} more" if len(blamed) > 8 else ""
    return (
        f"No minimum exists: {'columns' if len(blamed) > 1 else 'column'} {listed} can separate the classes in "
        f"{separated} of {len(margins)} rows without an error in any other, so the loss keeps falling as the "
        f'coefficients grow. Add a penalty, such as "l2": {1 / problem.rows:.1g}.'
    )


def _direction(problem: "LinearProblem", x: Array, target: float, rng: Generator) -> Array | None:
    y, weights = problem.targets.y, problem.targets.weights
    margins = y * problem.design.product(x)
    if margins.min() > 0:
        return x
    if problem.targets.offset is not None:
        margins += y * problem.targets.offset
    # The cap keeps rows that are plainly not being separated, when there are too many for the argument above.
    least_loss = np.minimum(4 * target * problem.total_weight / (1.0 if weights is None else weights), 0.3)
    pinned = margins < -np.log(np.expm1(np.maximum(least_loss, 1e-9)))
    if pinned.all():
        return None
    return _narrow(problem, x, pinned, rng) if problem.size <= _MOST_FACTORED else _wide(problem, pinned)


def _narrow(problem: "LinearProblem", x: Array, pinned: Any, rng: Generator) -> Array | None:
    """Search the null space of the pinned rows."""
    design, rows = problem.design, np.flatnonzero(pinned).astype(np.uint32)
    units = np.sqrt(np.append(design.columns.squares, 1.0)[: problem.size])
    used = units > 0
    if len(rows) > 100 * problem.size:
        some = rows[draw(len(rows), 20 * problem.size, rng)[0]]
        gram = design.take(some).gram(np.ones(len(some)))
        if (gram.diagonal() > 0)[used].all() and cholesky(gram).least_pivot > 1e-6:
            return None
    gram = design.take(rows).gram(np.ones(len(rows)))[np.ix_(used, used)] / np.outer(units[used], units[used])
    values, vectors = linalg.eigh(gram)
    free = vectors[:, values <= 1e-12 * values.max(initial=0.0)]
    basis = np.zeros((problem.size, free.shape[1]))
    basis[used] = free / units[used, None]
    moves = []
    for direction in basis.T:
        move = problem.targets.y * design.product(direction.copy())
        # The direction is null only up to rounding, which shows in what it does to the pinned rows.
        move[abs(move) <= 100 * abs(move[pinned]).max(initial=0.0) + 1e-9] = 0.0
        moves.append(sparse.csr_array(move[None, :]))
    if not any(move.nnz for move in moves):
        return None
    table = sparse.vstack(moves).T.tocsr()
    own = free.T @ (x * units)[used]
    steps = own if (table @ own).min() >= 0 and (table @ own).max() > 0 else _program(table, None)
    return None if steps is None else basis @ steps


def _wide(problem: "LinearProblem", pinned: Any) -> Array | None:
    """With many columns, one that occurs in a single class is the usual cause."""
    design = problem.design
    X = design.matrix.export(np.arange(problem.width, dtype=np.uint32))
    X = sparse.hstack([X, np.ones((len(design), int(design.intercept)))], format="csr")
    signed = sparse.csr_array(sparse.diags_array(problem.targets.y) @ X)
    steps = (signed > 0).sum(axis=0).astype(bool) * 1.0 - (signed < 0).sum(axis=0).astype(bool)
    if steps.any():
        steps /= np.maximum(abs(signed).max(axis=0).toarray().ravel(), 1e-300)
    elif (steps := _program(signed[~pinned], signed[pinned])) is None:
        return None
    if design.intercept:
        steps[-1] -= design.bias(np.append(steps[:-1], 0.0))
    return np.asarray(steps)


def _program(loose: Any, pinned: Any) -> Array | None:
    """Find c that makes `loose @ c` as large as can be between 0 and 1, and `pinned @ c` zero."""
    from scipy.optimize import LinearConstraint, milp  # Slow to import, and seldom needed.

    loose = loose[np.diff(loose.indptr) > 0]
    limits = [LinearConstraint(loose, 0, 1)] + ([] if pinned is None else [LinearConstraint(pinned, 0, 0)])
    gains = np.asarray(loose.sum(axis=0)).ravel()
    found = milp(-gains, constraints=limits, bounds=(-np.inf, np.inf), options={"time_limit": _PROGRAM_SECONDS})
    return found.x if found.fun is not None and found.fun < -0.5 else None
