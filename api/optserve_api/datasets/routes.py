from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from optserve_api.common import After, IdempotencyKey, Items, Label, Limit, Services
from optserve_api.datasets import body
from optserve_api.datasets.schemas import DatasetReply, Overrides
from optserve_api.routing import resource
from optserve_api.waiting import Wait
from optserve_store import datasets

router = resource("datasets")


@router.post("", status_code=201, openapi_extra=body.OPENAPI)
async def create_dataset(
    request: Request,
    response: Response,
    store: Services,
    wait: Wait,
    options: Overrides,
    name: Annotated[
        Label | None, Query(description="For your own use. The content decides the format.")
    ] = None,
    idempotency_key: IdempotencyKey = None,
) -> DatasetReply:
    """Upload a table or a matrix, compressed or not, or give its address on S3. A worker parses it."""
    async with body.uploaded_file(request, store) as (filename, content):
        rest = name or filename, options, idempotency_key
        if isinstance(content, str):
            dataset = await run_in_threadpool(datasets.link, store, content, *rest)
        else:
            dataset = await datasets.upload(store, content.chunks, *rest, content.size)
    response.headers["Location"] = f"{router.prefix}/{dataset.id}"
    return DatasetReply.of(await wait.settle(datasets.get, dataset))


@router.get("")
def list_datasets(
    store: Services,
    limit: Limit = 100,
    after: After = None,
    sha256: Annotated[
        str | None, Query(pattern="^[0-9a-fA-F]{64}$", description="Only those whose file has this digest.")
    ] = None,
) -> Items[DatasetReply]:
    """Newest first. `table` is left empty here: read a dataset to see its columns."""
    page = datasets.page(store, limit, after, sha256 and sha256.lower())
    return Items(items=[DatasetReply.of(dataset) for dataset in page.items], next=page.next)


@router.get("/{id}")
async def read_dataset(id: str, wait: Wait) -> DatasetReply:
    return DatasetReply.of(await wait.read(datasets.get, id))


@router.delete("/{id}", status_code=204, response_class=Response)
def delete_dataset(id: str, store: Services) -> None:
    """Refused while work that needs it is queued or running. Jobs that have ended keep their results."""
    datasets.remove(store, id)
