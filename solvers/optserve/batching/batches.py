"""`optserve.batch`: from arrays, a label for each row and keywords to a model for each label."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optserve import catalog
from optserve import threads as threading
from optserve.arrays import Array
from optserve.batching import compiled
from optserve.batching.results import BatchResult
from optserve.comm import Alone
from optserve.errors import InputError
from optserve.features import Features
from optserve.grouping import grouped
from optserve.matrices import Matrix, Targets, as_matrix, numbers
from optserve.models.base import Model
from optserve.models.linear import LinearModel
from optserve.problems import vectors
from optserve.problems.inputs import loss_for
from optserve.solving import solve, whole_matrix
from optserve.spec import Names, Stop
from optserve.tracing.crew import Crew, Tally
from optserve.tracing.traces import Fitter

MOST_COEFFICIENTS = 2**27  # 1 GiB.
_SHARES = 64  # Of the groups that get a solve of their own, for each thread.


def batch(
    X: Any,
    y: Any,
    groups: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    max_seconds: float | None = Stop.max_seconds,
    threads: int | None = None,
    names: Names | None = None,
    progress: Callable[[Tally], object] | None = None,
    cancelled: Callable[[], bool] | None = None,
    **keywords: Any,
) -> BatchResult:
    """Fit a linear model to the rows of each label in `groups`, as `solve` would with these keywords.

    A group that cannot be fitted has the outcome `failed`, with the cause, and harms no other. `max_seconds`
    is for them all; those that it cuts off have no model. `progress` is shown a tally ten times a second.
    """
    crew = Crew(threads, max_seconds, cancelled, progress)
    fitter = Fitter.of(keywords, crew, also=())
    check(fitter.model)
    with threading.limit(threads), np.errstate(all="ignore"):
        matrix, shape = whole_matrix(as_matrix(X), names)
        labels, codes = grouped(groups, len(matrix))
        names = names or Names()
        y = vectors.vector(y, len(matrix), "target", names)
        loss, warnings = loss_for(
            fitter.model,
            y[np.isfinite(y)] if y.dtype.kind == "f" and np.isfinite(y).any() else y,
            weights is not None,
            Alone(),
        )
        fitter = fitter.taking(loss, names, matrix.width)
        table = _Table.of(matrix, y, weights, offset, fitter.model, names)
        catalog.plan(fitter.method, fitter.model.traits(replace(shape, rows=len(matrix) // len(labels))))
        outputs = (len(table.classes or ()),) if fitter.model.target == "classes" else ()
        if len(labels) * matrix.width * max(outputs, default=1) > MOST_COEFFICIENTS:
            raise InputError(
                f"{len(labels):,} models of {matrix.width:,} features have more than the limit of "
                f"{MOST_COEFFICIENTS:,} coefficients; use fewer groups or features",
                field="groups",
            )
        result = BatchResult.blank(labels, table.classes, np.bincount(codes), (*outputs, matrix.width))
        _fit_all(table, codes, fitter, result)
    if (unreached := np.equal(result.outcomes, None)).any():  # type: ignore[call-overload]
        result.outcomes[unreached], result.messages[unreached] = (
            crew.ending,
            "The batch ended before this group was fitted.",
        )
    result.timings.update(compile=crew.clock.compiling, solve=crew.clock())
    return replace(result, features=Features.of(names.features, matrix.width), warnings=warnings)


def check(model: Model) -> None:
    if not isinstance(model, LinearModel):
        raise InputError(f"a batch needs the kind linear, not {model.name}", field="kind")
    if model.standard_errors:
        raise InputError(
            "a batch gives no standard errors; fit a group alone for them", field="standard_errors"
        )


@dataclass(frozen=True)
class _Table:
    """The arrays, checked only for what concerns every group. A bad value is its own group's fault."""

    matrix: Matrix
    y: Any  # As it was given.
    targets: Targets
    classes: list[Any] | None
    names: Names

    @staticmethod
    def of(matrix: Matrix, y: Any, weights: Any, offset: Any, model: LinearModel, names: Names) -> "_Table":
        def floats(values: Any, role: str) -> Array:
            given = vectors.vector(values, len(matrix), role, names)
            given = given.astype(object) if given.dtype.kind in "US" else given
            return np.ascontiguousarray(numbers(given, names.role(role), role), np.float64)

        classes = None
        if model.target == "numbers":
            encoded = floats(y, "target")
        else:
            labels, codes = grouped(y, len(y))
            classes, encoded = [label for label in labels if label is not None], np.full(len(y), np.nan)
            if model.target == "binary" and (known := codes < len(classes)).any():
                encoded[known], classes = vectors.signs(
                    y[known], None, model.loss.name, model.positive_label, names, Alone()
                )
        weights, offset = (
            None if v is None else floats(v, role) for v, role in ((weights, "weights"), (offset, "offset"))
        )
        return _Table(matrix, y, Targets(encoded, weights, offset), classes, names)

    def plain_groups(
        self, model: LinearModel, codes: NDArray[np.intp], counted: NDArray[np.intp]
    ) -> NDArray[np.bool_]:
        """Those with sound values and a target that varies, which no check of `solve` would refuse."""
        y, weights, offset = self.targets.y, self.targets.weights, self.targets.offset
        sound = abs(y) <= vectors.LARGEST
        if (limit := model.loss.outside(y)) is not None:
            sound &= ~limit[0]
        if weights is not None:
            sound &= (weights >= 0) & (weights <= vectors.LARGEST)
        if offset is not None:
            sound &= abs(offset) <= vectors.LARGEST
        owners, values, plain = codes[counted], y[counted], np.zeros(codes.max() + 1, np.bool_)
        plain[owners[1:][(owners[1:] == owners[:-1]) & (values[1:] != values[:-1])]] = True
        plain[codes[~sound]] = False
        return plain


