"""Checks data that is only a matrix, with no target, weights or offset."""

from typing import Any

import numpy as np

from optserve.errors import InputError
from optserve.spec import Names

LARGEST = 1e100  # Sums of squares stay finite.
_CHUNK = 2**16  # Entries that stay in cache between two looks.
_DEVICE_CHUNK = 2**30  # CuPy's quick reductions count in 32 bits.


def refuse_roles(kind: str, **roles: Any) -> None:
    for role, value in roles.items():
        if value is not None:
            raise InputError(f"the kind {kind} takes no {role}; leave it out", field=role)


def largest_entry(values: Any, field: str = "X", names: Names | None = None, copy: Any = None) -> float:
    """The greatest absolute value in an array or a sparse matrix. NaN and huge entries are refused.

    Given a `copy` of the stored values on a GPU, it reads that.
    """
    if not values.shape[1]:
        raise InputError(f"{field} has no columns", field=field)
    if copy is None:
        flat, step = values.ravel(order="K") if isinstance(values, np.ndarray) else values.data, _CHUNK
    else:
        flat, step = copy.ravel(), _DEVICE_CHUNK
    largest = 0.0
    for first in range(0, len(flat), step):
        chunk = flat[first : first + step]
        size = max(float(chunk.max()), -float(chunk.min()))
        if not size <= LARGEST:
            raise _out_of_range(values, field, names or Names())
        largest = max(largest, size)
    return largest


def _out_of_range(values: Any, field: str, names: Names) -> InputError:
    if not isinstance(values, np.ndarray):
        stored = values.tocoo()
        at = np.argmin(abs(stored.data) <= np.float64(LARGEST))
        row, column = stored.row[at], stored.col[at]
    else:
        row, column = divmod(np.argmin(abs(values) <= np.float64(LARGEST)), values.shape[1])
    return InputError(
        f"{field} has {values[row, column]} in row {row}, column {names.feature(int(column))} (rows count "
        f"from 0); entries must be finite and at most {LARGEST:g} in size",
        field=field,
    )
