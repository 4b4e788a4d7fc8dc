"""Turns a target of labels into class numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.comm import Comm
from optserve.errors import InputError
from optserve.problems import vectors
from optserve.problems.vectors import MOST_CLASSES
from optserve.spec import Names

_FEW = 20  # So many labels are taken for classes whatever they look like.
_MOST_FRACTIONAL = 100


def encode(
    values: Any, count: int, weights: Array | None, names: Names, comm: Comm
) -> tuple[Array, list[Any]]:
    """Each row's place among the classes, and the classes in order."""
    target = names.role("target")
    with comm.agreeing():
        labels = vectors.labels(values, count, names)
        if labels.dtype.kind not in "biufUO":
            raise InputError(f"{target} must hold numbers or text, not {labels.dtype}", field="target")
    if labels.dtype.kind == "O":
        listed = labels.tolist()
        classes = vectors.in_order(list(set(listed)))
        places = {label: place for place, label in enumerate(classes)}
        y = np.array([places[label] for label in listed])
    else:
        found, y = _distinct(labels)
        classes = found.tolist()
    own = classes
    if comm.size > 1:
        classes, count = (
            vectors.in_order(vectors.shared_labels(own, names, comm)),
            round(comm.total(count)[0]),
        )
    _check_count(classes, count, target, comm)
    if classes != own:
        places = {label: place for place, label in enumerate(classes)}
        y = np.array([places[label] for label in own])[y]
    totals = None if weights is None else np.bincount(y, weights, len(classes)).astype(np.float64)
    if totals is not None and not (totals := comm.all_reduce(totals)).all():
        raise InputError(
            f"{names.role('weights')} is 0 in every row of class {classes[totals.argmin()]!r}, so its "
            "probability has no best value; remove those rows, or give them weight",
            field="weights",
        )
    return y.astype(np.float64), classes


def _distinct(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The labels in order, and each row's place. Small whole numbers are counted, and need no sorting."""
    is_numeric = labels.dtype.kind in "iuf" and len(labels)
    if is_numeric and -MOST_CLASSES < labels.min() <= labels.max() < MOST_CLASSES:
        whole = labels.astype(np.intp)
        if (whole == labels).all():
            least = whole.min()
            is_there = np.bincount(whole := whole - least) > 0
            places = is_there.cumsum() - 1
            return (np.flatnonzero(is_there) + least).astype(labels.dtype), places.take(whole)
    return np.unique(labels, return_inverse=True)


def _check_count(classes: list[Any], rows: int, target: str, comm: Comm) -> None:
    count = len(classes)
    if count < 2:
        message = f"{target} has only one class ({classes[0]!r}); the softmax loss needs two or more"
        raise InputError(message, field="target")
    if count > MOST_CLASSES:
        cause = f"the softmax loss takes at most {MOST_CLASSES:,} classes"
    elif count > max(_FEW, rows / 2):
        cause = "most of them occur once, so they do not look like classes"
    elif count > _MOST_FRACTIONAL and any(isinstance(label, float) and label % 1 for label in classes):
        cause = "they are not whole numbers, so they do not look like classes"
    else:
        return
    raise InputError(
        f"{target} has {vectors.how_many(classes, comm)} different values in {rows:,} rows, and {cause}; "
        "group them, or use the squared loss for numbers",
        field="target",
    )
