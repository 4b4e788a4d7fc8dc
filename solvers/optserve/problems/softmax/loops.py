"""What a block pass does to each row's predictors z, given its class y and its weight s.

Both arrive flat: a block a class after a class, and a table a row after a row. With p = softmax(z),
the loss has the gradient p - e_y and the Hessian H = diag(p) - p p'.
"""

import math

import numpy as np

from optserve.arrays import Array
from optserve.elementary import exp, log1p

_ZERO, _ONE, _TWO = map(np.uint64, range(3))  # Unsigned positions need no check for wrapping around.


def derivatives(
    count: int, z: Array, y: Array, s: Array, table: Array, sums: Array, width: float, keep: float, _: float
) -> None:
    """z becomes s (p - e_y). The table gets p if `keep`, and otherwise s trace(H).

    The sums are of s times the loss, and of s (1 - p_y)^2.
    """
    classes, rows = np.uint64(width), np.uint64(count)
    top, margin, others, squares = _TWO, _TWO + rows, _TWO + _TWO * rows, _TWO + (_TWO + _ONE) * rows
    for i in range(rows):
        sums[top + i], sums[others + i], sums[squares + i] = z[i], 0.0, 0.0
    for k in range(classes):
        for i in range(rows):
            sums[top + i] = z[k * rows + i] if z[k * rows + i] > sums[top + i] else sums[top + i]
    for i in range(rows):
        # The other classes are added up apart, so that a tiny loss keeps its digits.
        own = np.uint64(y[i]) * rows + i
        sums[margin + i], z[own] = z[own] - sums[top + i], -math.inf
    for k in range(classes):
        for i in range(rows):
            z[k * rows + i] = power = exp(z[k * rows + i] - sums[top + i])
            sums[others + i] += power
            sums[squares + i] += power * power
    loss, mine = margin, top
    for i in range(rows):
        lead, rest = sums[margin + i], sums[others + i]
        power = exp(lead)
        sums[mine + i] = power
        sums[loss + i] = log1p(rest + (power - 1)) - lead if rest + power < math.inf else math.nan
    share = squares
    for i in range(rows):
        power, rest = sums[mine + i], sums[others + i]
        spread = 2 * power * rest + max(rest * rest - sums[squares + i], 0.0)
        sums[share + i] = 1 / (power + rest)
        if not keep:
            table[i] = s[i] * sums[share + i] ** 2 * spread
    total = slopes = 0.0
    for i in range(rows):
        for k in range(classes if keep else _ZERO):
            table[i * classes + k] = (sums[mine + i] if k == y[i] else z[k * rows + i]) * sums[share + i]
        z[np.uint64(y[i]) * rows + i] = -sums[others + i]
        total += s[i] * sums[loss + i]
        slopes += s[i] * (sums[others + i] * sums[share + i]) ** 2
    for k in range(classes):
        for i in range(rows):
            z[k * rows + i] *= s[i] * sums[share + i]
    sums[0] += total
    sums[1] += slopes


def hessian(
    count: int, z: Array, y: Array, s: Array, p: Array, sums: Array, width: float, _: float, __: float
) -> None:
    """z becomes s H z."""
    classes, rows = np.uint64(width), np.uint64(count)
    for i in range(rows):
        # Measured from the row's own class, nothing cancels when that class is all but certain.
        row, own, mean = i * classes, z[np.uint64(y[i]) * rows + i], 0.0
        for k in range(classes):
            mean += p[row + k] * (z[k * rows + i] - own)
        for k in range(classes):
            z[k * rows + i] = s[i] * p[row + k] * ((z[k * rows + i] - own) - mean)


def correction(
    count: int, z: Array, y: Array, s: Array, p: Array, sums: Array, width: float, _: float, __: float
) -> None:
    """z becomes s (q - p), for q = p + H z kept in the simplex. The first sum is of s KL(q, p)."""
    classes, rows, slack = np.uint64(width), np.uint64(count), 0.0
    chance, divergence = _TWO, _TWO + rows
    for i in range(rows):
        row, top = i * classes, _ZERO
        for k in range(classes):
            top = np.uint64(k) if p[row + k] > p[row + top] else top
        level, mean, moved = z[top * rows + i], 0.0, 0.0
        for k in range(classes):
            mean += p[row + k] * (z[k * rows + i] - level)
        for k in range(classes):
            z[k * rows + i] = ratio = 0.0 if k == top else max((z[k * rows + i] - level) - mean, -1.0)
            moved += p[row + k] * ratio
        # The likeliest class makes up the total.
        z[top * rows + i] = ratio = -moved / p[row + top]
        sums[divergence + i] = 0.0 if ratio >= -1 else math.inf
    for k in range(classes):
        for i in range(rows):
            sums[chance + i] = p[i * classes + k]
        for i in range(rows):
            ratio = z[k * rows + i]
            sums[divergence + i] += sums[chance + i] * ((1 + ratio) * log1p(max(ratio, -1.0)) - ratio)
            z[k * rows + i] = s[i] * sums[chance + i] * ratio
    for i in range(rows):
        slack += s[i] * sums[divergence + i]
    sums[0] += slack
