"""Predictions that are few enough to be made in the API's own process, and sent as JSON."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from fastapi import Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field, model_validator
from pydantic_core import to_json

from optserve import InputError
from optserve.predicting.predictor import Predictions
from optserve_api.common import Services
from optserve_api.jobs.routes import PARSING_SECONDS
from optserve_api.routing import needing, resource
from optserve_api.waiting import Wait
from optserve_store import datasets, jobs
from optserve_store.errors import Conflict
from optserve_store.keys import Scope
from optserve_store.predictions import Choices
from optserve_store.store import Store

router = resource("jobs")

MOST_NUMBERS = 5_000_000  # In a reply.
MOST_ENTRIES = 100_000_000  # Of a dataset.
TOO_MANY = "too many for one reply; POST /v1/predictions writes them to a file"


class Question(Choices):
    rows: list[dict[str, Any]] | list[list[Any]] | None = Field(
        None, description="Each is {column: value}, in any order, with null for a gap."
    )
    dataset: str | None = Field(None, description="Or the id of a dataset.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.rows is None) == (self.dataset is None):
            raise InputError(
                'give either "rows", a list of {column: value}, or "dataset", an id', field="rows"
            )
        return self


class Answer(BaseModel):
    predictions: list[Any] = Field(description="On the scale of the target. Null where one overflowed.")
    classes: list[Any] = Field([], description="Of a classifier.")
    probabilities: list[list[float]] = Field([], description="For each row, one for each of `classes`.")
    scores: list[float] = Field([], description="Of a classifier that has no probabilities.")
    counts: dict[str, Any] = Field(description="By column: gaps that were filled, and unseen levels.")
    warnings: list[str]


@router.post("/{id}/predict", response_model=Answer, openapi_extra=needing(Scope.READ))
async def predict(id: str, question: Question, store: Services, wait: Wait) -> Response:
    """Predict for some rows, from the job's solution or a stored iterate."""
    job = await wait.read(jobs.get, id)
    if question.dataset is not None:
        dataset = await run_in_threadpool(datasets.usable, store, question.dataset)
        await replace(wait, seconds=wait.seconds or PARSING_SECONDS).settle(datasets.get, dataset)
    return Response(await run_in_threadpool(_answer, store, job, question), media_type="application/json")


def _answer(store: Store, job: jobs.Job, question: Question) -> bytes:
    if question.dataset is None:
        return _made(store, job, question, question.rows, len(question.rows or ()))
    dataset = datasets.usable(store, question.dataset)
    if dataset.description is None:
        raise Conflict("the dataset is still being parsed; try again with a longer `Prefer: wait=N`")
    if (entries := dataset.description["entries"]) > MOST_ENTRIES:
        raise InputError(f"the dataset's {entries:,} entries are {TOO_MANY}", field="dataset")
    with datasets.opened(store, dataset) as opened:
        return _made(store, job, question, opened, opened.description.rows)


def _made(store: Store, job: jobs.Job, question: Question, rows: Any, count: int) -> bytes:
    parts = []
    for block in question.predictor(store, job).blocks(rows, unseen=question.unseen):
        if (
            count * sum(array[0].size if array.ndim > 1 else 1 for array in block.arrays.values())
            > MOST_NUMBERS
        ):
            raise InputError(f"the predictions for {count:,} rows are {TOO_MANY}", field="dataset")
        parts.append(block)
    made = Predictions.joined(parts)
    reply = {name: array.tolist() for name, array in made.arrays.items()}
    reply |= {} if made.classes is None else {"classes": made.classes}
    finite = all(np.isfinite(array).all() for array in made.arrays.values() if array.dtype.kind == "f")
    warnings = made.warnings + ([] if finite else ["some predictions overflowed, and are null"])
    return to_json(reply | {"counts": made.counts.to_json(), "warnings": warnings}, inf_nan_mode="null")
