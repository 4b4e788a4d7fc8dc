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

_BLOCK = 8  # Rows whose slopes are found together. More would bunch up the prefetching.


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
def _normal(average: float) -> float:
    """A long absent column's averages would decay into subnormal numbers, which are many times slower."""
    return 0.0 if abs(average) < 1e-290 else average


@formula
def _update(rule: Rule, t: int, vectors: Vectors, g: Array) -> None:
    """Take the pass's step t, and clear the gradient g. Each loop is kept short, so that it vectorises."""
    x, steps, mean, squares, units, floors, thresholds, lower, upper = vectors
    rate, count = rule.rate - rule.fall * t, float(rule.taken + t + 1)
    if len(squares):
        gain = 1.0 - rule.keep if rule.keep < 1 else 1.0
        unbias = 1.0 / (1.0 - rule.keep**count) if rule.keep < 1 else 1.0
        for j in range(len(x)):
            squares[j] = _normal(rule.keep * squares[j] + gain * g[j] * g[j])
            steps[j] = units[j] / (np.sqrt(unbias * squares[j]) + floors[j])
    if len(mean):
        unbias = 1.0 / (1.0 - rule.momentum**count) if rule.debias else 1.0
        for j in range(len(x)):
            mean[j] = _normal(rule.momentum * mean[j] + (1.0 - rule.momentum) * g[j])
            g[j] = unbias * mean[j]
    for j in range(len(x)):
        x[j] -= rate * steps[j] * g[j]
        g[j] = 0.0
    for j in range(len(thresholds)):
        x[j] = _soft(x[j], rate * steps[j] * thresholds[j])
    for j in range(len(lower)):
        x[j] = min(max(x[j], lower[j]), upper[j])


@vector_kernel
def update(rule: Rule, t: int, vectors: Vectors, gradient: Array) -> None:
    _update(rule, t, vectors, gradient)


@cache
def linear_steps(lazy: bool) -> Callable[[Kernel, Kernel], Kernel]:
    """A factory for `Matrix.compiled`, of the kernel that takes some of a pass's steps.

    Row i's predictor is (A[i] + lift) . x, where the intercept is a column that only `lift` has, and
    its part in the batch's gradient is `share` times its weight. A `table` of earlier slopes and their
    mean gradient `drift` reduce the variance, and are kept up to date if it is to `remember`.

    If `lazy`, a step changes only the `lifted` variables and those in its batch. Another variable
    makes up for the steps that it has missed when it is next read, by one proximal step of their
    total length. That has the same fixed points, but allows no average that decays.
    """

    def factory(span: Kernel, entry: Kernel) -> Kernel:
        # fmt: off
        def take_steps(
            storage: Any, rows: Indices, order: Indices, batches: int, first: int, last: int,
            loop: Loop, y: Array, weights: Array, offset: Array, share: float, width: int, l2: float,
            l1: float, l2_factors: Array, l1_factors: Array, lift: Array, lifted: Indices, table: Array,
            drift: Array, remember: bool, rule: Rule, vectors: Vectors,
        ) -> None:
            x, steps, _, squares, units, floors, _, lower, upper = vectors
            g, end, learned = np.zeros(len(x)), len(order) - 1, remember / batches
            targets, z, u = np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK)
            values, curvatures = np.empty(_BLOCK), np.empty(_BLOCK)
            # The clock adds up the rates, and a variable's stamp is the time that it has reached.
            clock, stamps, touched = 0.0, np.zeros(len(x) * lazy), np.empty(len(x) * lazy, np.uint32)
            for place in range(len(lifted)):
                touched[place], stamps[lifted[place]] = lifted[place], np.inf

            def ridge(j: int) -> Any:
                return (l2 * l2_factors[j] if len(l2_factors) else l2) if j < width else 0.0

            def pull(j: int) -> Any:
                return (l1 * l1_factors[j] if len(l1_factors) else l1) if j < width else 0.0

            def proximal(j: int, value: float, threshold: float, shrink: float) -> Any:
                value = (_soft(value, threshold) if l1 else value) * shrink
                return min(max(value, lower[j]), upper[j]) if len(lower) else value

            def caught_up(j: int) -> Any:
                step = (clock - stamps[j]) * steps[j]
                drifted = x[j] - step * drift[j] if len(drift) else x[j]
                return proximal(j, drifted, step * pull(j), 1.0 / (1.0 + step * ridge(j)))

            stop = first * len(order) // batches
            for t in range(first, last):
                rate, count = rule.rate - rule.fall * t, len(lifted)
                after, constant, total = clock + rate, 0.0, 0.0
                for place in range(count if lazy else len(x)):
                    j = lifted[place] if lazy else place
                    constant += lift[j] * x[j]
                begin, stop = stop, (t + 1) * len(order) // batches
                for start in range(begin, stop, _BLOCK):
                    size = min(_BLOCK, stop - start)
                    for b in range(size):
                        k, far = order[start + b], np.int64(order[min(start + b + 16, end)])
                        prefetch(rows, 4 * far)
                        prefetch(y, 8 * far)
                        if len(table):
                            prefetch(table, 8 * far)
                        soon, later = order[min(start + b + 4, end)], order[min(start + b + 10, end)]
                        fetch_row(storage, rows[soon], rows[later])
                        i, dot = rows[k], 0.0
                        for position in range(*span(storage, i)):
                            column, value = entry(storage, i, position)
                            if lazy and stamps[column] < after:
                                x[column] = caught_up(column)
                                stamps[column], touched[count] = after, column
                                count += 1
                            dot += value * x[column]
                        targets[b], z[b] = y[k], dot + constant + (offset[k] if len(offset) else 0.0)
                    run(loop, size, targets, z, values, u, curvatures)
                    for b in range(size):
                        k = order[start + b]
                        i, change = rows[k], u[b] - table[k] if len(table) else u[b]
                        if remember:
                            table[k] = u[b]
                        change *= share * (weights[k] if len(weights) else 1.0)
                        total += change
                        for position in range(*span(storage, i)):
                            column, value = entry(storage, i, position)
                            g[column] += change * value
                if lazy:
                    for place in range(count):
                        j = touched[place]
                        change = g[j] + lift[j] * total if place < len(lifted) else g[j]
                        gradient = change + ridge(j) * x[j]
                        if len(drift):
                            gradient += drift[j]
                            drift[j] += learned * change
                        if len(squares):
                            squares[j] += gradient * gradient
                            steps[j] = units[j] / (np.sqrt(squares[j]) + floors[j])
                        step, g[j] = rate * steps[j], 0.0
                        x[j] = proximal(j, x[j] - step * gradient, step * pull(j), 1.0)
                else:
                    for place in range(len(drift)):
                        change = g[place] + lift[place] * total
                        g[place] += drift[place]
                        drift[place] += learned * change
                    for place in range(len(x)):
                        g[place] += lift[place] * total + ridge(place) * x[place]
                    _update(rule, t, vectors, g)
                clock = after
            for place in range(len(stamps)):
                if stamps[place] < clock:
                    x[place] = caught_up(place)
        # fmt: on

        return take_steps

    return factory
