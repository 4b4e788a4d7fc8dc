from typing import Any, Self

from fastapi import Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from optserve.data.encoding.counts import Counts
from optserve_api import downloads
from optserve_api.common import After, IdempotencyKey, Items, Limit, Moment, Services
from optserve_api.routing import resource
from optserve_api.waiting import Wait
from optserve_store import outputs, predictions, tables
from optserve_store.predictions import Prediction, PredictionSpec
from optserve_store.tables import State

router = resource("predictions")


class PredictionReply(PredictionSpec):
    id: str
    state: State
    attempt: int
    created_at: Moment
    started_at: Moment | None
    ended_at: Moment | None
    rows: int | None = Field(description="How many were written.")
    bytes: int | None = Field(description="The size of the file.")
    counts: dict[str, Any] | None = Field(description="By column: gaps that were filled, and unseen levels.")
    warnings: list[str]
    error: str | None

    @classmethod
    def of(cls, prediction: Prediction) -> Self:
        counts = prediction.counts and Counts.from_json(prediction.counts)
        own = {name: value for name, value in vars(prediction).items() if name in cls.model_fields}
        made = (
            {"rows": counts.rows, "warnings": counts.warnings()} if counts else {"rows": None, "warnings": []}
        )
        return cls.model_validate(
            prediction.spec | own | made | {"bytes": prediction.output_bytes}, strict=False
        )


@router.post("", status_code=201)
async def create_prediction(
    spec: PredictionSpec,
    response: Response,
    store: Services,
    wait: Wait,
    idempotency_key: IdempotencyKey = None,
) -> PredictionReply:
    """Queue the predictions for every row of a dataset, as a CSV or Parquet file."""
    prediction = await run_in_threadpool(predictions.submit, store, spec, idempotency_key)
    response.headers["Location"] = f"{router.prefix}/{prediction.id}"
    return PredictionReply.of(await wait.settle(predictions.get, prediction))


@router.get("")
def list_predictions(store: Services, limit: Limit = 100, after: After = None) -> Items[PredictionReply]:
    """Newest first."""
    page = predictions.page(store, limit, after)
    return Items(items=[PredictionReply.of(prediction) for prediction in page.items], next=page.next)


@router.get("/{id}")
async def read_prediction(id: str, wait: Wait) -> PredictionReply:
    return PredictionReply.of(await wait.read(predictions.get, id))


@router.get("/{id}/output", response_class=Response, responses=downloads.documented("csv", "parquet"))
async def download_prediction(id: str, store: Services, wait: Wait) -> Response:
    """One row for each of the dataset's, in its order."""
    return downloads.stored(store, id, *predictions.output(await wait.read(predictions.get, id)))


@router.post("/{id}/cancel")
async def cancel_prediction(id: str, store: Services, wait: Wait) -> PredictionReply:
    cancelled = await run_in_threadpool(predictions.cancel, store, id)
    return PredictionReply.of(await wait.settle(predictions.get, cancelled))


@router.delete("/{id}", status_code=204, response_class=Response)
def delete_prediction(id: str, store: Services) -> None:
    """Delete it with its file. A copy at its `url` stays."""
    outputs.remove(store, tables.predictions, id)
