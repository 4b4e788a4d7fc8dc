"""A job's starting point: given values, or another job's solution.

The job keeps its own copy from the moment that it is accepted, so the other job may then be deleted.
"""

from typing import Any

import numpy as np
from sqlalchemy import Connection, insert, select

from optserve import InputError
from optserve.arrays import Array
from optserve.data import FeatureNames
from optserve.matrices import numbers
from optserve.problems import starts as checks
from optserve.problems.brackets import BracketTraits
from optserve.spec import Traits, unknown_field
from optserve_store import packing
from optserve_store.tables import starts

Start = dict[str, Any]  # Shaped like a solution, with arrays for its numbers.

_LABELS = ("features", "classes")
_BESIDE = ("iteration", "standard_errors", "intercept_standard_error", "references")
_LINEAR = ("coefficients", "intercept", *_LABELS)


def save(db: Connection, job_id: str, start: Start) -> None:
    db.execute(insert(starts), {"job_id": job_id, "data": packing.pack(start)})


def load(db: Connection, job_id: str) -> Start | None:
    data = db.scalar(select(starts.c.data).where(starts.c.job_id == job_id))
    return None if data is None else packing.unpack(data)


def of(solution: dict[str, Any]) -> Start:
    """Check a solution, as a request gives it or as it was stored. Coefficients may be given by name."""
    parts = checks.by_name(solution).items()
    return {key: _part(key, part) for key, part in parts if key not in _BESIDE and part is not None}


def _part(key: str, part: Any) -> Any:
    """Labels, text, an array, or a list of arrays such as a network's layers."""
    if not key.isidentifier():
        raise InputError(f"a solution has no field {key!r:.60}", field="start")
    if key in _LABELS:
        return _labels(key, part)
    if key in _LINEAR or not isinstance(part, str | list):
        return _array(key, part)
    return part if isinstance(part, str) else [_array(key, item) for item in part]


def _labels(key: str, labels: Any) -> Any:
    if isinstance(labels, range):
        return labels
    kinds = str if key == "features" else str | int | float
    plain = isinstance(labels, list) and all(isinstance(label, kinds) for label in labels)
    if not plain or len(set(labels)) < len(labels):
        raise InputError(f"start's {key} must be a list of distinct names", field="start")
    return labels


def _array(key: str, part: Any) -> Array:
    values = numbers(part, f"start's {key}", "start")
    return checks.checked(values, key, values.shape)


def fitted(start: Start, features: FeatureNames, traits: Traits, *, counted: bool) -> tuple[Start, list[str]]:
    """The start on these features, and warnings. `counted` says that the traits know the classes."""
    if traits.kind != "linear":
        _check_whole(start, features, traits, counted)
        return start, []
    for key in (key for key in start if key not in _LINEAR):
        raise InputError(unknown_field(key, [*_LINEAR, "job"]), field="start")
    given: Any = start.get("coefficients")
    names = start.get("features")
    outputs: tuple[int, ...] = ()
    if not traits.scalar:
        if np.ndim(given) != 2:
            raise InputError("start's coefficients must be one list for each class", field="start")
        outputs = (traits.shape.classes if counted else len(given),)
    checks.intercept(start, outputs)
    if not features.exact and names is not None:
        checks.coefficients(start, (*outputs, len(names)))
    if not features.exact:
        return start, []  # Only the data can tell the features, so the solve matches them.
    coefficients, warnings = checks.matched(start, features, outputs)
    kept = {key: value for key, value in start.items() if key != "features"}
    return kept | {"coefficients": coefficients}, warnings


def _check_whole(start: Start, features: FeatureNames, traits: Traits, counted: bool) -> None:
    """Only a linear model has a part for each feature that can be moved or left out."""
    if not features.exact:
        return
    names = start.get("features")
    if names is not None and not np.array_equal(features.locate(names), np.arange(len(features))):
        raise InputError(f"start must have, in this order, the job's {features.listing()}", field="start")
    if isinstance(traits, BracketTraits):  # Its solution has no fixed size, so the problem checks it.
        return
    lists = (part if isinstance(part, list) else [part] for part in start.values())
    size = sum(item.size for items in lists for item in items if isinstance(item, np.ndarray))
    if counted and size != traits.variables:
        raise InputError(
            f"start has {size:,} numbers, but this {traits.kind} has {traits.variables:,}; "
            "it must be shaped like the job's solution",
            field="start",
        )
