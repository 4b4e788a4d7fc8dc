"""`optserve.grade`: how good an answer is, whatever tool it came from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from optserve import spec
from optserve.arrays import Array
from optserve.comparing import given, reference
from optserve.comparing.given import Solution
from optserve.comparing.optimum import Optimum
from optserve.comparing.sources import as_matrix
from optserve.errors import InputError
from optserve.features import Features
from optserve.models.base import Model
from optserve.models.linear import LinearModel
from optserve.problems import box
from optserve.problems.base import Problem
from optserve.problems.penalties import Penalty
from optserve.problems.simplex import prediction
from optserve.problems.softmax.problem import SoftmaxProblem
from optserve.results import Result
from optserve.solving import solve

SECONDS = 360.0
KINDS = ("linear", "mlp", "l2_svm", "max_margin", "enclosing_ball")
_OF_AN_SVM = {"X", "y", "weights", "names", "intercept", "positive_label", "threads"}


@dataclass(frozen=True)
class Grade:
    """The optimum is from `lower_bound` to `best_objective`, so the true gap is from `least_gap` to `gap`.

    A problem that is not convex has none of those. It has the `gradient_norm` and `least_curvature` instead.
    """

    objective: float
    message: str
    warnings: list[str]
    lower_bound: float | None = None
    best_objective: float | None = None
    gap: float | None = None
    least_gap: float | None = None
    gradient_norm: float | None = None
    least_curvature: float | None = None


@dataclass(frozen=True)
class _Valued:
    """A solution's objective. `at` is what the problem says of it, or else of its default start."""

    objective: float
    problem: Problem
    at: Result
    warnings: list[str]


def grade(
    X: Any, y: Any = None, solution: Any = None, *, max_seconds: float | None = SECONDS, **keywords: Any
) -> Grade:
    """The objective of exactly this solution, and its gap, which a solve of at most `max_seconds` proves.

    `solution` is a fitted scikit-learn estimator, a result, or a dict with `coefficients` and `intercept`,
    and perhaps `classes`. It may also be the coefficients alone, perhaps by column name. The keywords
    are those of `solve`, but `intercept` may be the intercept's value.
    """
    for name in keywords.keys() & {
        "method",
        "start",
        "tolerance",
        "max_iterations",
        "resume",
        "keep_metrics",
    }:
        raise InputError(f"grade takes no {name}; give only the problem and a solution", field=name)
    if solution is None:
        raise InputError("a solution is required: grade(X, y, solution, loss=...)", field="solution")
    kind = check_kind(keywords.get("kind", "linear"), keywords)
    keywords |= {"X": X, "y": y, "max_seconds": max_seconds}
    is_value = not isinstance(keywords.get("intercept", True), bool | np.bool_)
    with given.checking():
        point = given.shaped(solution, keywords.pop("intercept") if is_value else None)
        keywords = as_matrix(keywords)
        if callable(X):  # A function's variables are known only from a start.
            keywords["start"] = point
        found = _valued(kind, point, keywords)
    if not math.isfinite(found.objective):
        raise InputError(f"the objective is {found.objective} at the solution", field="solution")
    if found.problem.has_bound:
        return _proven(kind, found, solve(**keywords, tolerance=reference.FINE, keep_metrics=False))
    norm, curvature = found.at.gradient_norm, found.at.least_curvature
    message = (
        "The problem is not convex, so no bound exists; see the gradient's norm and the least curvature."
    )
    return Grade(found.objective, message, found.warnings, gradient_norm=norm, least_curvature=curvature)


def check_kind(kind: str, fields: Mapping[str, Any]) -> str:
    if kind not in KINDS:
        raise InputError(
            f"the kind {kind!r:.40} cannot be graded; choose from {', '.join(KINDS)}", field="kind"
        )
    if fields.get("kernel", "linear") != "linear":
        raise InputError("with a kernel there are no coefficients to grade; leave it out", field="kernel")
    return kind


def check_point(
    point: Solution, model: Model, features: Features | None, classes: int | None, labelled: bool
) -> None:
    """Refuse what is wrong whatever the data holds. None stands for what only the data can tell."""
    if model.name == "enclosing_ball" and features is not None:
        given.center(point, {"center": features}, features)
    if model.name in ("enclosing_ball", "mlp"):
        return
    names, shape = point.get("features"), np.shape(point.get("coefficients", 0.0))
    outputs = (classes or (shape or (0,))[0],) if model.target == "classes" else ()
    width = len(features) if features is not None else len(names) if names else (shape or (0,))[-1]
    own = {} if isinstance(model, LinearModel) else point  # The solutions of those kinds have more fields.
    like = own | {"coefficients": np.empty((*outputs, width)), "intercept": 0, "classes": None}
    fitted = model.intercept and labelled  # type: ignore[attr-defined]
    point, _ = given.linear(point, like, names if features is None else features, fitted)
    if isinstance(model, LinearModel) and features is not None:
        model = model.on(features)
        bounds = box.spread(model.lower, model.upper, width)
        for each in np.atleast_2d(point["coefficients"]):
            _check_bounds(bounds, each, spec.Names(features))


