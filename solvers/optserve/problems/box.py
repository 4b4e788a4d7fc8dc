"""Bounds on the coefficients: one number for all of them, or a list with one for each."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from optserve.arrays import Array
from optserve.errors import InputError


@dataclass(frozen=True)
class Box:
    """Infinite where there is no bound."""

    lower: Array
    upper: Array

    def clip(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def padded(self, size: int) -> "Box":
        """With free variables added at the end."""
        free = np.full(size - len(self.lower), np.inf)
        return Box(np.append(self.lower, -free), np.append(self.upper, free))


def checked(lower: Any, upper: Any) -> tuple[Array | None, Array | None]:
    """Each as an array of no or one dimension, or None if it bounds nothing."""
    low, high = _side("lower", lower, -np.inf), _side("upper", upper, np.inf)
    if low is not None and high is not None:
        if low.ndim and high.ndim and len(low) != len(high):
            raise InputError(f"lower has {len(low)} values, but upper has {len(high)}", field="upper")
        if (crossed := np.atleast_1d(low > high)).any():
            where = f" at position {crossed.argmax()} (counting from 0)" if low.ndim or high.ndim else ""
            raise InputError(f"lower is above upper{where}", field="lower")
    return low, high


def _side(name: str, given: Any, free: float) -> Array | None:
    if isinstance(given, list | tuple):
        given = [free if item is None else item for item in given]
    try:
        values = np.asarray(free if given is None else given)
    except ValueError:
        values = np.asarray(None)
    if values.dtype.kind in "iuf" and values.ndim < 2:
        values = values.astype(np.float64)
        if ((abs(values) <= 1e100) | (values == free)).all():
            return None if (values == free).all() and not values.ndim else values
    raise InputError(
        f"{name} must be a finite number, or a list with one for each feature and null for no bound",
        field=name,
    )


def spread(lower: Array | None, upper: Array | None, features: int) -> Box | None:
    if lower is None and upper is None:
        return None
    for name, side in (("lower", lower), ("upper", upper)):
        if side is not None and side.ndim and len(side) != features:
            raise InputError(f"{name} has {len(side)} values, but there are {features} variables", field=name)
    sides = ((lower, -np.inf), (upper, np.inf))
    return Box(*(np.full(features, free if side is None else side) for side, free in sides))
