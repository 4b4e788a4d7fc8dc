"""What a job produced: its solution, its metrics and its stored iterates."""

from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from fastapi import Depends, Path, Query, Request, Response
from pydantic_core import to_json

from optserve_api import etags
from optserve_api.common import AFTER, Items, Services
from optserve_api.jobs.schemas import Metric, Solution, metric_item
from optserve_api.routing import resource
from optserve_api.waiting import Wait
from optserve_store import jobs, trace
from optserve_store.store import Store

router = resource("jobs")

MOST_POINTS = 10_000
MOST_POINTS_KEPT = 2000
LAST_ITERATION = 2**62

Limit = Annotated[int, Query(ge=1, le=MOST_POINTS)]
After = Annotated[int, Query(ge=-1, le=LAST_ITERATION, description=AFTER)]


async def _job(id: str, request: Request, wait: Wait) -> jobs.Job:
    job = await wait.read(jobs.get, id)
    # A trace changes only in a transaction that changes one of these.
    etags.declare(request, (job.attempt, job.state, job.progress))
    return job


Job = Annotated[jobs.Job, Depends(_job)]


@router.get("/{id}/solution", response_model=Solution)
def read_solution(job: Job, store: Services) -> Response:
    """The best iterate of a job that has ended."""
    return _as_reply(jobs.solution(store, job, lists=False))


@router.get("/{id}/metrics", response_model=Items[Metric])
def list_metrics(
    job: Job,
    store: Services,
    max_points: Annotated[
        int | None, Query(ge=2, description="Thin the run to this many points, with its first and last.")
    ] = None,
    limit: Limit = MOST_POINTS,
    after: After = -1,
) -> Response:
    """One item for each iteration from 0, or fewer of a very long run. They can be read while it runs."""
    is_final_plot = job.ended and max_points is not None and max_points <= MOST_POINTS_KEPT
    read = _kept_metrics if is_final_plot else _metrics
    content = read(store, job.id, job.lower_bound, max_points, limit, after)
    return Response(content, media_type="application/json")


def _metrics(
    store: Store, id: str, bound: float | None, max_points: int | None, limit: int, after: int
) -> bytes:
    with store.database.read() as db:
        if max_points is None:
            page = trace.metrics_page(db, id, limit, after)
        else:
            page = trace.thinned_metrics(db, id, min(max_points, MOST_POINTS), after)
    reply = {"items": [metric_item(row, bound) for row in page.items], "next": page.next}
    return to_json(reply, inf_nan_mode="null")


# The trace of a job that has ended never changes, and everyone who opens its page asks for the same points.
_kept_metrics = lru_cache(maxsize=32)(_metrics)


@router.get("/{id}/iterates")
def list_iterates(job: Job, store: Services, limit: Limit = MOST_POINTS, after: After = -1) -> Items[int]:
    """The iterations whose iterates are stored."""
    with store.database.read() as db:
        page = trace.iterates_page(db, job.id, limit, after)
    return Items(items=page.items, next=page.next)


@router.get("/{id}/iterates/{iteration}", response_model=Solution)
def read_iterate(
    job: Job, iteration: Annotated[int, Path(ge=0, le=LAST_ITERATION)], store: Services
) -> Response:
    return _as_reply(jobs.iterate(store, job.id, iteration, lists=False))


def _as_reply(solution: dict[str, Any]) -> Response:
    """A `Solution`. Checking a million entries against that model takes longer than finding them."""
    if "core_set" in solution:
        solution["core_set"] = np.asarray(solution["core_set"], int)
    features = solution.pop("features")
    if isinstance(features, range) and features:
        names = b'["%b"]' % to_json(list(features))[1:-1].replace(b",", b'","')
    else:
        names = to_json(list(features))
    rest = to_json(solution, inf_nan_mode="null", fallback=np.ndarray.tolist)
    return Response(
        b"".join([memoryview(rest)[:-1], b',"features":', names, b"}"]), media_type="application/json"
    )
