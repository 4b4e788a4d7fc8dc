"""Finds out whether the unpenalised columns leave no minimum, and says which columns are to blame.

Some rows' losses fall for ever to one side: any row of a logistic loss, a zero of a Poisson one.
There is no minimum exactly when a direction d, which the bounds allow, moves some of these rows to
that side, none the other way, and no other row at all. Moving along d removes the whole loss of the
rows that it moves. So at a point within `target` of the infimum, a row that still has more loss
than that is pinned: it must have x_i.d = 0. Such rows usually span everything, which ends the
search. Otherwise a linear program looks for d in what they leave free.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from optserve import pointwise
from optserve.arrays import Array, frozen
from optserve.problems.base import Point
from optserve.problems.penalties import Penalty
from optserve.problems.separation import search
from optserve.problems.separation.directions import Directions

if TYPE_CHECKING:
    from optserve.problems.linear import LinearProblem

_PLAINLY_PINNED = 0.25  # For when there are too many rows for the argument above.
_ROUNDING = 1e-14


def explain(problem: "LinearProblem", point: Point, target: float, rng: Generator) -> str | None:
    directions, targets, x = Directions(problem), problem.targets, point.x
    # For these losses a row's slope is no larger than its loss.
    slopes = abs(pointwise.slopes(problem.loop, frozen(targets.y), problem.predictors(x)))
    shares = (1.0 if targets.weights is None else targets.weights) / problem.total_weight
    pinned = pinned_rows(directions.sides, slopes, shares, target)
    if not problem.design.total(not pinned.all()):
        return None
    # Likewise a variable that the gradient presses hard against its bound cannot be part of d.
    steep, free = point.gradient**2 > 1e3 * target * problem.diagonal(point), problem.least_slope(point) != 0
    if near := not (steep & free).any():
        directions.lower[steep] = directions.upper[steep] = 0.0
    for candidate in search.candidates(directions, x, pinned, rng, thorough=near):
        direction, moved = directions.checked(candidate)
        if moved:
            return _account(directions, direction, moved)
    if problem.design.total(pinned.any()):
        return None
    # Nearly equal columns may separate every row, by moves that are small beside their own terms.
    direction, moved = directions.checked(x, _ROUNDING)
    return _account(directions, direction, moved) if moved == problem.rows else None


def pinned_rows(
    sides: Array, slopes: Array, shares: Array | float, target: Array | float
) -> NDArray[np.bool_]:
    """If all rows are, a minimum exists. `slopes` are the sizes of the loss's first derivatives."""
    return np.asarray((sides == 0) | (slopes > np.clip(4 * target / shares, 1e-9, _PLAINLY_PINNED)))


def _account(directions: Directions, direction: Array, moved: int) -> str:
    problem = directions.problem
    sizes = abs(direction[: problem.width]) * problem.typical_entries()
    blamed = [j for j in np.argsort(-sizes).tolist() if sizes[j] > 0.01 * sizes.max()]
    # Columns that do it each on its own are the clearest account, where there are any.
    lone = directions.lone(np.flatnonzero(sizes))
    if lone_moved := directions.checked(lone)[1]:
        blamed, moved = np.flatnonzero(lone[: problem.width]).tolist(), lone_moved
    listed = ", ".join(map(problem.presentation.names.feature, blamed[:8]))
    listed += f" and {len(blamed) - 8} more" if len(blamed) > 8 else ""
    if problem.loss.link_name != "log":
        feat = f"separate the classes in {moved} of {problem.rows} rows without an error in any other"
    else:
        feat = f"fit the zeros in {moved} of {problem.rows} rows ever better without moving any other"
    return (
        f"No minimum exists: column{'s' * (len(blamed) > 1)} {listed} can {feat}, so the loss keeps "
        f"falling as the coefficients grow. {cure(problem.penalty, problem.rows)}"
    )


def cure(penalty: Penalty, rows: int) -> str:
    if penalty.l2 or penalty.l1:
        return "Their penalty factors are 0; raise them."
    return f'Add a penalty, such as "l2": {1 / rows:.1g}.'
