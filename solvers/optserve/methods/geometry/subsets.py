"""Solves the program on some rows, with the solver that suits their number and their conditioning."""

import math

import numpy as np

from optserve.arrays import EPSILON, Array
from optserve.factors import cholesky
from optserve.jit import kernel
from optserve.methods.geometry import subset_kernels
from optserve.problems.simplex.classifiers import Svm
from optserve.problems.simplex.points import Rows
from optserve.problems.simplex.problem import SimplexProblem
from optserve.problems.simplex.spaces import Flat, Mix

# Supporting rows.
_FEW = 64  # Up to so many, pivots are cheaper than exchanges.
_MANY = 256  # Beyond, pivots are the last resort.
_MOST_PIVOTED = 1536  # Pivots on more would take seconds, with no way to stop them.
_MOST_FACTORED = 4096  # Likewise.

_MOST_RESERVED = 512
_CUBE_PER_SQUARE = 400  # A few factors of k rows take as long as exchanges among n, if k^3 is so many n^2.
_REDUCTION = 1e-5  # Of the scores' spread: what is asked of exchanges in one step.


def improved(problem: SimplexProblem, mix: Mix, rows: Rows, guess: Array | None = None) -> tuple[Mix, Rows]:
    """With these rows' weights optimised and the others' fixed, and the idle rows nearest to entering.

    The search starts from `guess`, which has the same sums as their weights.
    """
    space, part = problem.space, problem.subproblem(rows, mix)
    gram, groups, scores, before = part.gram, part.groups, part.scores, part.weights
    weights = before.copy() if guess is None else guess.copy()
    if guess is not None:
        scores += 2 * (gram @ (guess - before))
    is_part, supported = int(np.count_nonzero(before)) < len(mix.rows), int(np.count_nonzero(weights))
    # On a sphere all rows tie, and pivots among differences that the certificate cannot see would not end.
    noise = space.error(mix, space.square(mix)) + space.rounding * problem.setting.linear
    tolerance, spread = subset_kernels.normalise(
        gram, part.linear, weights, scores, EPSILON * problem.unit, noise
    )
    settled = is_part
    # Exchanges would spread the weight over dependent rows, which pivots must then take out again.
    dependent = isinstance(space, Flat) and not problem.setting.ridge and len(rows) > problem.points.width
    # A kernel and a ridge give most rows some weight.
    expected = len(rows) // 2 if problem.setting.ridge and not isinstance(space, Flat) else 0
    if is_part or max(supported, expected) > (_MOST_PIVOTED if dependent else _FEW):
        goal, rounds = max(tolerance, _REDUCTION * spread), 3 if is_part else 6
        if expected and not is_part and isinstance(problem, Svm):
            # An l2_svm's gap is at most about the mean square of the scores' relative errors.
            goal = max(tolerance, math.sqrt(problem.stop.tolerance / 2) * float(weights @ scores))
        for _ in range(rounds):
            reached = subset_kernels.exchange(gram, groups, weights, scores, goal, len(rows))
            is_factored_sooner = int(np.count_nonzero(weights)) ** 3 < _CUBE_PER_SQUARE * len(rows) ** 2
            if reached or (expected and is_factored_sooner and not is_part):
                break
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


@kernel
def _submatrix(gram: Array, rows: Rows) -> Array:
    """On and above the diagonal, which is all that `cholesky` reads."""
    out = np.empty((len(rows), len(rows)))
    for i in range(len(rows)):
        source, target, later = gram[rows[i]], out[i, i:], rows[i:]
        for j in range(len(later)):
            target[j] = source[np.uint64(later[j])]
    return out


def _newton(problem: SimplexProblem, gram: Array, groups: Rows, p: Array, v: Array, tolerance: float) -> bool:
    """Solve on a guess of the support, and then correct the guess in many rows at once.

    That need not end, so p and v change only for weights that are feasible and better. It tells if they did.
    """
    members = np.equal.outer(groups, np.arange(problem.groups)).astype(np.float64)
    masses, linear, guess, changed = p @ members, v - 2 * (gram @ p), p > 0, False
    for turn in range(10):
        if len(rows := np.flatnonzero(guess)) > _MOST_FACTORED or problem.comm.late(problem.seconds_left):
            break
        own, factor = members[rows], cholesky(_submatrix(gram, rows), 1e-13)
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