def _fit_all(table: _Table, codes: NDArray[np.intp], fitter: Fitter, result: BatchResult) -> None:
    crew, model, matrix, weights = fitter.crew, fitter.model, table.matrix, table.targets.weights
    # The narrowest type gets NumPy's radix sort.
    order = np.argsort(codes.astype(np.min_scalar_type(len(result))), kind="stable")

    def done() -> int:
        return int(np.count_nonzero(result.outcomes))

    size = matrix.width + model.intercept
    if 0 < size <= compiled.MOST_VARIABLES and (job := fitter.job(size)):
        counted = order if weights is None else order[weights[order] > 0]
        runs = list(compiled.runs(codes, counted, table.plain_groups(model, codes, counted), size))

        def fit(run: compiled.Run) -> None:
            if not crew.stopped():
                compiled.fit(run, matrix, table.targets, model, job, result)

        crew.map(fit, runs, done, len(result))

    left, edges = np.flatnonzero(~result.outcomes.astype(np.bool_)), np.append(0, np.cumsum(result.rows))

    def solve_each(share: NDArray[np.intp]) -> None:
        for group in share.tolist():
            if not crew.stopped():
                _solve_alone(table, order[edges[group] : edges[group + 1]], fitter, result, group, len(left))

    if len(left):
        crew.map(solve_each, np.array_split(left, min(len(left), _SHARES * crew.cores)), done, len(result))


def _solve_alone(
    table: _Table, rows: NDArray[np.intp], fitter: Fitter, into: BatchResult, group: int, others: int
) -> None:
    model, own, names, crew = (
        fitter.model,
        table.targets.take(rows.astype(np.uint32)),
        table.names,
        fitter.crew,
    )
    try:
        result = solve(
            table.matrix.source()[table.matrix.rows[rows]],
            table.y[rows],
            weights=own.weights,
            offset=own.offset,
            names=replace(names, rows=rows if names.rows is None else [names.row(row) for row in rows]),
            method=fitter.method,
            seed=fitter.seed,
            tolerance=fitter.stop.tolerance,
            max_seconds=None,
            max_iterations=fitter.stop.max_iterations,
            threads=max(crew.cores // others, 1),
            cancelled=crew.stopped,
            keep_metrics=False,
            **model.given(),
        )
    except InputError as error:
        into.fail(group, str(error))
        return
    if result.outcome == "cancelled" and crew.ending == "time_limit":
        result = replace(
            result, outcome="time_limit", message=result.message.replace("Cancelled", "Reached max_seconds")
        )
    into.fill(group, result)
