"""A solution of any kind, seen as vectors whose entries have names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array

Solution = dict[str, Any]

_BY_FEATURE = ("coefficients", "center", "column_strategy")
# These name the entries of another field, or go beside them.
_COMPANIONS = ("iteration", "features", "core_set", "standard_errors")
_BY_CLASS = ("intercept", "intercept_standard_error")
_LONGEST_SCALAR = 12


@dataclass(frozen=True)
class Vector:
    field: str
    part: str | None  # A class or a layer.
    values: Array
    name: Callable[[int], str]
    standard_errors: Sequence[float | None] | None = None

    def matching(self, text: str) -> NDArray[np.intp]:
        """The positions of the entries whose names contain this, in any case."""
        if not text:
            return np.arange(len(self.values))
        text = text.casefold()
        return np.array([at for at in range(len(self.values)) if text in self.name(at).casefold()], np.intp)

    def largest(self, among: NDArray[np.intp], count: int) -> NDArray[np.intp]:
        """The positions of those largest in size, and of equal ones the first, without sorting them all."""
        sizes = np.nan_to_num(np.abs(self.values[among]))
        if count < len(among):
            least = np.partition(sizes, -count)[-count]
            kept = np.append(np.flatnonzero(sizes > least), np.flatnonzero(sizes == least)[:count])
            among, sizes = among[kept], sizes[kept]
        return among[np.argsort(-sizes, kind="stable")[:count]]


def vectors(solution: Solution) -> Iterator[Vector]:
    for field, value in solution.items():
        if field in _COMPANIONS or field in _BY_CLASS:
            continue
        errors = solution.get("standard_errors") if field == "coefficients" else None
        if isinstance(value, np.ndarray) and value.ndim == 1:
            yield Vector(field, None, value, _namer(solution, field), errors)
        elif isinstance(value, np.ndarray) and field == "coefficients":
            for at, label in enumerate(solution["classes"]):
                yield Vector(
                    field, f"class {label}", value[at], _namer(solution, field), errors and errors[at]
                )
        elif isinstance(value, list) and value and isinstance(value[0], np.ndarray):
            for depth, layer in enumerate(value):
                inputs = solution["features"] if depth == 0 else range(len(layer))
                yield Vector(field, f"layer {depth + 1}", layer.ravel(), _unit_namer(layer, inputs))


def scalars(solution: Solution, place: int) -> dict[str, Any]:
    """The fields that fit on a line. Of an intercept for each class, only that of the vector at `place`."""
    found = {field: value for field, value in solution.items() if field not in _COMPANIONS}
    for field in _BY_CLASS:
        if np.ndim(found.get(field, 0.0)):
            found[field] = found[field][place]
    return {field: value for field, value in found.items() if _is_short(value)}


def has_points(solution: Solution) -> bool:
    """Whether it weighs rows that lie in a plane."""
    return len(solution["features"]) == 2 and "core_set" in solution


def _is_short(value: object) -> bool:
    if isinstance(value, list):
        return len(value) <= _LONGEST_SCALAR and all(map(_is_short, value))
    return isinstance(value, str | int | float)


def _namer(solution: Solution, field: str) -> Callable[[int], str]:
    if field in _BY_FEATURE:
        features = solution["features"]
        return lambda at: str(features[at])
    if field == "weights" and "core_set" in solution:
        rows = solution["core_set"]
        return lambda at: f"row {int(rows[at])}"
    return "row {}".format if field == "row_strategy" else str


def _unit_namer(layer: Array, inputs: Sequence[object]) -> Callable[[int], str]:
    if layer.ndim == 1:
        return "unit {}".format
    width = layer.shape[1]
    return lambda at: f"{inputs[at // width]} → unit {at % width}"
