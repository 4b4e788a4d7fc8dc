"""Checks a user's arrays, and builds the linear problem from them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from optserve.arrays import Array
from optserve.comm import Alone, Comm
from optserve.errors import InputError
from optserve.losses.base import Loss
from optserve.losses.kinked import Kinked
from optserve.matrices import Matrix, Targets
from optserve.problems import box, vectors
from optserve.problems.design import Columns, Design, measure
from optserve.problems.kinked import KinkedProblem
from optserve.problems.linear import LinearProblem, Presentation
from optserve.problems.nonconvex import NonconvexProblem
from optserve.problems.penalties import Penalty
from optserve.problems.vectors import LARGEST, MUST_BE_FINITE
from optserve.spec import Names
from optserve.work import Work

if TYPE_CHECKING:
    from optserve.models.linear import LinearModel


def linear_problem(
    matrix: Matrix,
    y: Any,
    model: "LinearModel",
    *,
    weights: Any = None,
    offset: Any = None,
    names: Names | None = None,
    comm: Comm | None = None,
) -> LinearProblem:
    names, comm, loss, count = names or Names(), comm or Alone(), model.loss, len(matrix)
    weights = None if weights is None else vectors.row_weights(weights, count, names, comm)
    offset = None if offset is None else vectors.numeric(offset, count, "offset", names)
    classes = None
    if loss.target == "binary":
        y, classes = vectors.signs(
            vectors.labels(y, count, names), weights, loss.name, model.positive_label, names
        )
    else:
        y = vectors.numeric(y, count, "target", names)
        _check_range(y, weights, loss, model.intercept, names)
    matrix, targets = counted_rows(matrix, Targets(y, weights, offset))
    origin = 0.0
    if loss.of_residual:
        targets, origin = _residuals(targets, model.intercept, comm)
    design = checked_design(matrix, targets.weights, model.intercept, names, comm)
    penalty = Penalty(model.l2, model.l1, box.spread(model.lower, model.upper, matrix.width))
    return _problem_class(loss)(design, targets, loss, penalty, Presentation(names, classes, origin))


def _problem_class(loss: Loss) -> type[LinearProblem]:
    return KinkedProblem if isinstance(loss, Kinked) else LinearProblem if loss.convex else NonconvexProblem


def counted_rows(matrix: Matrix, targets: Targets) -> tuple[Matrix, Targets]:
    """The rows that have weight, in the order that is quickest to read."""
    if targets.weights is not None and not targets.weights.all():
        # As good as removed: such a row must not reach the statistics, nor count as separating.
        rows = np.flatnonzero(targets.weights).astype(np.uint32)
        matrix, targets = matrix.take(rows), targets.take(rows)
    if (order := matrix.quicker_order()) is not None:
        matrix, targets = matrix.take(order), targets.take(order)
    return matrix, targets


def checked_design(
    matrix: Matrix, weights: Array | None, intercept: bool, names: Names, comm: Comm
) -> Design:
    """Measure the columns, in one pass, and refuse any that is not finite."""
    centered, columns = measure(matrix, weights, intercept, comm)
    _check_columns(matrix, columns, names)
    design = Design(centered, columns, intercept, comm, Work(), len(matrix))
    design.count_pass()
    return design


def _check_range(y: Array, weights: Array | None, loss: Loss, intercept: bool, names: Names) -> None:
    target = names.role("target")
    if (limit := loss.outside(y)) is not None and limit[0].any():
        row = int(limit[0].argmax())
        raise InputError(
            f"{target} is {y[row]:g} in row {names.row(row)} (rows count from 0), but the {loss.name} "
            f"loss needs targets that are {limit[1]}",
            field="target",
        )
    if intercept and not loss.attained:
        sides = loss.falling_side(y if weights is None else y[weights > 0])
        if sides[0] and (sides == sides[0]).all():
            raise InputError(
                f"{target} is 0 in every row, so the {loss.name} loss has no minimum", field="target"
            )


def _residuals(targets: Targets, intercept: bool, comm: Comm) -> tuple[Targets, float]:
    """Fold the offset into y, and move y's level into the intercept, where it costs no digits."""
    y = targets.y if targets.offset is None else targets.y - targets.offset
    # Clipping makes the level of a constant target exact.
    level = np.clip(np.average(y, weights=targets.weights), y.min(), y.max()) if intercept else 0.0
    origin = float(comm.broadcast(np.array([level]))[0])
    return Targets(y - origin if origin else y, targets.weights), origin


def _check_columns(matrix: Matrix, columns: Columns, names: Names) -> None:
    usable = columns.stored <= LARGEST
    if usable.all():
        return
    column = int(usable.argmin())
    values = matrix.export(np.array([column], np.uint32)).toarray()[:, 0]
    row = int(np.argmax(np.nan_to_num(abs(values), nan=np.inf)))
    place = f"row {names.row(matrix.rows[row])}, column {names.feature(column)}"
    message = f"X is {values[row]} in {place}; {MUST_BE_FINITE}"
    raise InputError(message, field="X")
