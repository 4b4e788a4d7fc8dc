"""The linear model with one predictor for each class."""

from typing import TYPE_CHECKING, Any

import numpy as np

from optserve.comm import Alone, Comm
from optserve.errors import InputError
from optserve.matrices import Matrix, Targets
from optserve.problems import vectors
from optserve.problems.inputs import checked_design, counted_rows, variances
from optserve.problems.softmax.labels import encode
from optserve.problems.softmax.problem import SoftmaxProblem
from optserve.spec import Names

if TYPE_CHECKING:
    from optserve.models.linear import LinearModel

__all__ = ["SoftmaxProblem", "softmax_problem"]

_MOST_COEFFICIENTS = 2**27  # 1 GiB an iterate.
_MOST_PROBABILITIES = 2**29  # 4 GiB.


def softmax_problem(
    matrix: Matrix,
    y: Any,
    model: "LinearModel",
    *,
    weights: Any = None,
    offset: Any = None,
    names: Names | None = None,
    comm: Comm | None = None,
) -> SoftmaxProblem:
    names, comm = names or Names(), comm or Alone()
    if offset is not None:
        message = f"{names.role('offset')} would be added to every class alike and cancel in the softmax loss"
        raise InputError(f"{message}; remove it", field="offset")
    weights = None if weights is None else vectors.row_weights(weights, len(matrix), names, comm)
    y, classes = encode(y, len(matrix), weights, names, comm)
    longest = int(comm.largest(len(matrix)))
    for count, what, most in (
        (matrix.width, "columns", _MOST_COEFFICIENTS),
        (longest, "rows" if comm.size == 1 else "rows on one node", _MOST_PROBABILITIES),
    ):
        if count * len(classes) > most:
            message = f"{names.role('target')} has {len(classes):,} classes and X has {count:,} {what}"
            raise InputError(f"{message}; the limit for their product is {most:,}", field="target")
    matrix, targets = counted_rows(matrix, Targets(y, weights))
    design = checked_design(matrix, targets.weights, model.intercept, names, comm)
    penalty = model.penalty(matrix.width, variances(model, matrix, targets.weights, design))
    if penalty.box or model.is_uneven:
        penalty = penalty.take(np.arange(matrix.width).repeat(len(classes)))
    return SoftmaxProblem(design, targets, model.loss, penalty, classes, names)
