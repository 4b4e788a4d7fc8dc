"""Checks a user's arrays, and builds the network's problem from them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from optserve.arrays import Array
from optserve.comm import Comm
from optserve.errors import InputError
from optserve.matrices import Matrix
from optserve.problems import vectors
from optserve.problems.inputs import checked_design
from optserve.problems.mlp.activations import ACTIVATIONS
from optserve.problems.mlp.network import Network
from optserve.problems.mlp.problem import MlpProblem
from optserve.problems.mlp.rows import Rows
from optserve.problems.softmax import labels
from optserve.spec import Names, Shape

if TYPE_CHECKING:
    from optserve.models.mlp import MlpModel


def mlp_problem(
    matrix: Matrix, y: Any, model: "MlpModel", weights: Any, names: Names, comm: Comm
) -> MlpProblem:
    count, classes = len(matrix), None
    weights = np.ones(count) if weights is None else vectors.row_weights(weights, count, names, comm)
    if model.task == "classifier":
        y, classes = _classes(y, count, weights, names, comm)
    elif model.task == "regressor":
        with comm.agreeing():
            y = vectors.numeric(y, count, "target", names)[:, None]
    elif y is not None:
        raise InputError("an autoencoder fits X to itself, so it takes no target", field="target")
    widths = model.widths(Shape(count, matrix.width, 0, len(classes or ())))
    rows = _rows(matrix, y, weights / comm.total(count)[0])
    if not weights.all():
        kept = np.flatnonzero(weights).astype(np.uint32)
        matrix, weights, rows = matrix.take(kept), weights[kept], rows.take(kept, rows.shares[kept])
    network = Network(widths, ACTIVATIONS[model.activation], classes is not None)
    return MlpProblem(network, rows, checked_design(matrix, weights, True, names, comm), model, classes)


def _rows(matrix: Matrix, y: Any, shares: Array) -> Rows:
    if matrix.device == "cpu":
        return Rows(matrix.source(), y, None, shares)
    from optserve.gpu.network import GpuRows

    return GpuRows.of(matrix, y, shares)


def _classes(y: Any, count: int, weights: Array, names: Names, comm: Comm) -> tuple[Any, list[Any]]:
    try:
        places, classes = labels.encode(y, count, weights, names, comm)
    except InputError as error:
        if error.field != "target":
            raise
        raise InputError(
            f'{error}. An mlp is a classifier unless its task is "regressor" or "autoencoder"', field="target"
        ) from None
    return places.astype(np.intp), classes
