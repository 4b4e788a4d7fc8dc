"""Solves the program on some rows, with the solver that suits their number and their conditioning."""

import numpy as np

from optserve.arrays import EPSILON, Array
from optserve.factors import cholesky
from optserve.methods.geometry import subset_kernels
from optserve.problems.simplex.points import Rows
from optserve.problems.simplex.problem import SimplexProblem
from optserve.problems.simplex.spaces import Flat, Mix

# Supporting rows.
_FEW = 64  # Up to so many, pivots are cheaper than exchanges.
_MANY = 256  # Beyond, pivots are the last resort.
_MOST_PIVOTED = 1536  # Pivots on more would take seconds, with no way to stop them.
_MOST_FACTORED = 4096  # Likewise.

_MOST_RESERVED = 512
_REDUCTION = 1e-5  # Of the scores' spread: what is asked of exchanges in one step.


def improved(problem: SimplexProblem, mix: Mix, rows: Rows) -> tuple[Mix, Rows]:
    """With these rows' weights optimised and the others' fixed, and the idle rows nearest to entering."""
    space, part = problem.space, problem.subproblem(rows, mix)
    gram, groups, scores, before = part.gram, part.groups, part.scores, part.weights
    weights, supported = before.copy(), int(np.count_nonzero(before))
    # On a sphere all rows tie, and pivots among differences that the certificate cannot see would not end.
    noise = space.error(mix, space.square(mix)) + space.rounding * problem.setting.linear
    tolerance, spread = subset_kernels.normalise(
        gram, part.linear, weights, scores, EPSILON * problem.unit, noise
    )
    settled = is_part = supported < len(mix.rows)
    # Exchanges would spread the weight over dependent rows, which pivots must then take out again.
    dependent = isinstance(space, Flat) and not problem.setting.ridge and len(rows) > problem.points.width
    if is_part or supported > (_MOST_PIVOTED if dependent else _FEW):
        goal = max(tolerance, _REDUCTION * spread)
        reached = subset_kernels.exchange(
            gram, groups, weights, scores, goal, (3 if is_part else 6) * len(rows)
        )
        if not is_part and (supported := int(np.count_nonzero(weights))) > _MANY:
            reached = reached and not np.array_equal(weights, before)
            settled = reached or _newton(problem, gram, groups, weights, scores, tolerance)
    if not settled and supported <= _MOST_PIVOTED:
        subset_kernels.pivot(gram, groups, weights, scores, tolerance, 4 * len(rows) + 20)
    excess = subset_kernels.restore(groups, before, weights, scores)
    held = np.count_nonzero(weights)
    reserve = rows[excess.argsort()[: min(2 * held, len(rows) - held, _MOST_RESERVED)]]
    change = weights - before
    return (problem.moved(mix, rows, change) if change.any() else mix), reserve


def _newton(problem: SimplexProblem, gram: Array, groups: Rows, p: Array, v: Array, tolerance: float) -> bool:
    """Solve on a guess of the support, and then correct the guess in many rows at once.

    That need not end, so p and v change only for weights that are feasible and better. It tells if they did.
    """
    members = np.equal.outer(groups, np.arange(problem.groups)).astype(np.float64)
    masses, linear, guess, changed = p @ members, v - 2 * (gram @ p), p > 0, False
    for turn in range(10):
        if len(rows := np.flatnonzero(guess)) > _MOST_FACTORED or problem.comm.late(problem.seconds_left):
            break
        own, factor = members[rows], cholesky(gram[np.ix_(rows, rows)], 1e-13)
        if not (factor.least_pivot and own.any(axis=0).all()):
            break
        free, lifts = factor.solve(linear[rows]), np.array([factor.solve(column) for column in own.T])
        levels = np.linalg.solve(lifts @ own, 2 * masses + free @ own)
        q = np.zeros(len(p))
        q[rows] = (levels @ lifts - free) / 2
        scores, feasible = linear + 2 * (gram @ q), q.min() >= 0
        if feasible and (q - p) @ (scores + v - 2 * levels[groups]) < 0:
            p[:], v[:], changed = q, scores, True
        entering = ~guess & (scores < levels[groups] - tolerance)
        if feasible and not entering.any():
            break
        guess = (q > 0) | entering & (feasible or turn < 4)
    return changed
