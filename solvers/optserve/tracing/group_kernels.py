"""Kernels for many small fits. Group g has the rows from edges[g] to edges[g + 1].

Its table is dense, column after column, from edges[g] times the number of variables on.
"""

import math
from typing import Any

import numpy as np

from optserve.arrays import Array, Indices
from optserve.jit import bare_formula, formula, inlined, vector_kernel
from optserve.matrices.passes import Kernel
from optserve.methods.parts.lasso_kernels import Positions
from optserve.methods.parts.stored_rows import Rows
from optserve.problems.bounds import Scales, Strengths
from optserve.tracing.kernels import Job, Trail, follow

inlined(follow)


def copy_groups(span: Kernel, entry: Kernel) -> Kernel:
    def copy(storage: Any, rows: Indices, edges: Positions, size: int, tables: Array) -> None:
        for g in range(len(edges) - 1):
            table, height = tables[edges[g] * size :], edges[g + 1] - edges[g]
            for k in range(height):
                i = rows[edges[g] + k]
                for position in range(*span(storage, i)):
                    j, value = entry(storage, i, position)
                    table[np.int64(j) * height + k] = value

    return copy


@vector_kernel
def measure_groups(tables: Array, edges: Positions, shares: Array, width: int, intercept: int) -> Array:
    """With an intercept, centre the columns and fill in that of ones.

    Returns, by group and column: what was subtracted; the root mean square of what is left; the variance;
    and a typical entry's size, as the least of the first few distances from 0, or from the first entry.
    """
    found = np.zeros((4, len(edges) - 1, width))
    for g in range(len(edges) - 1):
        height = edges[g + 1] - edges[g]
        table, s = tables[edges[g] * (width + intercept) :], shares[edges[g] :]
        for j in range(width):
            _measure(table[j * height : (j + 1) * height], s, intercept, found[:, g, j])
        for i in range(height * intercept):
            table[width * height + i] = 1.0
    return found


@bare_formula
def _measure(column: Array, shares: Array, intercept: int, found: Array) -> None:
    # Subtracting one of its own values first makes a constant column exactly zero.
    first, mean, variance, least, seen = column[0], 0.0, 0.0, math.inf, 0
    for i in range(len(column)):
        mean += shares[i] * _less(column[i], first, 0.0)
    for i in range(len(column)):
        size = abs(column[i] - first * intercept)
        least, seen = min(least, size or least), seen + (size != 0)
        if seen == 8:
            break
    for i in range(len(column)):
        centred = _less(column[i], first, mean)
        variance += shares[i] * centred * centred
        column[i] = centred if intercept else column[i]
    level = first + mean
    found[0], found[1] = level * intercept, math.sqrt(variance if intercept else variance + level * level)
    found[2], found[3] = variance, least if seen else 0.0


@formula
def _less(value: float, first: float, second: float) -> float:
    return value - first - second


@vector_kernel
def fit_groups(
    all_rows: Rows,
    job: Job,
    edges: Positions,
    scales: Array,
    errors: Array,
    units: Array,
    x: Array,
    slopes: Array,
) -> Array:
    """Move each row of x to its group's minimiser, and return a `Trail`'s figures; NaN where unproven.

    `scales` and `units` have the vectors of a `Scales` and a `Strengths` for each group.
    """
    (_, none, tables), size, one = all_rows.store, x.shape[1], np.ones(1)
    ends, variables, values, done = (
        np.zeros(2, np.int64),
        np.empty(size, np.uint32),
        np.empty(size),
        np.zeros(1, np.int64),
    )
    starts, figures = np.zeros(size + 1, np.uint64), np.full((len(x), 4), np.nan)
    for g in range(len(x)):
        low, high = edges[g], edges[g + 1]
        for j in range(size + 1):
            starts[j] = j * (high - low)
        store = (starts, none, tables[low * size : high * size])
        rows = Rows(store, all_rows.y[low:high], all_rows.shares[low:high], all_rows.offset[low:high])
        own = Scales(scales[0, g], scales[1, g], scales[2, g], scales[3, g], scales[4, g], errors[g])
        unit = Strengths(units[0, g], units[1, g], units[2, g], units[3, g])
        follow(
            rows,
            job,
            own,
            unit,
            one,
            one,
            x[g],
            Trail(figures[g : g + 1], ends, variables, values, done, slopes[low:high]),
        )
    return figures
