"""What a job produced: its solution, its metrics and its stored iterates."""

from typing import Annotated

from fastapi import Path, Query
from fastapi.concurrency import run_in_threadpool

from optserve_api.common import AFTER, Items, Services
from optserve_api.jobs.schemas import Metric, Solution
from optserve_api.routing import resource
from optserve_api.waiting import Wait
from optserve_store import jobs, trace

router = resource("jobs")

MOST_POINTS = 10_000
LAST_ITERATION = 2**62

Limit = Annotated[int, Query(ge=1, le=MOST_POINTS)]
After = Annotated[int, Query(ge=-1, le=LAST_ITERATION, description=AFTER)]


@router.get("/{id}/solution")
async def read_solution(id: str, store: Services, wait: Wait) -> Solution:
    """The best iterate of a job that has ended."""
    job = await wait.read(jobs.get, id)
    return await run_in_threadpool(lambda: Solution(**jobs.solution(store, job)))


@router.get("/{id}/metrics")
def list_metrics(
    id: str,
    store: Services,
    max_points: Annotated[
        int | None, Query(ge=2, description="Thin the run to this many points, with its first and last.")
    ] = None,
    limit: Limit = MOST_POINTS,
    after: After = -1,
) -> Items[Metric]:
    """One item for each iteration, from 0. They can be read while the job runs."""
    with store.database.read() as db:
        job = jobs.find(db, id)
        if max_points is None:
            page = trace.metrics_page(db, id, limit, after)
        else:
            page = trace.thinned_metrics(db, id, min(max_points, MOST_POINTS), after)
    return Items(items=[Metric.of(row, job.lower_bound) for row in page.items], next=page.next)


@router.get("/{id}/iterates")
def list_iterates(id: str, store: Services, limit: Limit = MOST_POINTS, after: After = -1) -> Items[int]:
    """The iterations whose iterates are stored."""
    with store.database.read() as db:
        page = trace.iterates_page(db, jobs.find(db, id).id, limit, after)
    return Items(items=page.items, next=page.next)


@router.get("/{id}/iterates/{iteration}")
def read_iterate(
    id: str, iteration: Annotated[int, Path(ge=0, le=LAST_ITERATION)], store: Services
) -> Solution:
    return Solution(**jobs.iterate(store, id, iteration))
