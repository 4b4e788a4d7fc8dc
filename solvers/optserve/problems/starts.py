"""Checks a starting point, which is shaped like a solution."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from optserve.arrays import Array
from optserve.errors import InputError
from optserve.features import Features
from optserve.matrices import numbers


def by_name(solution: Mapping[str, Any]) -> Mapping[str, Any]:
    """Coefficients that are given as {name: value} become a list, with their `features` beside it."""
    if not isinstance(named := solution.get("coefficients"), Mapping):
        return solution
    return {
        **solution,
        "features": list(map(str, named)),
        "coefficients": np.transpose(numbers(list(named.values()), "start's coefficients", "start")),
    }


def matched(
    solution: Mapping[str, Any], features: Features, outputs: tuple[int, ...] = ()
) -> tuple[Array, list[str]]:
    """The coefficients on these features, matched by name if the start has names; and warnings."""
    solution = by_name(solution)
    if (names := solution.get("features")) is None:
        return coefficients(solution, (*outputs, len(features))), []
    given, places = coefficients(solution, (*outputs, len(names))), features.locate(names)
    shared = places >= 0
    if not (count := int(shared.sum())) and len(features):
        raise InputError(f"start has none of the job's {features.listing()}", field="start")
    values, warnings = np.zeros((*outputs, len(features))), []
    values[..., places[shared]] = given[..., shared]
    if count < len(names):
        first = str(names[shared.argmin()])
        warnings.append(f"left out {len(names) - count:,} of the start's features, such as {first!r}")
    if count < len(features):
        warnings.append(f"the start lacks {len(features) - count:,} of the features, which start at 0")
    return values, warnings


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
