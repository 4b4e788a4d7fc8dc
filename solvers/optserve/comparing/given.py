"""Takes a solution as another tool gives it. Unlike a starting point, it is never moved or cut to fit."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve.arrays import Array
from optserve.errors import InputError
from optserve.features import Features
from optserve.matrices import numbers
from optserve.problems import starts
from optserve.spec import suggestion

Solution = dict[str, Any]

_SCIKIT_LEARN = {
    "coef_": "coefficients",
    "intercept_": "intercept",
    "classes_": "classes",
    "feature_names_in_": "features",
}
_INTERCEPTS = ("(Intercept)", "Intercept", "intercept", "const")  # As R, statsmodels and glum list it.
_BESIDE = ("features", "classes", "iteration", "standard_errors", "intercept_standard_error", "references")
_OF_A_SOLUTION = {"coefficients", "coef_", "biases", "center", "row_strategy", "column_strategy"}


@contextmanager
def checking() -> Iterator[None]:
    """The checks of a starting point serve here too, in other words."""
    try:
        yield
    except InputError as error:
        if not (error.field or "").endswith("start"):
            raise
        message = str(error).replace("starting point; give one nearer the answer", "solution")
        message = "solution" + message.removeprefix("start") if message.startswith("start") else message
        raise InputError(message, field="solution") from None


def shaped(given: Any, intercept: Any = None) -> Solution:
    """From a result, a fitted estimator, a solution, coefficients by name, or coefficients."""
    if hasattr(given, "solution"):
        names = getattr(given, "features", None)
        given = {**given.solution, "features": None if names is None else list(names)}
    elif hasattr(given, "coef_"):
        given = {name: getattr(given, name) for name in _SCIKIT_LEARN if hasattr(given, name)}
    elif not (isinstance(given, Mapping) and given.keys() & _OF_A_SOLUTION):
        given = {"coefficients": given}
    given = given if intercept is None else {**given, "intercept": intercept}
    solution = {_SCIKIT_LEARN.get(key, key): part for key, part in given.items() if part is not None}
    coefficients: Any = solution.get("coefficients")
    if hasattr(coefficients, "toarray"):
        solution["coefficients"] = coefficients.toarray()
    elif hasattr(coefficients, "items"):
        solution |= _by_name(dict(coefficients.items()), "intercept" not in solution)
    for key in solution.keys() & {"classes", "features"}:
        solution[key] = solution[key].tolist() if isinstance(solution[key], np.ndarray) else solution[key]
    for key, usual in (("coefficients", 1), ("intercept", 0)):
        if key in solution:  # scikit-learn gives one row where there is one predictor.
            values = finite(solution[key], key)
            solution[key] = values[0, ...] if values.ndim == usual + 1 and len(values) == 1 else values
    return solution


def _by_name(named: dict[Any, Any], with_intercept: bool) -> Solution:
    """With softmax, each name has a list with a value for each class."""
    title = next((name for name in _INTERCEPTS if with_intercept and name in named), None)
    intercept = {} if title is None else {"intercept": named.pop(title)}
    values = finite(list(named.values()), "coefficients").T
    return {"features": list(map(str, named)), "coefficients": values, **intercept}


def finite(given: Any, name: str) -> Array:
    return starts.checked(given, name, numbers(given, f"start's {name}", "start").shape)


def linear(
    given: Solution, like: Solution, features: Sequence[str] | None, fitted: bool
) -> tuple[Solution, list[str]]:
    """In the order of the features and the classes of a solution `like` it, with warnings."""
    for key in given.keys() - {*_BESIDE, *like}:
        raise InputError(f"this problem's solution has no field {key!r:.60}", field="solution")
    *outputs, width = np.shape(like["coefficients"])
    names = given.get("features")
    coefficients = starts.coefficients(given, (*outputs, width if names is None else len(names)))
    intercept, warnings = _intercept(given, tuple(outputs), fitted), []
    if names is not None:
        placed = np.zeros((*outputs, width))
        placed[..., _places(names, Features.of(features, width))] = coefficients
        coefficients = placed
        if len(names) < width:
            warnings.append(f"{width - len(names):,} features were not named, so their coefficients are 0")
    if like.get("classes") is not None and given.get("classes") is not None:
        order = _order(given["classes"], like["classes"])
        sign = -1.0 if order[0] else 1.0
        parts = coefficients, intercept
        coefficients, intercept = (part[order] if outputs else sign * part for part in parts)
    return {"coefficients": coefficients, "intercept": intercept}, warnings


def center(given: Solution, like: Solution, features: Sequence[str] | None) -> Array:
    """Of a ball: as such, or where other problems have their coefficients."""
    width, names = len(like["center"]), given.get("features")
    values = starts.checked(given.get("center", given.get("coefficients")), "center", (width,))
    if names is None:
        return values
    if len(names) != width:
        raise InputError(f"the solution must name all {width:,} features", field="solution")
    return values[np.argsort(_places(names, Features.of(features, width)))]


def _intercept(given: Solution, shape: tuple[int, ...], fitted: bool) -> Array:
    intercept = given.get("intercept")
    if intercept is None and fitted:
        raise InputError(
            "the problem has an intercept, but the solution gives none; give it, or if the tool fitted "
            "none, set the problem's intercept to false",
            field="solution",
        )
    if intercept is None or not intercept.any():
        return np.zeros(shape)
    if not fitted:
        raise InputError("the solution has an intercept, but the problem has none", field="solution")
    return starts.checked(intercept, "intercept", shape)


def _places(names: Sequence[Any], features: Features) -> NDArray[np.intp]:
    places = features.locate(list(map(str, names)))
    for at in np.flatnonzero(places < 0).tolist():
        advice = suggestion(str(names[at]), features[:50]) + ", ..." * (len(features) > 50)
        raise InputError(
            f"the solution's {str(names[at])!r:.80} is not a feature; {advice}", field="solution"
        )
    if len(np.unique(places)) < len(places):
        raise InputError("the solution names a feature twice", field="solution")
    return places


def _order(theirs: Any, ours: list[Any]) -> list[int]:
    """Where each of our classes is among theirs."""
    if not (
        isinstance(theirs, list | tuple) and len(theirs) == len(ours) and all(each in theirs for each in ours)
    ):
        raise InputError(f"the solution's classes must be the target's, {ours!r:.200}", field="solution")
    return [theirs.index(each) for each in ours]
