"""Turns a label for each row into the groups that they form."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.errors import InputError
from optserve.problems import vectors


def grouped(labels: Any, count: int) -> tuple[list[Any], NDArray[np.intp]]:
    """The different labels in order, and each row's place among them. Rows with none come last, as None."""
    given = np.asarray(labels, None if hasattr(labels, "dtype") else object)
    if given.shape != (count,):
        message = f"groups must have one label for each of X's {count} rows, but has shape {given.shape}"
        raise InputError(message, field="groups")
    if given.dtype.kind == "O":
        plain = [label if _is_label(label) else None for label in given.tolist()]
        distinct = dict.fromkeys(plain)
        found = vectors.in_order([label for label in distinct if label is not None]) + [None] * (
            None in distinct
        )
        places = {label: place for place, label in enumerate(found)}
        return found, np.fromiter(map(places.__getitem__, plain), np.intp, count)
    values, codes = _distinct(given)
    return [*values[:-1].tolist(), values[-1].item() if _is_label(values[-1]) else None], codes


def _distinct(given: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Small whole numbers, as most labels are, need no sorting."""
    if given.dtype.kind in "iuf" and -len(given) <= (least := given.min()) <= given.max() <= 2 * len(given):
        places = given.astype(np.intp)
        if given.dtype.kind != "f" or np.array_equal(places, given):
            places -= int(least)
            present = np.bincount(places) > 0
            return (np.flatnonzero(present) + int(least)).astype(given.dtype), (present.cumsum() - 1)[places]
    return np.unique(given, return_inverse=True)


def _is_label(value: Any) -> bool:
    """NaN differs from itself, and a data frame's NA will not say."""
    return isinstance(same := value == value, bool | np.bool_) and bool(same)
