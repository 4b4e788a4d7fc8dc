"""Giving a job that has stopped a new budget."""

from fastapi import Response
from fastapi.concurrency import run_in_threadpool

from optserve_api.common import IdempotencyKey, Services
from optserve_api.jobs.schemas import JobReply
from optserve_api.routing import resource
from optserve_api.waiting import Wait
from optserve_store import continuing, jobs
from optserve_store.continuing import Continuation

router = resource("jobs")


@router.post("/{id}/continue", status_code=201)
async def continue_job(
    id: str,
    response: Response,
    store: Services,
    wait: Wait,
    asked: Continuation | None = None,
    idempotency_key: IdempotencyKey = None,
) -> JobReply:
    """Queue a new job that goes on from where this one stopped, and names it as its `parent`."""
    job = await run_in_threadpool(continuing.submit, store, id, asked or Continuation(), idempotency_key)
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return JobReply.of(await wait.settle(jobs.get, job))
