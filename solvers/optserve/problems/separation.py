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
from optserve.factors import cholesky
from optserve.problems.sampling import draw

if TYPE_CHECKING:
    from optserve.problems.linear import LinearProblem

_MOST_FACTORED = 2048
_ZERO = 1e-8  # A margin this small beside the largest is rounding error.
_PROGRAM_SECONDS = 60.0
_PIECES = 64


def explain(problem: "LinearProblem", x: Array, target: float, rng: Generator) -> str | None:
    direction = _direction(problem, x, target, rng)
    if direction is None or not (separated := _separated(problem, direction)):
        return None
    sizes = abs(direction[: problem.width]) * np.sqrt(problem.design.columns.squares)
    blamed = [j for j in np.argsort(-sizes).tolist() if sizes[j] > 0.01 * sizes.max()]
    # Columns that separate each on its own are the clearest account, where there are any.
    if (lone := _lone(problem, np.flatnonzero(sizes > _ZERO * sizes.max()))) is not None:
        blamed, separated = np.flatnonzero(lone[: problem.width]).tolist(), _separated(problem, lone)
    listed = ", ".join(map(problem.presentation.names.feature, blamed[:8]))
    listed += f" and {len(blamed) - 8} more" if len(blamed) > 8 else ""
    return (
        f"No minimum exists: column{'s' * (len(blamed) > 1)} {listed} can separate the classes in "
        f"{separated} of {problem.rows} rows without an error in any other, so the loss keeps falling as the "
        f'coefficients grow. Add a penalty, such as "l2": {1 / problem.rows:.1g}.'
    )


def _separated(problem: "LinearProblem", direction: Array) -> int:
    """How many rows gain along a direction; 0 if any row loses. This check is the proof."""
    margins = problem.targets.y * problem.design.product(direction)
    return int((margins > _ZERO * margins.max()).sum()) if margins.min() >= -_ZERO * margins.max() else 0


def _lone(problem: "LinearProblem", columns: Any) -> Array | None:
    """A direction made of those of these columns whose entries, times y, all have one sign."""
    matrix, steps = problem.design.matrix, np.zeros(problem.size)
    # Dense columns are copied a few at a time, to spare memory.
    pieces = min(len(columns), _PIECES) if matrix.row_length >= matrix.width else 1
    for chunk in np.array_split(columns, pieces) if len(columns) else ():
        part = matrix.export(chunk.astype(np.uint32))
        signed = np.sign(part.data) * np.repeat(problem.targets.y, np.diff(part.indptr))
        votes, count, size = (
            np.bincount(part.indices, v, len(chunk)) for v in (signed, abs(signed), abs(part.data))
        )
        steps[chunk] = np.where((abs(votes) == count) & (count > 0), votes / size, 0.0)
    return _uncentered(problem, steps) if steps.any() else None


def _uncentered(problem: "LinearProblem", steps: Array) -> Array:
    """The solver's variables for a move of the user's coefficients and intercept."""
    if problem.design.intercept:
        steps[-1] -= problem.design.bias(np.append(steps[:-1], 0.0))
    return steps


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
    involved = (abs(basis * units[:, None]) > _ZERO).any(axis=1)
    if (lone := _lone(problem, np.flatnonzero(involved[: problem.width]))) is not None:
        return lone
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
    columns = np.arange(problem.width, dtype=np.uint32)
    if (lone := _lone(problem, columns)) is not None:
        return lone
    ones = np.ones((len(pinned), int(problem.design.intercept)))
    parts: list[Any] = [problem.design.matrix.export(columns), ones]
    signed = sparse.csr_array(sparse.diags_array(problem.targets.y) @ sparse.hstack(parts))
    steps = _program(signed[~pinned], signed[pinned])
    return None if steps is None else _uncentered(problem, steps)


def _program(loose: Any, pinned: Any) -> Array | None:
    """Find c that makes `loose @ c` as large as can be between 0 and 1, and `pinned @ c` zero."""
    from scipy.optimize import Bounds, LinearConstraint, milp  # Slow to import, and seldom needed.

    loose = loose[np.diff(loose.indptr) > 0]
    limits = [LinearConstraint(loose, 0, 1)] + ([] if pinned is None else [LinearConstraint(pinned, 0, 0)])
    gains = np.asarray(loose.sum(axis=0)).ravel()
    found = milp(-gains, constraints=limits, bounds=Bounds(), options={"time_limit": _PROGRAM_SECONDS})
    return found.x if found.fun is not None and found.fun < -0.5 else None
