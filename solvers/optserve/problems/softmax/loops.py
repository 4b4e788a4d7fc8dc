"""What a block pass does to each row's predictors z, given its class y and its weight s.

Blocks and tables arrive flat, a row after a row. With p = softmax(z), the loss has the gradient
p - e_y and the Hessian H = diag(p) - p p'.
"""

import math

from optserve.arrays import Array
from optserve.elementary import exp, log1p


def derivatives(
    count: int, z: Array, y: Array, s: Array, table: Array, sums: Array, width: float, keep: float, _: float
) -> None:
    """z becomes s (p - e_y). The table gets p if `keep`, and otherwise s trace(H).

    The sums are of s times the loss, and of s (1 - p_y)^2.
    """
    classes, loss, slopes = int(width), 0.0, 0.0
    for i in range(count):
        row, top = i * classes, z[i * classes]
        for k in range(row, row + classes):
            top = z[k] if z[k] > top else top
        for k in range(row, row + classes):
            z[k] -= top
        loss -= s[i] * z[row + int(y[i])]
    for k in range(count * classes):
        z[k] = exp(z[k])
    for i in range(count):
        row, own = i * classes, i * classes + int(y[i])
        # The other classes are added up apart, so that a tiny loss keeps its digits.
        mine, others, squares = z[own], 0.0, 0.0
        z[own] = 0.0
        for k in range(row, row + classes):
            others, squares = others + z[k], squares + z[k] * z[k]
        share = 1 / (mine + others)
        loss += s[i] * log1p(others + (mine - 1)) if math.isfinite(others + mine) else math.nan
        slopes += s[i] * (others * share) ** 2
        if keep:
            for k in range(row, row + classes):
                table[k] = z[k] * share
            table[own] = mine * share
        else:
            table[i] = s[i] * share * share * (2 * mine * others + max(others * others - squares, 0.0))
        z[own] = -others
        for k in range(row, row + classes):
            z[k] *= s[i] * share
    sums[0] += loss
    sums[1] += slopes


def hessian(
    count: int, z: Array, y: Array, s: Array, p: Array, sums: Array, width: float, _: float, __: float
) -> None:
    """z becomes s H z."""
    classes = int(width)
    for i in range(count):
        # Measured from the row's own class, nothing cancels when that class is all but certain.
        row, own, mean = i * classes, z[i * classes + int(y[i])], 0.0
        for k in range(row, row + classes):
            mean += p[k] * (z[k] - own)
        for k in range(row, row + classes):
            z[k] = s[i] * p[k] * ((z[k] - own) - mean)


def correction(
    count: int, z: Array, y: Array, s: Array, p: Array, sums: Array, width: float, _: float, __: float
) -> None:
    """z becomes s (q - p), for q = p + H z kept in the simplex. The first sum is of s KL(q, p)."""
    classes, slack = int(width), 0.0
    for i in range(count):
        row = top = i * classes
        for k in range(row, row + classes):
            top = k if p[k] > p[top] else top
        level, mean, moved, divergence = z[top], 0.0, 0.0, 0.0
        for k in range(row, row + classes):
            mean += p[k] * (z[k] - level)
        for k in range(row, row + classes):
            ratio = 0.0 if k == top else max((z[k] - level) - mean, -1.0)
            moved += p[k] * ratio
            divergence += p[k] * ((1 + ratio) * log1p(ratio) - ratio)
            z[k] = s[i] * p[k] * ratio
        # The likeliest class makes up the total.
        ratio, z[top] = -moved / p[top], -s[i] * moved
        divergence += p[top] * ((1 + ratio) * log1p(ratio) - ratio) if ratio >= -1 else math.inf
        slack += s[i] * divergence
    sums[0] += slack
