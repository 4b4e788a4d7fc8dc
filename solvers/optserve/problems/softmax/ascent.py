"""A warm start by dual coordinate ascent, which treats each row's loss exactly, however long the row is."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from optserve.arrays import Array
from optserve.problems.softmax import products
from optserve.problems.softmax.ascent_kernel import ascend

if TYPE_CHECKING:
    from optserve.problems.softmax.problem import SoftmaxProblem

_PASSES = 10
_UNEVEN = 20  # The longest row's squared length over a typical one's, from which the start is worth its cost.
_FIRST_LOG = -40.0
_CONSTANT = 0.01  # The intercepts act as a column with this share of a typical row's squared length.
_LONGEST = 0.05  # Of the rows.


def ascended(problem: "SoftmaxProblem", rng: Generator) -> Array | None:
    """Where a few passes lead from zero coefficients. None if the rows are alike, or the penalties not."""
    if problem.penalty.l2_factors is not None:
        return None
    design, table = problem.design, problem.table(problem.start())
    reaches = problem.row_weights / (problem.total_weight * problem.penalty.l2)
    norms, intercepts = design.row_norms(np.ones(problem.width)), products.constants(design, table)
    stiffness = norms * reaches
    if stiffness.max() <= _UNEVEN * np.median(stiffness):
        return None
    logs = np.full((problem.rows, problem.classes), _FIRST_LOG)
    logs[np.arange(problem.rows), problem.targets.y.astype(np.intp)] = 0.0
    constant = _CONSTANT * float(np.median(norms)) * design.intercept
    # Any update upsets a long row, whose own upset the others little, so the longest go last.
    rising = np.argsort(stiffness)
    longest = rising[-int(_LONGEST * problem.rows) - 1 :]
    for order in (*(rng.permutation(problem.rows) for _ in range(_PASSES - 1)), rising, longest, longest):
        if problem.late():
            break
        design.work.read(len(order) / design.pass_rows, len(order) * design.matrix.row_length)
        design.matrix.compiled(ascend)(
            order.astype(np.uint32), reaches, norms, constant, logs, table[: problem.width], intercepts
        )
    table[problem.width :] = intercepts - design.columns.lift @ table[: problem.width]
    return table.ravel()
