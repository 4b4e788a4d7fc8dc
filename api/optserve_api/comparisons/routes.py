from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Depends, Query, Response
from fastapi.concurrency import run_in_threadpool

from optserve.comparing.comparison import Measure
from optserve.comparing.ranking import Profile, Ranking
from optserve.comparing.runs import Axis
from optserve_api import downloads
from optserve_api.common import After, IdempotencyKey, Items, Label, Limit, Services
from optserve_api.comparisons.schemas import ComparisonHeading, ComparisonReply, Curves
from optserve_api.routing import resource
from optserve_api.waiting import Wait
from optserve_store.comparisons import findings, lifecycle
from optserve_store.comparisons.findings import Report
from optserve_store.comparisons.spec import ComparisonSpec

router = resource("comparisons")

By = Annotated[Axis, Query(description="The axis along which cost is measured.")]
Accuracy = Annotated[float | None, Query(description="One of `accuracies`; by default the tolerance.")]
Words = Annotated[Label | None, Query(description="For the plot.")]
Format = Literal["json", "csv", "svg"]


async def _report(id: str, wait: Wait) -> Report:
    return await wait.read(findings.report, id)


async def _report_with_curves(id: str, wait: Wait) -> Report:
    return await wait.read(partial(findings.report, curves=True), id)


async def _words(title: Words = None, x_label: Words = None, y_label: Words = None) -> dict[str, Any]:
    return {"title": title, "x_label": x_label, "y_label": y_label}


Found = Annotated[Report, Depends(_report)]
Drawn = Annotated[Report, Depends(_report_with_curves)]
Worded = Annotated[dict[str, Any], Depends(_words)]


@router.post("", status_code=201)
async def create_comparison(
    spec: ComparisonSpec,
    response: Response,
    store: Services,
    wait: Wait,
    idempotency_key: IdempotencyKey = None,
) -> ComparisonReply:
    """Run several solvers on one problem, or compare jobs that exist."""
    report = await run_in_threadpool(lifecycle.submit, store, spec, idempotency_key)
    response.headers["Location"] = f"{router.prefix}/{report.id}"
    return await run_in_threadpool(ComparisonReply.whole, await wait.settle(findings.report, report))


@router.get("")
def list_comparisons(store: Services, limit: Limit = 100, after: After = None) -> Items[ComparisonHeading]:
    """Newest first, without their runs."""
    page = lifecycle.page(store, limit, after)
    return Items(items=[ComparisonHeading.of(heading) for heading in page.items], next=page.next)


@router.get("/{id}")
def read_comparison(report: Found) -> ComparisonReply:
    return ComparisonReply.whole(report)


@router.post("/{id}/cancel")
async def cancel_comparison(id: str, store: Services, wait: Wait) -> ComparisonReply:
    """Cancel the runs that have not ended. What was found so far is kept."""
    report = await run_in_threadpool(lifecycle.cancel, store, id)
    return await run_in_threadpool(ComparisonReply.whole, await wait.settle(findings.report, report))


@router.delete("/{id}", status_code=204, response_class=Response)
def delete_comparison(id: str, store: Services) -> None:
    """Delete a comparison with the jobs that it made. Jobs that it was given stay."""
    lifecycle.remove(store, id)


@router.get("/{id}/curves", response_model=Curves, responses=downloads.documented("csv", "svg"))
def read_curves(
    report: Drawn,
    words: Worded,
    format: Format = "json",
    by: By = "seconds",
    y: Annotated[Measure | None, Query(description="For the plot.")] = None,
    log_x: Annotated[bool | None, Query(description="For the plot.")] = None,
    dataset: Annotated[str | None, Query(description="The name of the one to plot.")] = None,
) -> Curves | Response:
    """A curve for each run, in the order of `runs`, along every axis."""
    found = report.found
    if format == "svg":
        return _file(
            report, found.to_svg("curves", by=by, y=y, log_x=log_x, dataset=dataset, **words), format
        )
    return Curves(items=found.curves) if format == "json" else _file(report, found.to_csv("curves"), format)


@router.get("/{id}/ranking", response_model=Ranking, responses=downloads.documented("csv"))
def read_ranking(
    report: Found, format: Literal["json", "csv"] = "json", by: By = "seconds", accuracy: Accuracy = None
) -> Ranking | Response:
    """The solvers, best first, with what each accuracy cost them."""
    if format == "csv":
        return _file(report, report.found.to_csv("ranking", by=by, accuracy=accuracy), format)
    return report.found.ranking(by, accuracy)


@router.get("/{id}/profile", response_model=Profile, responses=downloads.documented("csv", "svg"))
def read_profile(
    report: Found, words: Worded, format: Format = "json", by: By = "seconds", accuracy: Accuracy = None
) -> Profile | Response:
    """For each solver, the share of the datasets on which it was within each factor of the best."""
    if format == "svg":
        return _file(report, report.found.to_svg("profile", by=by, accuracy=accuracy, **words), format)
    if format == "csv":
        return _file(report, report.found.to_csv("profile", by=by, accuracy=accuracy), format)
    return report.found.profile(by, accuracy)


@router.get("/{id}/export", response_class=Response, responses=downloads.documented("json", "csv"))
def export_comparison(report: Drawn, format: Literal["json", "csv"] = "json") -> Response:
    """Everything in one JSON file, or a CSV file with a row for each run."""
    return _file(report, report.found.to_json() if format == "json" else report.found.to_csv(), format)


def _file(report: Report, text: str, format: str) -> Response:
    return downloads.of(text.encode(), report.id, format)
