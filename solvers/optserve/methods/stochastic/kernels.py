"""The one update rule of the stochastic gradient methods, and the loop that applies it to a linear model."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from optserve.arrays import Array, Indices
from optserve.jit import formula, vector_kernel
from optserve.matrices.ahead import fetch_row
from optserve.matrices.passes import Kernel
from optserve.matrices.prefetch import prefetch
from optserve.pointwise import Loop, run

_BLOCK = 32  # Rows whose slopes are found together, and which stay in cache until they are added up.


class Rule(NamedTuple):
    """What sets the methods apart, for one pass. The defaults give plain steps of a constant size."""

    rate: float = 1.0  # The multiple of the step sizes in the pass's first step.
    fall: float = 0.0  # What that loses with each step.
    taken: int = 0  # Steps before this pass.
    momentum: float = 0.0
    debias: bool = False  # Correct the momentum for having started at zero.
    keep: float = 1.0  # The share of the mean square kept at each step. At 1 it is a sum.


class Vectors(NamedTuple):
    """A value for each variable, or none where the rule has no use for it. Steps change the first four."""

    x: Array
    steps: Array
    mean: Array  # Of the gradients.
    squares: Array
    units: Array  # With squares, steps = units / (root of squares + floors).
    floors: Array
    thresholds: Array
    lower: Array
    upper: Array


@formula
def _soft(value: float, threshold: float) -> float:
    return value - min(max(value, -threshold), threshold)


@formula
def _update(variables: Any, rule: Rule, t: int, vectors: Vectors, g: Array) -> None:
    """Take the pass's step t in these variables, and clear the gradient g.

    Each loop is kept to a few vectors and no branch, so that it vectorises.
    """
    x, steps, mean, squares, units, floors, thresholds, lower, upper = vectors
    rate, count = rule.rate - rule.fall * t, float(rule.taken + t + 1)
    if len(squares):
        gain = 1.0 - rule.keep if rule.keep < 1 else 1.0
        unbias = 1.0 / (1.0 - rule.keep**count) if rule.keep < 1 else 1.0
        for j in variables:
            squares[j] = rule.keep * squares[j] + gain * g[j] * g[j]
            steps[j] = units[j] / (np.sqrt(unbias * squares[j]) + floors[j])
    if len(mean):
        unbias = 1.0 / (1.0 - rule.momentum**count) if rule.debias else 1.0
        for j in variables:
            moved = rule.momentum * mean[j] + (1.0 - rule.momentum) * g[j]
            # A long absent column would decay into subnormal numbers, which are many times slower.
            mean[j] = moved if abs(moved) > 1e-290 else 0.0
            g[j] = unbias * moved
    for j in variables:
        x[j] -= rate * steps[j] * g[j]
        g[j] = 0.0
    if len(thresholds):
        for j in variables:
            x[j] = _soft(x[j], rate * steps[j] * thresholds[j])
    if len(lower):
        for j in variables:
            x[j] = min(max(x[j], lower[j]), upper[j])


@vector_kernel
def update(rule: Rule, t: int, vectors: Vectors, gradient: Array) -> None:
    _update(range(np.uint64(len(gradient))), rule, t, vectors, gradient)


@cache
def linear_steps(lazy: bool) -> Callable[[Kernel, Kernel], Kernel]:
    """A factory for `Matrix.compiled`, of the kernel that takes some of a pass's steps.

    Row i's predictor is (A[i] + lift) . x, where the intercept is a column that only `lift` has.
    Its part in the batch's gradient is `share` times its weight.
    Given a `table` of earlier slopes and their mean gradient `drift`, it reduces the variance with
    them, and keeps both up to date if it is to `remember`.

    If `lazy`, a step changes only the `lifted` variables and those in its batch. Another variable
    makes up for the steps that it has missed when it is next read, by one proximal step of their
    total length. Both ways have the same fixed points.
    """

    def factory(span: Kernel, entry: Kernel) -> Kernel:
        # fmt: off
        def take_steps(
            storage: Any, rows: Indices, order: Indices, batches: int, first: int, last: int,
            loop: Loop, y: Array, weights: Array, offset: Array, share: float, width: int, l2: float,
            l1: float, lift: Array, lifted: Indices, table: Array, drift: Array, remember: bool,
            rule: Rule, vectors: Vectors,
        ) -> None:
            x, steps, lower, upper = vectors.x, vectors.steps, vectors.lower, vectors.upper
            g, end = np.zeros(len(x)), len(order) - 1
            targets, z, u = np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK)
            values, curvatures = np.empty(_BLOCK), np.empty(_BLOCK)
            # The clock adds up the rates, and a variable's stamp is the time that it has reached.
            clock, stamps = 0.0, np.zeros(len(x) * lazy)
            touched = np.empty(len(x) * lazy, np.uint32)
            if lazy:
                for place, j in enumerate(lifted):
                    touched[place], stamps[j] = j, np.inf

            def caught_up(j: int, time: float) -> float:
                step = time * steps[j]
                moved = _soft(x[j] - (step * drift[j] if len(drift) else 0.0), step * l1) / (1.0 + step * l2)
                return min(max(moved, lower[j]), upper[j]) if len(lower) else moved  # type: ignore[no-any-return]

            for t in range(first, last):
                after, count = clock + rule.rate - rule.fall * t, len(lifted)
                constant = total = 0.0
                for j in lifted if lazy else range(np.uint64(len(x))):
                    constant += lift[j] * x[j]
                stop = (t + 1) * len(order) // batches
                for start in range(t * len(order) // batches, stop, _BLOCK):
                    size = min(_BLOCK, stop - start)
                    for b in range(size):
                        k, far = order[start + b], np.int64(order[min(start + b + 16, end)])
                        prefetch(rows, 4 * far)
                        prefetch(y, 8 * far)
                        if len(table):
                            prefetch(table, 8 * far)
                        soon, later = order[min(start + b + 3, end)], order[min(start + b + 8, end)]
                        fetch_row(storage, rows[soon], rows[later])
                        i, dot = rows[k], 0.0
                        for position in range(*span(storage, i)):
                            j, value = entry(storage, i, position)
                            if lazy and stamps[j] < after:
                                x[j], stamps[j] = caught_up(j, clock - stamps[j]), after
                                touched[count] = j
                                count += 1
                            dot += value * x[j]
                        targets[b], z[b] = y[k], dot + constant + (offset[k] if len(offset) else 0.0)
                    run(loop, size, targets, z, values, u, curvatures)
                    for b in range(size):
                        k = order[start + b]
                        i, slope = rows[k], u[b]
                        change = slope - table[k] if len(table) else slope
                        if remember:
                            table[k] = slope
                        change *= share * (weights[k] if len(weights) else 1.0)
                        total += change
                        for position in range(*span(storage, i)):
                            j, value = entry(storage, i, position)
                            g[j] += change * value
                variables = touched[:count] if lazy else range(np.uint64(len(x)))
                for j in lifted if lazy else range(np.uint64(len(x))):
                    g[j] += lift[j] * total
                if len(drift):
                    learned = remember / batches
                    for j in variables:
                        g[j], drift[j] = g[j] + drift[j], drift[j] + learned * g[j]
                if l2:
                    for j in variables:
                        g[j] += l2 * x[j] if j < np.uint64(width) else 0.0
                _update(variables, rule, t, vectors, g)
                clock = after
            for j in range(len(stamps)):
                if stamps[j] < clock:
                    x[j] = caught_up(j, clock - stamps[j])
        # fmt: on

        return take_steps

    return factory
