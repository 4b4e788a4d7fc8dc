"""Checks a user's arrays, and builds the linear problem from them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from optserve.arrays import Array
from optserve.comm import Alone, Comm
from optserve.errors import InputError
from optserve.losses.base import Loss
from optserve.losses.classification import Logistic
from optserve.losses.kinked import Kinked
from optserve.losses.proportions import Binomial
from optserve.matrices import Matrix, Targets
from optserve.matrices.sliced import sliced
from optserve.problems import vectors
from optserve.problems.design import Columns, Design, measure
from optserve.problems.kinked import KinkedProblem
from optserve.problems.linear import LinearProblem, Presentation
from optserve.problems.nonconvex import NonconvexProblem
from optserve.problems.vectors import LARGEST, MUST_BE_FINITE
from optserve.spec import Names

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
    names, comm, count = names or Names(), comm or Alone(), len(matrix)
    weights = None if weights is None else vectors.row_weights(weights, count, names, comm)
    if offset is not None:
        with comm.agreeing():
            offset = vectors.numeric(offset, count, "offset", names)
    y, classes, loss, warnings = _target(y, count, model, weights, names, comm)
    is_read_often = loss.smooth and not (loss.quadratic or model.l1)
    matrix, targets = counted_rows(matrix, Targets(y, weights, offset), packed=is_read_often)
    origin = 0.0
    if loss.of_residual:
        targets, origin = _residuals(targets, model.intercept, comm)
    design = checked_design(matrix, targets.weights, model.intercept, names, comm)
    penalty = model.penalty(matrix.width, variances(model, matrix, targets.weights, design))
    return _problem_class(loss)(
        design, targets, loss, penalty, Presentation(names, classes, origin, warnings)
    )


def _target(
    y: Any, count: int, model: "LinearModel", weights: Array | None, names: Names, comm: Comm
) -> tuple[Array, list[Any] | None, Loss, list[str]]:
    """The target as the loss reads it, its classes if it has any, that loss, and warnings."""
    loss = model.loss
    is_plain = loss.target == "binary" and weights is None and model.positive_label is None and comm.size == 1
    if is_plain and (usual := vectors.usual_signs(vectors.vector(y, count, "target", names))):
        return *usual, loss, []
    with comm.agreeing():
        y = vectors.labels(y, count, names) if loss.target == "binary" else in_range(y, count, loss, names)
    loss, warnings = loss_for(model, y, weights is not None, comm)
    if loss.target == "binary":
        return *vectors.signs(y, weights, loss.name, model.positive_label, names, comm), loss, warnings
    y = np.ascontiguousarray(y, np.float64)
    if model.intercept and not loss.attained:
        _check_attained(y if weights is None else y[weights > 0], loss, names, comm)
    return y, None, loss, warnings


def loss_for(model: "LinearModel", y: Any, weighted: bool, comm: Comm) -> tuple[Loss, list[str]]:
    """The loss, and warnings. For logistic, numbers from 0 to 1 that are not all 0 or 1 are proportions."""
    if type(model.loss) is not Logistic or model.positive_label is not None:
        return model.loss, []
    ends = (-float(y.min()), float(y.max())) if y.dtype.kind in "fiub" else (np.inf, np.inf)
    low, high = comm.largest(ends) * [-1, 1]
    if not 0 <= low < high <= 1:
        return model.loss, []
    if comm.total(y.dtype.kind == "f" and ((y > low) & (y < high)).any())[0]:
        return Binomial(), []
    if (low, high) == (0, 1):
        return model.loss, []
    told = f"the target's two values, {low:g} and {high:g}, were taken as"
    if weighted:
        return Binomial(), [f"{told} proportions; if they are labels, set positive_label"]
    return model.loss, [f"{told} labels; if they are proportions, give the numbers of trials as weights"]


def variances(model: "LinearModel", matrix: Matrix, weights: Array | None, design: Design) -> Array | None:
    """Of the columns, if the penalty needs them. They are about the means, with or without an intercept."""
    if not model.standardize_penalty:
        return None
    return (design.columns if design.intercept else measure(matrix, weights, True, design.comm)[1]).squares


def _problem_class(loss: Loss) -> type[LinearProblem]:
    return KinkedProblem if isinstance(loss, Kinked) else LinearProblem if loss.convex else NonconvexProblem


def counted_rows(matrix: Matrix, targets: Targets, *, packed: bool = False) -> tuple[Matrix, Targets]:
    """The rows that have weight, in the order that is quickest to read, or `packed` for many passes."""
    if targets.weights is not None and not targets.weights.all():
        # As good as removed: such a row must not reach the statistics, nor count as separating.
        rows = np.flatnonzero(targets.weights).astype(np.uint32)
        matrix, targets = matrix.take(rows), targets.take(rows)
    if packed and (quicker := sliced(matrix)) is not matrix:
        return quicker, targets
    if (order := matrix.quicker_order()) is not None:
        matrix, targets = matrix.take(order), targets.take(order)
    return matrix, targets


def checked_design(
    matrix: Matrix, weights: Array | None, intercept: bool, names: Names, comm: Comm
) -> Design:
    """Measure the columns, in one pass, and refuse any that is not finite."""
    centered, columns = measure(matrix, weights, intercept, comm)
    _check_columns(matrix, columns, names, comm)
    design = Design(centered, columns, intercept, comm, comm.work(), max(len(matrix), 1))
    design.count_pass()
    return design


def in_range(values: Any, count: int, loss: Loss, names: Names) -> Array:
    y, target = vectors.numeric(values, count, "target", names), names.role("target")
    if (limit := loss.outside(y)) is not None and limit[0].any():
        row = int(limit[0].argmax())
        raise InputError(
            f"{target} is {y[row]:g} in row {names.row(row)} (rows count from 0), but the {loss.name} "
            f"loss needs targets that are {limit[1]}",
            field="target",
        )
    return y


def _check_attained(y: Array, loss: Loss, names: Names, comm: Comm) -> None:
    if comm.size == 1 and not loss.falling_side(y[[y.argmax()]]).any():
        return
    sides = loss.falling_side(y)
    rows, *falling = comm.total(len(y), np.count_nonzero(sides > 0), np.count_nonzero(sides < 0))
    if rows in falling:
        message = f"{names.role('target')} is 0 in every row, so the {loss.name} loss has no minimum"
        raise InputError(message, field="target")


def _residuals(targets: Targets, intercept: bool, comm: Comm) -> tuple[Targets, float]:
    """Fold the offset into y, and move y's level into the intercept, where it costs no digits."""
    y = targets.y if targets.offset is None else targets.y - targets.offset
    origin = 0.0
    if intercept and len(y):
        mean = y.sum() / len(y) if targets.weights is None else y @ targets.weights / targets.total_weight
        # The level of a constant target must be exact.
        origin = float(y[0] if abs(mean - y[0]) <= 1e-12 * abs(mean) else mean)
    if intercept and comm.size > 1:
        counts, levels = comm.stack([len(y), origin]).T
        origin = float(
            np.clip(np.average(levels, weights=counts), levels[counts > 0].min(), levels[counts > 0].max())
        )
    if targets.offset is None:
        return Targets(y - origin if origin else y, targets.weights), origin
    # What the first subtraction rounded away is put back, by Knuth's two-sum.
    taken = targets.y - y
    lost = (targets.y - (y + taken)) + (taken - targets.offset)
    return Targets((y - origin) + lost, targets.weights), origin


def _check_columns(matrix: Matrix, columns: Columns, names: Names, comm: Comm) -> None:
    if columns.stored.max(initial=0.0) <= LARGEST:
        return
    column = int((columns.stored <= LARGEST).argmin())
    values = matrix.export(np.array([column], np.uint32)).toarray()[:, 0]
    sizes = np.nan_to_num(abs(values), nan=np.inf)
    worst = comm.largest(sizes.max(initial=0.0))
    with comm.agreeing():
        if len(sizes) and sizes[row := int(sizes.argmax())] == worst:
            place = f"row {names.row(matrix.rows[row])}, column {names.feature(column)}"
            raise InputError(f"X is {values[row]} in {place}; {MUST_BE_FINITE}", field="X")
