"""Checks a user's arrays, and builds the linear problem from them."""

import math
from numbers import Real
from typing import Any

import numpy as np

from optserve.arrays import Array
from optserve.comm import Alone, Comm
from optserve.errors import InputError
from optserve.matrices import Matrix, Targets, numbers
from optserve.problems.design import Columns, Design, measure
from optserve.problems.linear import LinearProblem, Presentation
from optserve.problems.losses import LOSSES
from optserve.problems.penalties import Penalty
from optserve.spec import LinearModel, Names
from optserve.work import Work

LARGEST = 1e100  # Squares and their sums must stay finite.


def linear_problem(
    matrix: Matrix,
    y: Any,
    model: LinearModel,
    *,
    weights: Any = None,
    offset: Any = None,
    names: Names | None = None,
    comm: Comm | None = None,
) -> LinearProblem:
    names, comm, loss, count = names or Names(), comm or Alone(), LOSSES[model.loss](), len(matrix)
    weights = None if weights is None else _weights(weights, count, names, comm)
    offset = None if offset is None else _numeric(offset, count, "offset", names)
    classes = None
    if loss.binary:
        y, classes = _signs(_vector(y, count, "target", names), weights, model, names)
    else:
        y = _numeric(y, count, "target", names)
    targets = Targets(y, weights, offset)
    if weights is not None and not weights.all():
        # As good as removed: such a row must not reach the statistics, nor count as separating.
        rows = np.flatnonzero(weights).astype(np.uint32)
        matrix, targets = matrix.take(rows), targets.take(rows)
    if (order := matrix.quicker_order()) is not None:
        matrix, targets = matrix.take(order), targets.take(order)
    origin = 0.0
    if loss.of_residual:
        targets, origin = _residuals(targets, model.intercept, comm)
    centered, columns = measure(matrix, targets.weights, model.intercept, comm)
    _check_columns(matrix, columns, names)
    design = Design(centered, columns, model.intercept, comm, Work(), len(matrix))
    design.count_pass()
    return LinearProblem(
        design, targets, loss, Penalty(model.l2, model.l1), Presentation(names, classes, origin)
    )


def _vector(values: Any, count: int, role: str, names: Names) -> Any:
    if values is None:
        raise InputError("y is required: give one target for each row of X", field=role)
    array = np.asanyarray(values)
    if array.shape not in ((count,), (count, 1)):
        message = f"{names.role(role)} must have one value for each of X's {count} rows"
        raise InputError(f"{message}, but has shape {array.shape}", field=role)
    if np.ma.is_masked(array):
        raise InputError(f"{names.role(role)} has masked entries; drop those rows", field=role)
    return np.asarray(array).reshape(count)


def _numeric(values: Any, count: int, role: str, names: Names) -> Array:
    array = np.ascontiguousarray(
        numbers(_vector(values, count, role, names), names.role(role), role), np.float64
    )
    if not max(array.max(), -array.min()) <= LARGEST:
        row = int(np.argmin(abs(array) <= LARGEST))
        raise InputError(f"{names.role(role)} is {array[row]} in row {row}; {_MUST_BE_FINITE}", field=role)
    return array


_MUST_BE_FINITE = f"values must be finite and at most {LARGEST:g} in size (rows count from 0)"


def _weights(values: Any, count: int, names: Names, comm: Comm) -> Array:
    weights = _numeric(values, count, "weights", names)
    if weights.min() < 0:
        row = int(np.argmax(weights < 0))
        message = f"{names.role('weights')} is negative ({weights[row]:g}) in row {row} (rows count from 0)"
        raise InputError(f"{message}; weights must be 0 or more", field="weights")
    total, rows = comm.all_reduce(np.array([weights.sum(), count]))
    if total == 0:
        raise InputError(
            f"{names.role('weights')} is 0 in every row, so there is nothing to fit", field="weights"
        )
    scaled: Array = weights / total * rows
    return scaled


def _signs(y: Any, weights: Array | None, model: LinearModel, names: Names) -> tuple[Array, list[Any]]:
    """The labels as -1 and +1, and which is which."""
    target = names.role("target")
    if y.dtype.kind in "fO":
        missing = np.isnan(y) | np.isinf(y) if y.dtype.kind == "f" else np.array([_is_missing(v) for v in y])
        if missing.any():
            row = int(missing.argmax())
            raise InputError(
                f"{target} is {y[row]} in row {row} (rows count from 0), not a label", field="target"
            )
    is_first = y == y[0]
    labels = y[[0, is_first.argmin()]].tolist()
    if is_first.all():
        raise InputError(
            f"{target} has only one class ({labels[0]!r}); the {model.loss} loss needs two", field="target"
        )
    if not (is_first | (y == y[is_first.argmin()])).all():
        found = list(dict.fromkeys(y.tolist()))
        shown = ", ".join(map(repr, found[:5])) + (", ..." if len(found) > 5 else "")
        message = f"{target} has {len(found)} classes ({shown}), but the {model.loss} loss needs exactly two"
        raise InputError(f"{message}; for a numeric target use the squared loss", field="target")
    classes = _ordered(labels, model.positive_label, target)
    positive = is_first if classes[1] == labels[0] else ~is_first
    signs = np.ascontiguousarray(y if classes == [-1, 1] else 2 * positive.view(np.int8) - 1, np.float64)
    for label, members in zip(labels, (is_first, ~is_first), strict=True):
        if weights is not None and not weights.any(where=members):
            message = (
                f"{names.role('weights')} is 0 in every row of class {label!r}, which leaves only one class"
            )
            raise InputError(f"{message}; the {model.loss} loss needs two", field="weights")
    return signs, classes


def _is_missing(label: Any) -> bool:
    """None, NaN and a data frame's NA are not labels."""
    return not (math.isfinite(label) if isinstance(label, Real) else isinstance(label, str | np.bool_))


def _ordered(labels: list[Any], positive: Any, target: str) -> list[Any]:
    labels = sorted((_plain(label) for label in labels), key=lambda label: (isinstance(label, str), label))
    if positive is None:
        return labels
    for classes in (labels, labels[::-1]):
        if classes[1] == positive:
            return classes
    message = (
        f"positive_label is {positive!r}, but the classes of {target} are {labels[0]!r} and {labels[1]!r}"
    )
    raise InputError(message, field="positive_label")


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) else label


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
    message = (
        f"X is {values[row]} in row {matrix.rows[row]}, column {names.feature(column)}; {_MUST_BE_FINITE}"
    )
    raise InputError(message, field="X")
