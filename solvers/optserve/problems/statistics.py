"""What a statistician reads beside the coefficients: deviances and standard errors, as R's glm gives them."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from optserve import costs, pointwise
from optserve.arrays import Array, frozen
from optserve.factors import Cholesky, Factor, PseudoInverse, factorise
from optserve.features import Features, listing
from optserve.problems.base import Curvature
from optserve.problems.linear import LinearProblem
from optserve.problems.softmax import SoftmaxProblem
from optserve.records import changed
from optserve.results import Result

Linear = LinearProblem | SoftmaxProblem

MOST_VARIABLES = 8192

# Unasked, standard errors may take a share of the solve's time, or so many nanoseconds if that is more.
_SHARE = 0.25
_FOR_NAMED, _FOR_ARRAYS = 5e8, 2e5
_ESTIMABLE = 1e-6  # The share of a coefficient's direction that may lie where the data say nothing.


def described(problem: Linear, result: Result, x: Array, weights: Any, errors: bool | None) -> Result:
    """The result at x, with its statistics. `weights` are this rank's, as the user gave them."""
    if not problem.loss.is_likelihood:
        return result
    total = problem.rows if weights is None else problem.design.total(np.asarray(weights, np.float64).sum())
    w = x[
        : problem.size
        - problem.design.intercept * (1 if isinstance(problem, LinearProblem) else problem.classes)
    ]
    loss = result.objective - problem.baseline - problem.penalty.smooth(w) - problem.penalty.nonsmooth(w)
    deviance, null = (2 * total * max(each, 0.0) for each in (loss, _null_loss(problem)))
    result = changed(result, deviance=_finite(deviance), null_deviance=_finite(null))
    is_free = not (problem.penalty.l2 or problem.penalty.l1 or problem.box)
    if errors is False or not (is_free and problem.size) or result.outcome != "optimal":
        return result
    if problem.size > MOST_VARIABLES or not (errors or _is_cheap(problem, result)):
        if errors is None and not _is_of_table(problem):
            return result
        why = "they would slow this fit; set standard_errors to true for them"
        why = f"their limit is {MOST_VARIABLES:,} variables" if problem.size > MOST_VARIABLES else why
        return replace(result, warnings=[*result.warnings, f"no standard errors are given, since {why}"])
    began = time.perf_counter()
    result = _with_errors(problem, result, x, total)
    return replace(result, timings=result.timings | {"standard_errors": time.perf_counter() - began})


def _is_of_table(problem: Linear) -> bool:
    return isinstance(problem.names.features, Features) and problem.names.features.is_of_table


def _is_cheap(problem: Linear, result: Result) -> bool:
    length, device = problem.design.extent(None)[2], problem.design.matrix.device
    outputs = 1 if isinstance(problem, LinearProblem) else problem.classes
    one_pass = costs.one_pass(problem.rows, length, problem.width, device)
    gram = problem.rows * costs.gram_row(problem.size, outputs * length, outputs * problem.width, device)
    solve = result.counters["passes"] * outputs * one_pass
    allowed = _FOR_ARRAYS if problem.names.features is None else _FOR_NAMED
    # Each variable that the rows cannot determine takes a pass of its own.
    gram += max(problem.size - problem.rows, 0) * (one_pass + problem.size**2 / 2)
    return gram + 4 * costs.factor(problem.size) <= max(_SHARE * solve, allowed)


def _null_loss(problem: Linear) -> float:
    """Of the best model with only the intercept and the offset."""
    if isinstance(problem, SoftmaxProblem) or problem.targets.offset is None or not problem.design.intercept:
        return problem.null_objective
    targets, offset = problem.targets, problem.targets.offset
    level = float(problem.start()[-1])
    for _ in range(100):
        z = offset + level
        slope = problem.mean(pointwise.slopes(problem.loop, frozen(targets.y), z))
        move = -slope / (problem.mean(problem.loss.information(z)) or 1.0)
        if problem.loss.link_name == "log":
            level += math.log(max(1 + move, 1e-300))  # Exact, since the level only scales the means.
            break
        level += min(max(move, -1.0), 1.0)
        if not abs(move) > 1e-4:
            break
    at_level = targets.total_loss(problem.loop, level)
    return min(problem.design.total(at_level) / problem.total_weight, problem.null_objective)


