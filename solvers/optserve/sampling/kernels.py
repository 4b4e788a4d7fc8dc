"""Weighted draws, for kernels to inline."""

from optserve.arrays import Array
from optserve.jit import formula


@formula
def accumulate_squares(x: Array, out: Array) -> float:
    """Write the running sums of x^2, and return |x|^2."""
    total = 0.0
    for j in range(len(x)):
        total += x[j] * x[j]
        out[j] = total
    return total


@formula
def pick(cumulative: Array, uniform: float) -> int:
    """The position whose weight holds this point of [0, 1). It never has weight 0, unless all do."""
    total = cumulative[-1]
    point, low, high = uniform * total, 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative[middle] > point or cumulative[middle] == total:
            high = middle
        else:
            low = middle + 1
    return low
