"""Dual ascent on one row's probabilities q at a time, which are held as their logarithms."""

from typing import Any

import numpy as np

from optserve.arrays import Array, Indices
from optserve.elementary import exp, log
from optserve.jit import formula, vector_formula
from optserve.matrices.lanes import add_row
from optserve.matrices.passes import Kernel

_NEWTON_STEPS = 20
_HALVINGS = 20
_TRUSTED = 0.3  # A step that changes no logarithm that matters by more needs no check, and no successor.
_LEAST_LOG = -600.0


@formula
def _normalise(logs: Array, q: Array) -> None:
    total = 0.0
    for k in range(len(logs)):
        q[k] = exp(logs[k])
    for k in range(len(logs)):
        total += q[k]
    level = log(total)
    for k in range(len(logs)):
        logs[k], q[k] = logs[k] - level, q[k] / total


@vector_formula
def _improve(z: Array, stiffness: float, logs: Array, change: Array, work: Array) -> None:
    """Lower KL(q, softmax(z)) + stiffness/2 |change|^2 by Newton's method, where `change` is that of q."""
    first, q, step, trial = work[0], work[1], work[2], work[3]
    classes, value = len(z), 0.0
    _normalise(logs, first)
    for k in range(classes):
        q[k], change[k] = first[k], 0.0
        value += first[k] * (logs[k] - z[k])
    for _ in range(_NEWTON_STEPS):
        level = total = largest = 0.0
        for k in range(classes):
            step[k], give = z[k] - logs[k] - stiffness * change[k], q[k] / (1 + stiffness * q[k])
            level, total = level + give * step[k], total + give
        for k in range(classes):
            pull = step[k] - level / total
            step[k] = pull / (1 + stiffness * q[k])
            if step[k] > 1:  # The quadratic term alone would stop a probability's growth here.
                step[k] = min(step[k], log(min(q[k] + pull / stiffness, 1.0)) - logs[k])
            largest = max(largest, step[k], -step[k] * min(stiffness * q[k], 1.0))
        for halvings in range(_HALVINGS):
            reached, length = 0.0, 1 / (1 << halvings)
            for k in range(classes):
                trial[k] = max(logs[k] + length * step[k], _LEAST_LOG)
            _normalise(trial, q)
            for k in range(classes):
                reached += q[k] * (trial[k] - z[k]) + stiffness / 2 * (q[k] - first[k]) ** 2
            if largest < _TRUSTED or reached <= value:
                break
        else:
            return
        for k in range(classes):
            logs[k], change[k] = trial[k], q[k] - first[k]
        if largest < _TRUSTED:
            return
        value = reached


def ascend(span: Kernel, entry: Kernel) -> Kernel:
    # fmt: off
    def ascend_rows(
        storage: Any, rows: Indices, order: Indices, reaches: Array, norms: Array, constant: float,
        logs: Array, W: Array, b: Array,
    ) -> None:
        """Keeps W = -A' diag(reaches) (q - e_y). b acts as a column whose squared entries are `constant`."""
        classes = len(b)
        z, change, work = np.empty((1, classes)), np.empty((1, classes)), np.empty((4, classes))
        for i in order:
            for k in range(classes):
                z[0, k] = b[k]
            for position in range(*span(storage, rows[i])):
                j, value = entry(storage, rows[i], position)
                add_row(z, 0, W, j, value)
            _improve(z[0], reaches[i] * (norms[i] + constant), logs[i], change[0], work)
            for k in range(classes):
                b[k] -= constant * reaches[i] * change[0, k]
            for position in range(*span(storage, rows[i])):
                j, value = entry(storage, rows[i], position)
                add_row(W, j, change, 0, -reaches[i] * value)
    # fmt: on

    return ascend_rows