def _with_errors(problem: Linear, result: Result, x: Array, total: float) -> Result:
    """They are the roots of the diagonal of dispersion * (X' W X)^-1, with W the expected information."""
    # Each row is one of the user's coefficients, or the intercept, in the solver's variables.
    height = problem.width + problem.design.intercept
    contrasts: Any = np.eye(height)
    contrasts[problem.width :, : problem.width] = -problem.design.columns.means
    pearson = 0.0
    if isinstance(problem, SoftmaxProblem):
        contrasts = np.kron(contrasts, np.eye(problem.classes) - 1 / problem.classes)
        curvature: Curvature = problem.curvature(
            problem.evaluate(x), math.inf, "uniform", np.random.default_rng(0)
        )
    else:
        z, weights = problem.predictors(x), problem.targets.weights
        information = problem.loss.information(z)
        curvature = Curvature(None, information if weights is None else information * weights, 1.0)
        if problem.loss.has_dispersion:
            pearson = total * problem.mean(
                pointwise.slopes(problem.loop, frozen(problem.targets.y), z) ** 2 / information
            )
    hessian = problem.hessian(curvature)
    empty = hessian.diagonal() <= 0  # A constant column, whose coefficient stays at 0.
    contrasts[:, empty] = 0.0
    variances, rank = _variances(factorise(hessian, problem.restricted_product(curvature, None)), contrasts)
    variances[empty], rank = np.nan, rank - int(empty.sum())
    dispersion, warnings = 1.0, result.warnings
    if problem.loss.has_dispersion:
        dispersion = pearson / (problem.rows - rank) if problem.rows > rank else math.nan
    errors = np.sqrt(dispersion / total * variances).reshape(height, -1)
    if len(aliased := np.flatnonzero(np.isnan(variances).reshape(errors.shape)[: problem.width].any(axis=1))):
        features = Features.of(problem.names.features, problem.width)
        why = (
            "the data cannot tell these features from combinations of the others, so their coefficients are "
        )
        why += "one choice of many and have no standard errors"
        warnings = [*warnings, f"{why}: {listing([features[at] for at in aliased.tolist()])}"]
    table = np.where(np.isfinite(errors), errors, None)  # type: ignore[call-overload]
    table = table[:, 0] if isinstance(problem, LinearProblem) else table
    parts = {"standard_errors": table[: problem.width].T.tolist()}
    if problem.design.intercept:
        (parts["intercept_standard_error"],) = table[problem.width :].tolist()
    return replace(
        result, solution=result.solution | parts, dispersion=_finite(dispersion), warnings=warnings
    )


def _variances(factor: Factor, contrasts: Array) -> tuple[Array, int]:
    """c' H^-1 c for each row c, or NaN where H does not determine that; and the rank of H."""
    if isinstance(factor, Cholesky):
        return _squares(factor, contrasts), len(contrasts)
    assert isinstance(factor, PseudoInverse)
    contrasts = contrasts / factor.units
    variances = _squares(factor.factor, contrasts[:, factor.strong]) + ((contrasts @ factor.weak) ** 2).sum(
        axis=1
    )
    lost = np.linalg.norm(contrasts @ factor.flat, axis=1) > _ESTIMABLE * np.linalg.norm(contrasts, axis=1)
    return np.where(lost, np.nan, variances), len(contrasts) - factor.flat.shape[1]


def _squares(factor: Cholesky, contrasts: Array) -> Array:
    halfway = linalg.solve_triangular(factor.lower, contrasts.T, lower=True, check_finite=False)
    return np.asarray((halfway**2).sum(axis=0))


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
