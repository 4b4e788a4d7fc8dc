"""`optserve.path`: from arrays and keywords to a path, a choice and a refit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from optserve import threads as threading
from optserve.driver import Progress
from optserve.errors import InputError
from optserve.grouping import grouped
from optserve.matrices import as_matrix
from optserve.results import Outcome, Result
from optserve.solving import solve, whole_matrix
from optserve.spec import Names, Stop
from optserve.tracing.crew import Crew, Tally
from optserve.tracing.traces import Fitter, Penalised, Trace
from optserve.tuning.results import CrossValidation, PathResult
from optserve.tuning.scores import check_metric
from optserve.tuning.search import Search, badness
from optserve.tuning.settings import PathSettings
from optserve.tuning.validation import Monitor


def path(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    groups: Any = None,
    validation: Any = None,
    max_seconds: float | None = Stop.max_seconds,
    threads: int | None = None,
    names: Names | None = None,
    progress: Callable[[Tally], object] | None = None,
    observer: Callable[[Progress], object] | None = None,
    cancelled: Callable[[], bool] | None = None,
    **keywords: Any,
) -> PathResult:
    """Fit a linear model at falling penalties, each with its proof; choose one, and refit there.

    At the penalty t, l1 = t * l1_ratio and l2 = t * (1 - l1_ratio). Keywords are those of `solve`, and
    l1_ratio, points, min_ratio or your own penalties; folds, stratify, metric and choose. Rows with the same
    label in `groups` stay in one fold. Without folds a `validation` set chooses, and with neither the last
    point is taken. `progress` is shown a tally ten times a second, and `observer` the refit's iterations.
    """
    crew = Crew(threads, max_seconds, cancelled, progress)
    settings = PathSettings.taken(keywords)
    fitter = Fitter.of(keywords, crew, also=[*PathSettings.keywords(), "groups", "validation"])
    model = fitter.model
    settings.example(model, grouped=groups is not None)
    with threading.limit(threads), np.errstate(all="ignore"):
        matrix, _ = whole_matrix(as_matrix(X), names)
        if not matrix.width:
            raise InputError("a path needs at least one feature", field="features")
        problem = model.problem(matrix, y, weights=weights, offset=offset, names=names)
        assert isinstance(problem, Penalised)
        fitter = fitter.taking(problem.loss, names, matrix.width)
        check_metric(settings.metric, problem.loss)
        monitor = (
            None if validation is None else Monitor(validation, model, problem, offset=offset is not None)
        )
        search = Search(
            matrix, problem, fitter, settings, None if groups is None else grouped(groups, len(matrix))[1]
        )
        penalties = search.grid()
        trace, cv = search.run(penalties)
        l2s, l1s = settings.strengths(model, penalties)
        if trace is None:
            trace = Trace.of(fitter.drive(problem.penalised(l2s[0], l1s[0]))[0], 0.0)
        with crew.clock.stopped():
            scores = monitor.along(trace.coefficients, trace.intercepts) if monitor else None
    chosen, chosen_by = _choice(settings, len(trace), cv, scores)
    spent, chosen_model = crew.clock(), replace(model, l2=l2s[chosen], l1=l1s[chosen])
    compiling, late = crew.clock.compiling, crew.stopped()
    refit = solve(
        matrix,
        y,
        weights=weights,
        offset=offset,
        validation=validation,
        method=fitter.method,
        seed=fitter.seed,
        start=trace.solution(chosen),
        tolerance=fitter.stop.tolerance,
        max_seconds=None if late or max_seconds is None else max(max_seconds - spent, 1e-9),
        max_iterations=0 if late else fitter.stop.max_iterations,
        threads=threads,
        names=names,
        observer=observer,
        cancelled=cancelled,
        **chosen_model.given(),
    )
    timings = {
        "path": spent,
        "solve": spent + refit.timings["solve"],
        "compile": compiling + refit.timings["compile"],
    }
    refit = replace(refit, timings=refit.timings | timings)
    reached = slice(len(trace))
    found = PathResult(
        _outcome(crew.ending, refit, trace, cv, fitter.stop.tolerance),
        penalties[reached],
        l1s[reached],
        l2s[reached],
        trace,
        cv,
        scores,
        chosen,
        chosen_by,
        settings.metric,
        refit,
    )
    return replace(found, refit=_told(found, settings, len(penalties), fitter.stop.tolerance))


def _choice(settings: PathSettings, count: int, cv: CrossValidation | None, scores: Any) -> tuple[int, str]:
    if cv:
        return getattr(cv, settings.choose), settings.choose
    if scores:
        if np.isnan(scores[settings.metric]).all():
            raise InputError(
                f"the validation set has no {settings.metric}; use another metric", field="metric"
            )
        return int(badness(settings.metric, scores[settings.metric]).argmin()), "validation"
    return count - 1, "last"


def _outcome(
    ending: Outcome | None, refit: Result, trace: Trace, cv: CrossValidation | None, tolerance: float
) -> Outcome:
    """`optimal` only if every fit is."""
    of_folds: list[Outcome] = ["stalled"] if cv and not (cv.gaps <= tolerance).all() else []
    return ending or next(
        (each for each in (refit.outcome, *trace.outcomes, *of_folds) if each != "optimal"), "optimal"
    )


def _told(found: PathResult, settings: PathSettings, planned: int, tolerance: float) -> Result:
    """The refit, with what its user must know about the path that led to it."""
    refit, trace, cv, at, warnings = found.refit, found.trace, found.cv, found.chosen, []
    if (
        unproven := len(trace)
        - found.outcomes.count("optimal")
        + (int((~(cv.gaps <= tolerance)).sum()) if cv else 0)
    ):
        warnings.append(
            f"{unproven:,} of the path's fits are not proven optimal; each point has its outcome and gap."
        )
    best = cv.best if cv else at
    if found.chosen_by != "last" and 0 < best == planned - 1 and found.penalties[best]:
        warnings.append("The least penalty scored best, so a smaller one may do better; extend the path.")
    how = {
        "last": "the last",
        "validation": "the best on the validation set",
        "best": "the best over the folds",
    }
    reason = how.get(found.chosen_by, "the largest within one standard error of the best")
    message = (
        f"At the penalty {found.penalties[at]:.4g}, {reason}: {refit.message[0].lower()}{refit.message[1:]}"
    )
    if found.outcome in ("cancelled", "time_limit"):
        folds = f" and {len(cv.scores) if cv else 0} of {settings.folds} folds" * bool(settings.folds)
        cause = "Cancelled" if found.outcome == "cancelled" else "Reached max_seconds"
        proof = "nothing is proven" if refit.gap is None else f"the proven gap is {refit.gap:.2g}"
        message = f"{cause} after {len(trace)} of {planned} points{folds}. At the penalty "
        refit = replace(refit, outcome=found.outcome)
        message += f"{found.penalties[at]:.4g}, {reason}, {proof}."
    return replace(refit, message=message, warnings=[*refit.warnings, *warnings])
