"""A job's model, put together from its request, one of its iterates and its encoder."""

import json
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from sqlalchemy import select

from optserve import InputError
from optserve.data.encoding.encoder import Encoder
from optserve.models.base import Model
from optserve.predicting.predictor import Predictor
from optserve_store import jobs
from optserve_store.errors import Conflict
from optserve_store.jobs import Job
from optserve_store.spec import ProblemSpec
from optserve_store.store import Store
from optserve_store.tables import labels


def pack(encoder: Encoder) -> bytes:
    return json.dumps(encoder.to_json(), separators=(",", ":")).encode()


def model_of(job: Job) -> Model:
    """Refuses a kind that has nothing to predict."""
    model = ProblemSpec.model_validate(job.spec["problem"]).to_model()
    if type(model).predict is Model.predict:
        raise InputError(f"job {job.id} is of the kind {model.name}, which makes no predictions", field="job")
    return model


@dataclass(frozen=True)
class _Iterate:
    """An iterate of one attempt never changes. Nor does the solution of a job that has ended."""

    id: str
    attempt: int
    iteration: int | None
    ended: bool
    job: Job = field(compare=False)


def of(store: Store, job: Job, iteration: int | None = None) -> Predictor:
    """From the solution, or from a stored iterate."""
    return _recent(store, _Iterate(job.id, job.attempt, iteration, job.ended, job))


@lru_cache(maxsize=8)
def _recent(store: Store, wanted: _Iterate) -> Predictor:
    job, iteration, model = wanted.job, wanted.iteration, model_of(wanted.job)
    solution: dict[str, Any] = (
        jobs.solution(store, job, lists=False)
        if iteration is None
        else jobs.iterate(store, job.id, iteration, lists=False)
    )
    with store.database.read() as db:
        packed = db.scalar(select(labels.c.encoder).where(labels.c.job_id == job.id))
    if packed is None:
        raise Conflict("this job has no record of how its features were made; fit it again")
    del solution["features"]
    return Predictor(model, solution, Encoder.from_json(json.loads(packed)))
