"""The metrics, and the points in the form in which each compares them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array, frozen
from optserve.errors import InputError
from optserve.problems.entries import largest_entry
from optserve.spec import Names

NAMES = ("euclidean", "manhattan", "angular")
_LARGE = 2**20  # Entries.

Function = Callable[[Any, Any], float]
Metric = str | Function


def prepared(values: Any, metric: Metric, field: str, names: Names | None = None) -> NDArray[Any]:
    """A checked, dense, read-only copy. Angles are compared by the chords between points of length 1."""
    largest_entry(values, field, names)
    dtype = np.float32 if metric in ("euclidean", "manhattan") and _fit_single(values) else np.float64
    dense = isinstance(values, np.ndarray)
    points = np.array(values, dtype, order="C") if dense else values.astype(dtype).toarray("C")
    if metric == "angular":
        sizes = np.maximum(points.max(axis=1), -points.min(axis=1))
        if not sizes.all():
            raise InputError(
                f"row {sizes.argmin()} of {field} is all zeros (rows count from 0), so it makes no angle; "
                "remove it, or use another metric",
                field=field,
            )
        # Exact multiples of a point become the very same point here, and so they tie.
        points /= sizes[:, None]
        points /= np.sqrt(np.einsum("ij,ij->i", points, points))[:, None]
    return frozen(points)


def _fit_single(values: Any) -> bool:
    """Whether single precision loses nothing, as with pixels. Only large arrays are worth a look."""
    if np.can_cast(values.dtype, np.float32):
        return True
    if not isinstance(values, np.ndarray) or values.size < _LARGE:
        return False
    with np.errstate(over="ignore"):
        return all((rows.astype(np.float32) == rows).all() for rows in np.array_split(values, 256))


def reported(distances: Array, metric: Metric) -> Array:
    """With chords turned into angles."""
    return 2 * np.arcsin(np.minimum(distances / 2, 1)) if metric == "angular" else distances


def called(metric: Function, point: Array, sites: Any) -> Array:
    """A user's metric, from one point to each of some sites."""
    distances = [metric(point, site) for site in sites]
    try:
        checked = np.array(distances, np.float64)
    except (TypeError, ValueError):
        checked = np.array(np.nan)
    if checked.ndim != 1 or not ((checked >= 0) & (checked < np.inf)).all():
        raise InputError("the metric must return a finite number of at least 0", field="metric")
    return checked
