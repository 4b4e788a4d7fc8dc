"""Checks a user's targets, weights and offsets."""

import math
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from scipy.linalg import blas

from optserve.arrays import Array, frozen
from optserve.comm import Comm
from optserve.errors import InputError
from optserve.jit import vector_kernel
from optserve.matrices import numbers
from optserve.spec import Names

LARGEST = 1e100  # Squares and their sums must stay finite.
MOST_CLASSES = 4096
MUST_BE_FINITE = f"values must be finite and at most {LARGEST:g} in size (rows count from 0)"


def vector(values: Any, count: int, role: str, names: Names) -> Any:
    if values is None:
        raise InputError("y is required: give one target for each row of X", field=role)
    try:
        array = np.asanyarray(values)
    except ValueError:
        raise InputError(f"{names.role(role)} must have one value in each row", field=role) from None
    if array.shape not in ((count,), (count, 1)):
        message = f"{names.role(role)} must have one value for each of X's {count} rows"
        raise InputError(f"{message}, but has shape {array.shape}", field=role)
    if np.ma.is_masked(array):
        raise InputError(f"{names.role(role)} has masked entries; drop those rows", field=role)
    return np.asarray(array).reshape(count)


def numeric(values: Any, count: int, role: str, names: Names) -> Array:
    given = vector(values, count, role, names)
    given = given.astype(object) if given.dtype.kind in "US" else given  # For plain words in an error.
    array = np.ascontiguousarray(numbers(given, names.role(role), role), np.float64)
    if not (blas.dasum(array) <= LARGEST or max(array.max(), -array.min()) <= LARGEST):
        row = int(np.argmin(abs(array) <= LARGEST))
        raise InputError(
            f"{names.role(role)} is {array[row]} in row {names.row(row)}; {MUST_BE_FINITE}", field=role
        )
    return array


def row_weights(values: Any, count: int, names: Names, comm: Comm) -> Array:
    with comm.agreeing():
        weights = numeric(values, count, "weights", names)
        if weights.min() < 0:
            row = int(np.argmax(weights < 0))
            message = f"{names.role('weights')} is negative ({weights[row]:g}) in row {names.row(row)}"
            raise InputError(f"{message} (rows count from 0); weights must be 0 or more", field="weights")
    total, rows = comm.total(weights.sum(), count)
    if total == 0:
        raise InputError(
            f"{names.role('weights')} is 0 in every row, so there is nothing to fit", field="weights"
        )
    scaled: Array = weights / total * rows
    return scaled


def labels(values: Any, count: int, names: Names) -> Any:
    """A target of classes, none of them missing."""
    y = vector(values, count, "target", names)
    if y.dtype.kind in "fO" and count:
        usable = np.isfinite(y) if y.dtype.kind == "f" else np.array([not _is_missing(v) for v in y])
        if not usable[row := int(usable.argmin())]:
            message = f"{names.role('target')} is {y[row]} in row {names.row(row)}"
            raise InputError(f"{message} (rows count from 0), not a label", field="target")
    return y


def shared_labels(found: list[Any], names: Names, comm: Comm) -> list[Any]:
    """The different labels of all shards, given this one's. Of too many for any loss, some are left out."""
    if comm.size == 1:
        return found
    with comm.agreeing() as shared:
        own = list(map(_plain, found[: MOST_CLASSES + 1]))
        if not all(isinstance(label, str | int | float) for label in own):
            raise InputError(
                f"on several nodes, {names.role('target')} must hold numbers or text", field="target"
            )
        shared += own
    return list(dict.fromkeys(shared))


def how_many(found: list[Any], comm: Comm) -> str:
    """Of the `shared_labels`."""
    return f"over {MOST_CLASSES:,}" if comm.size > 1 and len(found) > MOST_CLASSES else f"{len(found):,}"


def usual_signs(y: Any) -> tuple[Array, list[Any]] | None:
    """`signs` in one pass, if the labels are 0 and 1, or -1 and 1, which leaves nothing else to check."""
    if y.dtype.kind not in "fiub" or y.itemsize > 8:
        return None
    values = np.ascontiguousarray(y, np.float64)
    below, zeros, ones = _count_usual(frozen(values))
    if not 0 < ones < len(y) or max(below, zeros) + ones < len(y):
        return None
    classes = np.array([-1 if below else 0, 1], y.dtype).tolist()
    if zeros:
        values = np.add(values, values, out=None if y.dtype == np.float64 else values)
        values -= 1
    return values, classes


@vector_kernel
def _count_usual(y: Array) -> tuple[int, int, int]:
    below = zeros = ones = 0
    for i in range(len(y)):
        below, zeros, ones = below + (y[i] == -1), zeros + (y[i] == 0), ones + (y[i] == 1)
    return below, zeros, ones


def signs(
    y: Any, weights: Array | None, loss: str, positive_label: Any, names: Names, comm: Comm
) -> tuple[Array, list[Any]]:
    """The labels as -1 and +1, and which is which."""
    target, is_first = names.role("target"), y == y[0]
    ends = y.take([0, is_first.argmin()])
    are_two = np.count_nonzero(is_first) + np.count_nonzero(y == ends[1]) >= len(y)
    own = list(dict.fromkeys((ends if are_two else y).tolist()))
    found = shared_labels(own, names, comm)
    if len(found) == 1:
        raise InputError(
            f"{target} has only one class ({found[0]!r}); the {loss} loss needs two", field="target"
        )
    if len(found) > 2:
        shown = ", ".join(map(repr, found[:5])) + (", ..." if len(found) > 5 else "")
        message = (
            f"{target} has {how_many(found, comm)} classes ({shown}), but the {loss} loss needs exactly two"
        )
        message += " or proportions from 0 to 1" * (loss == "logistic")
        raise InputError(
            f"{message}; use the softmax loss for more, or the squared loss for numbers", field="target"
        )
    classes = _ordered(found, positive_label, target)
    positive = is_first if classes[1] == own[0] else ~is_first
    signed = np.ascontiguousarray(y if classes == [-1, 1] else 2 * positive.view(np.int8) - 1, np.float64)
    if weights is not None:
        weighed = comm.total(weights.any(where=~positive), weights.any(where=positive))
        if not all(weighed):
            message = f"{names.role('weights')} is 0 in every row of class {classes[weighed.index(0)]!r}"
            raise InputError(
                f"{message}, which leaves only one class; the {loss} loss needs two", field="weights"
            )
    return signed, classes


def _is_missing(label: Any) -> bool:
    """None, NaN and a data frame's NA are not labels."""
    return not (math.isfinite(label) if isinstance(label, Real) else isinstance(label, str | np.bool_))


def in_order(classes: list[Any]) -> list[Any]:
    """Labels as plain values, sorted, with numbers before text."""
    return sorted(map(_plain, classes), key=lambda label: (isinstance(label, str), label))


def _ordered(labels: list[Any], positive: Any, target: str) -> list[Any]:
    labels = in_order(labels)
    if positive is None:
        return labels
    for classes in (labels, labels[::-1]):
        if classes[1] == positive:
            return classes
    for classes in (labels, labels[::-1]):
        # A command line or a form can only give a number as text.
        with suppress(ValueError):
            if isinstance(positive, str) and classes[1] == float(positive):
                return classes
    message = (
        f"positive_label is {positive!r}, but the classes of {target} are {labels[0]!r} and {labels[1]!r}"
    )
    raise InputError(message, field="positive_label")


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, np.generic) else label
