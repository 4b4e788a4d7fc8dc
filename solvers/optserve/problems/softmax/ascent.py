"""Dual ascent on one row's probabilities at a time."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array, Indices
from optserve.elementary import exp, log
from optserve.jit import formula, vector_formula
from optserve.matrices.passes import Kernel
from optserve.problems.softmax import products

if TYPE_CHECKING:
    from optserve.problems.softmax.problem import SoftmaxProblem

_NEWTON_STEPS = 20
_HALVINGS = 20
LEAST_LOG = -600.0
_FIRST_LOG = -40.0
_CONSTANT = 0.01


@formula
def _exps(logs: Array, out: Array) -> None:
    for k in range(len(logs)):
        out[k] = exp(logs[k])


@vector_formula
def _improve(z: Array, stiffness: float, logs: Array, change: Array, work: Array) -> None:
    """Minimise KL(q, softmax(z)) + stiffness/2 |q - q0|^2 by Newton's method in `logs`, which are log q.

    `change` gets q - q0.
    """
    first, q, step, trial, gives = work[0], work[1], work[2], work[3], work[4]
    classes, value = len(z), 0.0
    _exps(logs, first)
    for k in range(classes):
        q[k], change[k] = first[k], 0.0
        value += first[k] * (logs[k] - z[k])
    for _ in range(_NEWTON_STEPS):
        level = total = 0.0
        for k in range(classes):
            step[k], gives[k] = z[k] - logs[k] - stiffness * change[k], 1 / (1 + stiffness * q[k])
            level, total = level + q[k] * gives[k] * step[k], total + q[k] * gives[k]
        largest = 0.0
        for k in range(classes):
            pull = step[k] - level / total
            step[k] = pull * gives[k]
            if step[k] > 1:  # The quadratic term alone would stop a probability's growth here.
                step[k] = min(step[k], log(min(q[k] + pull / stiffness, 1.0)) - logs[k])
            largest = max(largest, step[k], -step[k] * (1 - gives[k]))
        for _ in range(_HALVINGS):
            for k in range(classes):
                trial[k] = max(logs[k] + step[k], LEAST_LOG)
            _exps(trial, q)
            total, reached = q.sum(), 0.0
            level = log(total)
            for k in range(classes):
                q[k], trial[k] = q[k] / total, trial[k] - level
                reached += q[k] * (trial[k] - z[k]) + stiffness / 2 * (q[k] - first[k]) ** 2
            if largest < 0.3 or reached <= value:
                break
            for k in range(classes):
                step[k] /= 2
        else:
            return
        for k in range(classes):
            logs[k], change[k] = trial[k], q[k] - first[k]
        if largest < 0.3:
            return
        value = reached


def ascend(span: Kernel, entry: Kernel) -> Kernel:
    # fmt: off
    def ascend_rows(
        storage: Any, rows: Indices, order: Indices, reaches: Array, norms: Array, constant: float,
        logs: Array, W: Array, b: Array,
    ) -> None:
        classes = len(b)
        z, change, work = np.empty(classes), np.empty(classes), np.empty((5, classes))
        for i in order:
            for k in range(classes):
                z[k] = b[k]
            for position in range(*span(storage, rows[i])):
                j, value = entry(storage, rows[i], position)
                for k in range(classes):
                    z[k] += value * W[j, k]
            _improve(z, reaches[i] * (norms[i] + constant), logs[i], change, work)
            for k in range(classes):
                change[k] *= reaches[i]
                b[k] -= constant * change[k]
            for position in range(*span(storage, rows[i])):
                j, value = entry(storage, rows[i], position)
                for k in range(classes):
                    W[j, k] -= value * change[k]
    # fmt: on

    return ascend_rows


def ascended(problem: "SoftmaxProblem", x: Array, sweeps: int, rng: Generator) -> Array:
    """The iterate after some shuffled passes from zero coefficients and the intercepts of x."""
    design, table = problem.design, problem.table(x.copy())
    logs = np.full((problem.rows, problem.classes), _FIRST_LOG)
    logs[np.arange(problem.rows), problem.targets.y.astype(np.intp)] = 0.0
    reaches = problem.row_weights / (problem.total_weight * problem.penalty.l2)
    norms, intercepts = design.row_norms(np.ones(problem.width)), products.constants(design, table)
    constant = _CONSTANT * float(np.median(norms)) * design.intercept
    for _ in range(0 if problem.late() else sweeps):
        design.count_pass()
        order = rng.permutation(problem.rows).astype(np.uint32)
        design.matrix.compiled(ascend)(
            order, reaches, norms, constant, logs, table[: problem.width], intercepts
        )
    table[problem.width :] = intercepts - design.columns.lift @ table[: problem.width]
    return table.ravel()
