"""Replies as lines for people to read."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from heapq import nlargest
from itertools import repeat

from optserve_cli.terminal import cell, duration, small, table
from optserve_client import Batch, Comparison, Dataset, Grade, Job, Neighbors, Solution
from optserve_client.connection import Json

SHOWN_COEFFICIENTS = 10
SHOWN_REMARKS = 5
INDENT = "  "


def of_result(job: Job) -> list[str]:
    if (result := job.result) is None:
        return table([("outcome", f"{job.state}, before it had a result")], INDENT)
    rows: list[tuple[str, object]] = [
        ("outcome", f"{result.outcome}: {result.message}"),
        ("objective", None if result.objective is None else f"{result.objective:.10g}"),
    ]
    if result.lower_bound is not None:
        rows.append(("lower bound", f"{result.lower_bound:.10g} (proven gap {small(result.gap)})"))
    if result.json.get("gradient_norm") is not None:
        rows.append(("gradient norm", small(result.json["gradient_norm"])))
    if path := result.json.get("path"):
        how = (
            f"{path['chosen_by']} by {path['folds']}-fold {path['metric']}"
            if path["folds"]
            else path["chosen_by"]
        )
        chosen = (
            f"l1 {path['l1']:.4g} and l2 {path['l2']:.4g}, point {path['chosen'] + 1} of {path['points']}"
        )
        rows.append(("path", f"{path['outcome']}; refitted at {chosen} ({how})"))
    effort = f"{_counted(result.iterations, 'iteration')} in {duration(result.timings['solve'])}"
    return table([*rows, ("method", f"{result.method}, {effort}")], INDENT) + warned(result.warnings)


def of_solution(solution: Solution) -> list[str]:
    """Its single numbers, and its largest coefficients."""
    fields = dict(solution.json)
    errors = {"intercept": fields.pop("intercept_standard_error", None)}
    rows = [(name, value, errors.get(name)) for name, value in fields.items() if isinstance(value, float)]
    coefficients, rest = fields.get("coefficients", []), []
    if coefficients and not isinstance(coefficients[0], list):
        named = list(
            zip(solution.features, coefficients, fields.get("standard_errors") or repeat(None), strict=False)
        )
        if len(named) > SHOWN_COEFFICIENTS:
            used = [row for row in named if row[1]]
            rest = [f"{INDENT}(the largest; {len(used):,} of {len(named):,} coefficients are not zero)"]
            named = nlargest(SHOWN_COEFFICIENTS, used, key=lambda row: abs(row[1]))
        rows += named
    shown = [
        (name, value, "" if error is None else f"(standard error {error:.3g})") for name, value, error in rows
    ]
    return table(shown, INDENT) + rest


def of_comparison(comparison: Comparison) -> list[str]:
    several = len(comparison.json["datasets"]) > 1
    head = ("", "solver", f"time to {comparison.tolerance:.0e}", "iterations", "gap", "outcome")
    rows = [("dataset",) * several + head]
    for standing in comparison.ranking:
        effort = next(each for each in standing["efforts"] if each["accuracy"] == comparison.tolerance)
        figures = _spread(standing), cell(effort["iterations"]["median"]), small(standing["gap"]["median"])
        outcomes = (
            name if count == 1 else f"{name} x{count}" for name, count in standing["outcomes"].items()
        )
        row = (str(standing["rank"]), standing["label"], *figures, ", ".join(outcomes))
        rows.append((standing["dataset"],) * several + row)
    bound = (
        []
        if comparison.lower_bound is None
        else [f"{INDENT}proven lower bound {comparison.lower_bound:.10g}"]
    )
    errors = [
        f"{run.label} could not run: {run.json['error']}" for run in comparison.runs if run.json["error"]
    ]
    return table(rows, INDENT) + bound + warned([*comparison.warnings, *dict.fromkeys(errors)])


def _spread(standing: Json) -> str:
    cost = standing["cost"]
    if standing["runs"] == 1 or not standing["reached"]:
        return duration(cost["median"])
    return f"{duration(cost['median'])} ({duration(cost['min'])} to {duration(cost['max'])})"


def of_batch(batch: Batch) -> list[str]:
    if (result := batch.result) is None:
        return table([("outcome", f"{batch.state}, before it had a result")], INDENT)
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in result["counts"].items())
    remarks = [
        (each["group"], each["outcome"], each["message"]) for each in result["remarks"][:SHOWN_REMARKS]
    ]
    whole = (
        f"{INDENT}{_counted(result['groups'], 'group')} in {duration(result['timings']['solve'])}: {counts}"
    )
    return [whole, *table(remarks, INDENT), *warned(result["warnings"])]


def of_grade(grade: Grade) -> list[str]:
    result = grade.result.json
    rows = [
        (name.replace("_", " "), value)
        for name, value in result.items()
        if not isinstance(value, list | dict | None)
    ]
    return table(rows, INDENT) + warned(result.get("warnings", ()))


def of_neighbors(found: Neighbors) -> Iterator[str]:
    yield "point,index,distance"
    for point, near in enumerate(zip(found.indices, found.distances, strict=True)):
        yield from (f"{point},{index},{distance!r}" for index, distance in zip(*near, strict=True))


def of_dataset(dataset: Dataset, source: str) -> list[str]:
    reading = ", ".join(
        f"{name} {value!r}" for name, value in (dataset.reading or {}).items() if value is not None
    )
    columns = [(each["name"], each["type"], f"{each['missing']:,} missing") for each in dataset.table]
    return [
        f"{dataset.id}  {heading(dataset, source)}",
        f"read with {reading}",
        *table(columns, INDENT),
        *warned(dataset.warnings),
    ]


def heading(dataset: Dataset, source: str) -> str:
    shape = f"{_counted(dataset.rows or 0, 'row')}, {_counted(dataset.columns or 0, 'column')}"
    return f"{source}: {shape}{' (already on the server)' * dataset.reused}"


def of_jobs(jobs: Iterable[Job]) -> list[str]:
    return table(
        [("id", "created", "state", "problem", "method", "gap", "time", "labels"), *map(_job_row, jobs)]
    )


def _job_row(job: Job) -> tuple[object, ...]:
    result, latest = job.result, job.json["result"] or job.progress or {}
    return (
        job.id,
        f"{datetime.fromisoformat(job.created_at).astimezone():%m-%d %H:%M}",
        result.outcome if result else job.state,
        job.problem.get("loss") or job.problem["kind"],
        latest.get("method", job.solver["method"]),
        small(latest.get("gap")),
        duration(result.timings["solve"] if result else latest.get("seconds")),
        " ".join(f"{name}={value}" for name, value in job.labels.items()),
    )


def warned(warnings: Iterable[str]) -> list[str]:
    return [f"{INDENT}warning: {warning}" for warning in warnings]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
