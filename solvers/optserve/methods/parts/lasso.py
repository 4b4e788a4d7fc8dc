"""Minimises a small dense quadratic plus an l1 term."""

import numpy as np

from optserve.arrays import Array
from optserve.factors import cholesky
from optserve.jit import vector_kernel

_ROUNDS = 30
_SIGN_STEPS = 10


def minimise_quadratic(hessian: Array, gradient: Array, start: Array, thresholds: Array) -> Array:
    """Minimise gradient.d + d'Hd / 2 + thresholds.|start + d|, and return start + d.

    Coordinate descent finds the signs. It crawls when columns are correlated, so between its
    rounds comes an exact step on the current signs.
    """
    x, slope = start.copy(), gradient.copy()
    sweeps, gained = 10 + len(x) // 30, 0.0
    for _ in range(_ROUNDS):
        gain, converged = _descend(hessian, slope, x, thresholds, sweeps, 1e-9, gained)
        gained += gain
        if converged:
            break
        # Coordinate descent would put back a variable that a cut-short step dropped, so go on without it.
        for _ in range(_SIGN_STEPS):
            support = np.count_nonzero(x)
            gained += _step_on_signs(hessian, slope, x, thresholds)
            if np.count_nonzero(x) == support:
                break
    return x


def _step_on_signs(hessian: Array, slope: Array, x: Array, thresholds: Array) -> float:
    """Move toward the minimum with the signs held, stopping at zero those that would change."""
    free = np.flatnonzero((x != 0) | (thresholds == 0))
    block, now, limits = hessian[np.ix_(free, free)], x[free], thresholds[free]
    pull = slope[free] + limits * np.sign(now)
    # Damping turns a flat direction, along which only the l1 term changes, into a long step to a zero.
    factors = (cholesky(block.copy(), damping) for damping in (1e-14, 1e-11, 1e-6, 10.0))
    step = -next(factor for factor in factors if factor.least_pivot).solve(pull)
    reach = np.divide(-now, step, out=np.full(len(free), np.inf), where=(now * step < 0) & (limits > 0))
    # Up to the first crossing the objective is sure to fall; going further drops more variables at once.
    first = min(1.0, float(reach.min(initial=1.0)))
    moves = [
        np.where(reach <= length, -now, length * step) for length in np.geomspace(max(first, 1e-300), 1.0, 4)
    ]
    changes = [float(move @ (pull + block @ move / 2)) for move in moves]
    if not min(changes) < 0:
        return 0.0
    move = moves[int(np.argmin(changes))]
    x[free] += move
    slope += move @ hessian[free]
    return -min(changes)


@vector_kernel
def _descend(
    hessian: Array, slope: Array, x: Array, thresholds: Array, sweeps: int, tolerance: float, earlier: float
) -> tuple[float, bool]:
    """Cyclic coordinate descent in place. It has converged once a sweep adds little to the gain."""
    total = 0.0
    for _ in range(sweeps):
        gain = 0.0
        for j in range(len(x)):
            curvature = hessian[j, j]
            if curvature <= 0:
                continue
            free = curvature * x[j] - slope[j]
            new = (free - min(max(free, -thresholds[j]), thresholds[j])) / curvature
            change, x[j] = new - x[j], new
            if change != 0:
                gain += curvature * change * change / 2
                for k in range(len(x)):
                    slope[k] += change * hessian[j, k]
        total += gain
        if gain <= tolerance * (earlier + total):
            return total, True
    return total, False
