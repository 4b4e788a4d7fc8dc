"""Checks a starting point, which is shaped like a solution."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from optserve.arrays import Array
from optserve.errors import InputError
from optserve.matrices import numbers


def coefficients(solution: Mapping[str, Any], shape: tuple[int, ...]) -> Array:
    if solution.get("coefficients") is None:
        raise InputError("start must have coefficients", field="start")
    return checked(solution["coefficients"], "coefficients", shape)


def intercept(solution: Mapping[str, Any], shape: tuple[int, ...]) -> Array | None:
    given = solution.get("intercept")
    return None if given is None else checked(given, "intercept", shape)


def checked(given: Any, name: str, shape: tuple[int, ...]) -> Array:
    values = np.array(numbers(given, f"start's {name}", "start"), np.float64)
    if values.shape != shape:
        raise InputError(f"start's {name} must have shape {shape}, not {values.shape}", field="start")
    if not (abs(values) <= 1e100).all():
        raise InputError(f"start's {name} must be finite and at most 1e100 in size", field="start")
    return values
