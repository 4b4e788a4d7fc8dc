"""`optserve.grade`: how good an answer is, whatever tool it came from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from optserve import spec
from optserve.comparing import given, reference
from optserve.comparing.given import Solution
from optserve.errors import InputError
from optserve.problems import box
from optserve.problems.base import Problem
from optserve.results import Result, relative_gap
from optserve.solving import solve

SECONDS = 360.0
KINDS = ("linear", "mlp")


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


def grade(
    X: Any, y: Any = None, solution: Any = None, *, max_seconds: float | None = SECONDS, **problem: Any
) -> Grade:
    """The objective of exactly this solution, and its gap, which a solve of at most `max_seconds` proves.

    `solution` is a fitted scikit-learn estimator, a result, or a dict with `coefficients` and `intercept`,
    and perhaps `classes`. Coefficients may be given by column name. The keywords are those of `solve`.
    """
    for name in problem.keys() & {"method", "start", "tolerance", "max_iterations", "resume", "keep_metrics"}:
        raise InputError(f"grade takes no {name}; give only the problem and a solution", field=name)
    if solution is None:
        raise InputError("a solution is required: grade(X, y, solution, loss=...)", field="solution")
    check_kind(problem.get("kind", "linear"))
    problem |= {"X": X, "y": y, "max_seconds": max_seconds}
    with given.checking():
        at, extra, warnings = _evaluated(given.shaped(solution), problem)
    objective = at.objective + extra
    if at.gradient_norm is not None:
        message = f"Not convex, so no bound exists; the gradient's norm is {at.gradient_norm:.2g}."
        found = Grade(objective, message, warnings + at.warnings)
        return replace(found, gradient_norm=at.gradient_norm, least_curvature=at.least_curvature)
    best = solve(**problem, tolerance=reference.FINE, keep_metrics=False)
    return _proven(objective, at.metrics[0].scale + extra, at, best, warnings + at.warnings)


def check_kind(kind: str) -> None:
    if kind not in KINDS:
        raise InputError(
            f"the kind {kind!r:.40} cannot be graded; {spec.suggestion(kind, KINDS)}", field="kind"
        )


def _at(point: Solution | None, problem: dict[str, Any]) -> Result:
    return solve(**problem, start=point, method=reference.Stay, max_iterations=0)


def _evaluated(point: Solution, problem: dict[str, Any]) -> tuple[Result, float, list[str]]:
    """What the problem says of the point, what must be added to that objective, and warnings."""
    if problem.get("kind", "linear") != "linear":
        return _at(point, problem), 0.0, []
    if callable(problem["X"]) or isinstance(problem["X"], Problem):
        _check_bounds(point["coefficients"], problem, None)
        return _at(point, problem), 0.0, []
    like = _at(None, problem).solution
    features = like.get("features", getattr(problem.get("names"), "features", None))
    point, warnings = given.linear(point, like, features, problem.get("intercept", True))
    _check_bounds(point["coefficients"], problem, features)
    at = _at(point, problem)
    # Softmax shifts each feature's coefficients to add up to zero, which changes only the penalty.
    return at, _penalty(point, problem) - _penalty(at.solution, problem), warnings


def _check_bounds(coefficients: Any, problem: dict[str, Any], features: Any) -> None:
    bounds = box.spread(*box.checked(problem.get("lower"), problem.get("upper")), coefficients.shape[-1])
    if bounds and (outside := np.argwhere(bounds.clip(coefficients) != coefficients)).size:
        value, name = coefficients[tuple(outside[0])], spec.Names(features).feature(int(outside[0][-1]))
        raise InputError(
            f"the coefficient of column {name} is {float(value)!r}, outside its bounds, where the objective "
            "is infinite; move it inside, or drop the bound",
            field="solution",
        )


def _penalty(point: Solution, problem: dict[str, Any]) -> float:
    w = point["coefficients"]
    return float(problem.get("l2", 0.0) / 2 * (w * w).sum() + problem.get("l1", 0.0) * abs(w).sum())


def _proven(objective: float, scale: float, at: Result, best: Result, warnings: list[str]) -> Grade:
    bounds = [result.lower_bound for result in (at, best) if result.lower_bound is not None]
    if not bounds:
        return Grade(objective, "No lower bound could be proven.", warnings)
    least = min(best.objective, objective)
    bound = min(max(bounds), least)
    gap, least_gap = (relative_gap(objective, end, scale) for end in (bound, least))
    if best.outcome == "unbounded":
        warnings.append(best.message)
    elif best.outcome != "optimal" and least_gap < gap / 2:
        warnings.append(
            f"The solve for the bound ended `{best.outcome}`, so the true gap may be far smaller."
        )
    message = f"The gap is at most {gap:.3g}" + (f", and at least {least_gap:.3g}." if least_gap else ".")
    return Grade(objective, message, warnings, bound, least, gap, least_gap)
