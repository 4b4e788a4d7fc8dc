"""Turns a target of labels into class numbers."""

from typing import Any

import numpy as np

from optserve.arrays import Array
from optserve.errors import InputError
from optserve.problems import vectors
from optserve.spec import Names

MOST_CLASSES = 4096
_FEW = 20  # So many labels are taken for classes whatever they look like.
_MOST_FRACTIONAL = 100


def encode(values: Any, count: int, weights: Array | None, names: Names) -> tuple[Array, list[Any]]:
    """Each row's place among the classes, and the classes in order."""
    labels, target = vectors.labels(values, count, names), names.role("target")
    if labels.dtype.kind not in "biufUO":
        raise InputError(f"{target} must hold numbers or text, not {labels.dtype}", field="target")
    if labels.dtype.kind == "O":
        listed = labels.tolist()
        classes = vectors.in_order(list(set(listed)))
        places = {label: place for place, label in enumerate(classes)}
        y = np.array([places[label] for label in listed])
    else:
        found, y = np.unique(labels, return_inverse=True)
        classes = found.tolist()
    _check_count(classes, count, target)
    if weights is not None and not (totals := np.bincount(y, weights)).all():
        raise InputError(
            f"{names.role('weights')} is 0 in every row of class {classes[totals.argmin()]!r}, so its "
            "probability has no best value; remove those rows, or give them weight",
            field="weights",
        )
    return y.astype(np.float64), classes


def _check_count(classes: list[Any], rows: int, target: str) -> None:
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
        f"{target} has {count:,} different values in {rows:,} rows, and {cause}; "
        "group them, or use the squared loss for numbers",
        field="target",
    )
