from dataclasses import replace
from typing import Annotated

from fastapi import Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from optserve.results import Outcome
from optserve_api.common import After, Id, IdempotencyKey, Items, Label, Limit, Services
from optserve_api.jobs.schemas import JobReply, Validation
from optserve_api.routing import resource
from optserve_api.waiting import Wait
from optserve_store import admission, datasets, jobs, webhooks
from optserve_store.errors import Conflict
from optserve_store.spec import JobSpec
from optserve_store.tables import State
from optserve_store.tags import MOST_LABELS

router = resource("jobs")

# A job waits for its dataset, so checking one does too: for this long, unless the request says otherwise.
PARSING_SECONDS = 30.0

Selector = Annotated[str, Field(max_length=320, pattern=r"^[^\x00]*$")]


@router.post("", status_code=201, responses={200: {"model": Validation, "description": "Only validated."}})
async def create_job(
    spec: JobSpec,
    response: Response,
    store: Services,
    wait: Wait,
    validate_only: Annotated[bool, Query(description="Check the job and say what would run.")] = False,
    idempotency_key: IdempotencyKey = None,
) -> JobReply | Validation:
    """Queue a solve. Once this has answered, the job is stored and will end exactly once."""
    if validate_only:
        admission.check_pool(store.settings, spec)
        webhooks.check(store.settings, spec.webhook)
        start = await run_in_threadpool(jobs.start_of, store, spec)
        _, planned = await run_in_threadpool(jobs.check, store, spec, start)
        if planned is None:
            await replace(wait, seconds=wait.seconds or PARSING_SECONDS).read(datasets.get, spec.dataset)
            _, planned = await run_in_threadpool(jobs.check, store, spec, start)
        if planned is None:
            raise Conflict("the dataset is still being parsed; try again with a longer `Prefer: wait=N`")
        response.status_code = 200
        return Validation.of(planned, await run_in_threadpool(jobs.shortage, store, spec, planned))
    job = await run_in_threadpool(jobs.submit, store, spec, idempotency_key)
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return JobReply.of(await wait.settle(jobs.get, job))


@router.get("")
def list_jobs(
    store: Services,
    state: State | None = None,
    dataset: Annotated[Id | None, Query()] = None,
    comparison: Annotated[Id | None, Query()] = None,
    outcome: Outcome | None = None,
    method: Annotated[Label | None, Query(description="The one that was asked for, or that ran.")] = None,
    kind: Annotated[Label | None, Query()] = None,
    loss: Annotated[Label | None, Query()] = None,
    pool: Annotated[Label | None, Query()] = None,
    label: Annotated[
        list[Selector] | None,
        Query(
            max_length=MOST_LABELS, description="`name=value`, or `name` for any value. Repeat it for more."
        ),
    ] = None,
    limit: Limit = 100,
    after: After = None,
) -> Items[JobReply]:
    """Newest first, among those that pass every filter."""
    given = {
        "state": state,
        "dataset": dataset,
        "comparison": comparison,
        "outcome": outcome,
        "method": method,
        "kind": kind,
        "loss": loss,
        "pool": pool,
    }
    facts = [(name, value) for name, value in given.items() if value is not None]
    page = jobs.page(store, limit, after, [*facts, *(("label", each) for each in label or ())])
    return Items(items=[JobReply.of(job) for job in page.items], next=page.next)


@router.get("/{id}")
async def read_job(id: str, wait: Wait) -> JobReply:
    return JobReply.of(await wait.read(jobs.get, id))


@router.post("/{id}/cancel")
async def cancel_job(id: str, store: Services, wait: Wait) -> JobReply:
    """Ask a job to stop. It keeps its best iterate. A job that has already ended stays as it is."""
    return JobReply.of(await wait.settle(jobs.get, await run_in_threadpool(jobs.cancel, store, id)))


@router.delete("/{id}", status_code=204, response_class=Response)
def delete_job(id: str, store: Services) -> None:
    """Delete a job with its metrics and iterates, stopping it if it is running."""
    jobs.remove(store, id)
