from typing import Annotated

from fastapi import Query, Response
from fastapi.concurrency import run_in_threadpool

from optserve_api import downloads
from optserve_api.batches.schemas import BatchReply
from optserve_api.common import After, Id, IdempotencyKey, Items, Limit, Services
from optserve_api.routing import resource
from optserve_api.waiting import Wait
from optserve_store import batches
from optserve_store.batches import BatchSpec
from optserve_store.tables import State

router = resource("batches")


@router.post("", status_code=201)
async def create_batch(
    spec: BatchSpec, response: Response, store: Services, wait: Wait, idempotency_key: IdempotencyKey = None
) -> BatchReply:
    """Queue one fit for each value of `group_by`. A group that cannot be fitted fails alone."""
    batch = await run_in_threadpool(batches.submit, store, spec, idempotency_key)
    response.headers["Location"] = f"{router.prefix}/{batch.id}"
    return BatchReply.of(await wait.settle(batches.get, batch))


@router.get("")
def list_batches(
    store: Services,
    state: State | None = None,
    dataset: Annotated[Id | None, Query()] = None,
    limit: Limit = 100,
    after: After = None,
) -> Items[BatchReply]:
    """Newest first."""
    page = batches.page(store, limit, after, state=state, dataset_id=dataset)
    return Items(items=[BatchReply.of(batch) for batch in page.items], next=page.next)


@router.get("/{id}")
async def read_batch(id: str, wait: Wait) -> BatchReply:
    return BatchReply.of(await wait.read(batches.get, id))


@router.get("/{id}/output", response_class=Response, responses=downloads.documented("parquet"))
async def download_batch(id: str, store: Services, wait: Wait) -> Response:
    """A row for each group, with its outcome, its proof and its coefficients."""
    return downloads.stored(store, id, *batches.output(await wait.read(batches.get, id)))


@router.post("/{id}/cancel")
async def cancel_batch(id: str, store: Services, wait: Wait) -> BatchReply:
    """Ask it to stop. Its file has the groups that were fitted by then."""
    return BatchReply.of(await wait.settle(batches.get, await run_in_threadpool(batches.cancel, store, id)))


@router.delete("/{id}", status_code=204, response_class=Response)
def delete_batch(id: str, store: Services) -> None:
    """Delete it with its file, stopping it if it is running."""
    batches.remove(store, id)
