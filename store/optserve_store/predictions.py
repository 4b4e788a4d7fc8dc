"""Predictions for a whole dataset, which a worker writes to a file."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import Connection, RowMapping, Select, exists

from optserve import InputError
from optserve.data.encoding.encoder import Unseen
from optserve.features import listing
from optserve.predicting.predictor import Predictor
from optserve_store import cancelling, datasets, jobs, leases, predictors, projects, rows, s3, tables
from optserve_store.errors import Conflict, NotFound
from optserve_store.rows import Idempotency, Page, Work
from optserve_store.sections import Section, Whole
from optserve_store.storage import quota
from optserve_store.store import Store
from optserve_store.tables import UNFINISHED, State, predictions


class Choices(Section):
    """How a job's model is to predict."""

    iteration: Whole | None = Field(
        None, ge=0, lt=2**62, description="A stored iterate; by default the solution."
    )
    unseen: Unseen = Field(
        "zero",
        description="A level that the training rows lack adds nothing to the predictor, or is refused.",
    )
    sampled_features: Whole | None = Field(
        None, ge=1, description="Read at most this many features, drawn by l2 sampling of the coefficients."
    )
    seed: Whole = Field(0, ge=0, description="Of that sampling.")

    def predictor(self, store: Store, job: jobs.Job) -> Predictor:
        whole = predictors.of(store, job, self.iteration)
        return whole if self.sampled_features is None else whole.sampled(self.sampled_features, self.seed)


class PredictionSpec(Choices):
    job: str = Field(description="The job whose model predicts. If it has not ended, the prediction waits.")
    dataset: str = Field(description="The rows. If they are still being parsed, the prediction waits.")
    format: Literal["csv", "parquet"] = "csv"
    keep: list[str] = Field([], max_length=1000, description="Columns to copy to the output, such as an id.")
    url: str | None = Field(None, description="An `s3://` address to write the file to as well.")


@dataclass(frozen=True)
class Prediction(Work):
    job_id: str
    dataset_id: str
    spec: dict[str, Any]
    counts: dict[str, Any] | None
    output: str | None
    output_bytes: int | None


@dataclass(frozen=True)
class Ready:
    predictor: Predictor
    arrays: str


def check(store: Store, spec: PredictionSpec) -> Ready | None:
    """Refuse a prediction that cannot be made. None while its job or its dataset has not ended."""
    if spec.url is not None:
        s3.check(projects.settings(store), spec.url, "write")
    dataset = datasets.usable(store, spec.dataset)
    try:
        job = jobs.get(store, spec.job)
        predictors.model_of(job)
        predictor = spec.predictor(store, job) if job.ended else None
    except (NotFound, Conflict) as error:
        raise InputError(str(error), field="job") from None
    if dataset.description is None or dataset.arrays is None:
        return None
    if unknown := set(spec.keep) - {column["name"] for column in dataset.description["table"]}:
        raise InputError(f"the dataset has no named column {listing(sorted(unknown))}", field="keep")
    return None if predictor is None else Ready(predictor, dataset.arrays)


def submit(store: Store, spec: PredictionSpec, idempotency_key: str | None) -> Prediction:
    once = Idempotency.of(idempotency_key, spec.model_dump())
    return Prediction(
        **rows.repeatable(store.database, predictions, once, lambda: _accept(store, spec, once))
    )


def _accept(store: Store, spec: PredictionSpec, once: Idempotency | None) -> RowMapping:
    quota.admit(store)
    check(store, spec)

    def along(db: Connection) -> None:
        datasets.hold(db, dataset=spec.dataset)
        rows.hold(db, tables.jobs, spec.job, "job")

    values: dict[str, Any] = {"job_id": spec.job, "dataset_id": spec.dataset, "spec": spec.model_dump()}
    row = rows.create(store.database, predictions, once, along, id=rows.new_id("pred"), **values)
    store.broker.wake(row["pool"])
    return row


def get(store: Store, id: str) -> Prediction:
    with store.database.read() as db:
        return Prediction(**rows.find(db, predictions, id))


def page(store: Store, limit: int, after: str | None) -> Page[Prediction]:
    return rows.page(store.database, predictions, Prediction, limit, after)


def cancel(store: Store, id: str) -> Prediction:
    with store.database.write() as db:
        cancelling.request(db, predictions, id, store.settings)
    return get(store, id)


def output(prediction: Prediction) -> tuple[str, int]:
    """The file's key and size."""
    if prediction.output is None or prediction.output_bytes is None:
        why = prediction.error if prediction.state == State.FAILED else None
        advice = why or ("it has no file" if prediction.ended else "wait for it with `Prefer: wait=60`")
        raise Conflict(f"the prediction is {prediction.state}: {advice}")
    return prediction.output, prediction.output_bytes


@cache
def next_in_line(pool: str) -> Select[str]:
    needs = ((tables.datasets, predictions.c.dataset_id), (tables.jobs, predictions.c.job_id))
    waits = (exists().where(table.c.id == id, table.c.state.in_(UNFINISHED)) for table, id in needs)
    return leases.next_in_line(predictions, pool, *(~wait for wait in waits))