def _valued(kind: str, point: Solution, keywords: dict[str, Any]) -> _Valued:
    problem, like = reference.look(keywords)
    names = getattr(keywords["X"], "columns", None) if like.features is None else like.features
    warnings: list[str] = []
    if kind == "enclosing_ball":
        center = given.center(point, like.solution, names)
        radius = float(prediction.distances({"center": center}, keywords["X"], None).max())
        return _Valued(radius, problem, like, [])
    if "intercept" in like.solution:
        fitted = keywords.get("intercept", True) and keywords["y"] is not None
        point, warnings = given.linear(point, like.solution, names, fitted)
    if kind == "max_margin":
        return _Valued(_margin(point, like.classes, keywords["X"], keywords["y"]), problem, like, warnings)
    if kind == "l2_svm":
        same = {key: keywords[key] for key in keywords.keys() & _OF_AN_SVM}
        l2 = problem.l2  # type: ignore[attr-defined]
        keywords = same | {"loss": "squared_hinge", "l2": l2}
    # Softmax has the coefficients of a feature side by side.
    w = np.transpose(point.get("coefficients", np.empty(0)))
    _check_bounds(problem.box, w, spec.Names(names))
    problem, at = reference.look(keywords | {"start": point})
    objective = at.objective
    if isinstance(problem, SoftmaxProblem):
        # It shifts those to add up to zero, which changes only the penalty.
        objective += _penalty(problem.penalty, w) - _penalty(problem.penalty, at.coefficients.T)
    return _Valued(objective, problem, at, warnings + at.warnings)


def _margin(point: Solution, classes: Any, X: Any, y: Any) -> float:
    """Below 0 if some row is on the wrong side."""
    if not (length := float(np.linalg.norm(point["coefficients"]))):
        raise InputError("every coefficient is 0, so there is no hyperplane", field="solution")
    signs = 1.0 if y is None else np.where(np.ravel(y) == classes[1], 1.0, -1.0)
    return float((signs * prediction.scores(point, X, None)).min()) / length


def _check_bounds(bounds: box.Box | None, w: Array, names: spec.Names) -> None:
    if bounds is None or w.size > len(bounds.lower):
        return
    flat = w.ravel()
    for place in np.flatnonzero((flat < bounds.lower[: w.size]) | (flat > bounds.upper[: w.size])):
        name = names.feature(int(np.unravel_index(place, w.shape)[0]))
        raise InputError(
            f"the coefficient of column {name} is {flat[place]}, outside its bounds, where the objective "
            "is infinite; move it inside, or drop the bound",
            field="solution",
        )


def _penalty(penalty: Penalty, w: Array) -> float:
    return penalty.smooth(w.ravel()) + penalty.nonsmooth(w.ravel())


def _proven(kind: str, found: _Valued, best: Result) -> Grade:
    objective, warnings = found.objective, found.warnings
    # The solution itself bounds the optimum too: a margin from below, and any other from above.
    is_margin = kind == "max_margin"
    own = {"lower_bound": objective if is_margin else None, "objective": None if is_margin else objective}
    optimum = Optimum.of([best.summary(), found.at.summary(), own], kind)
    lower, upper = optimum.lower_bound, optimum.objective
    if lower is None or upper is None:
        return Grade(objective, "No lower bound could be proven.", warnings)
    scale = found.problem.scale(objective - found.problem.baseline)
    least_gap, gap = sorted(abs(objective - end) / scale for end in (lower, upper))
    if best.outcome == "unbounded":
        warnings.append(best.message)
    elif best.outcome != "optimal" and least_gap < gap / 2:
        warnings.append(
            f"The solve for the bound ended `{best.outcome}`, so the true gap may be far smaller."
        )
    least, most = f"{least_gap:.3g}", f"{gap:.3g}"
    span = most if least == most else f"from {least} to {most}" if least_gap else f"at most {most}"
    message = f"The proven gap is {span}."
    return Grade(objective, message, warnings, lower, upper, gap, least_gap)
