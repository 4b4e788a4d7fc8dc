"""Queries of the index that a `neighbors` job has built."""

from typing import Annotated

from pydantic import BaseModel, Field

from optserve import InputError
from optserve.neighbors import Index
from optserve_api.common import Services
from optserve_api.jobs.traces import Job
from optserve_api.routing import needing, resource
from optserve_store import indexes, jobs
from optserve_store.errors import Conflict
from optserve_store.keys import Scope
from optserve_store.sections import Section, Whole
from optserve_store.store import Store

router = resource("jobs")

MOST_POINTS = 10_000
MOST_NEIGHBORS = 1_000_000
MOST_ENTRIES = 2 * 10**11  # Points times sites times columns: a few seconds of brute force.


class Query(Section):
    points: list[Annotated[list[float], Field(fail_fast=True)]] = Field(
        fail_fast=True, description="Each has a number for each of the solution's `features`, in that order."
    )
    k: Whole = Field(1, ge=1, description="How many neighbours of each; at most the number of sites.")


class Neighbors(BaseModel):
    """A list for each point, nearest first. Of sites at one distance, the lower index comes first."""

    indices: list[list[int]] = Field(description="Rows of the dataset, from 0.")
    distances: list[list[float]]
    counters: dict[str, int] = Field(
        description="Exact `distances` computed, `entries_read` and `full_scans`."
    )


@router.post("/{id}/query", openapi_extra=needing(Scope.READ))
def query_neighbors(query: Query, job: Job, store: Services) -> Neighbors:
    """The exact nearest sites of up to 10,000 points. It works after the dataset is deleted, too."""
    index = _index(store, job)
    _check_size(query, index)
    if not query.points:
        return Neighbors(indices=[], distances=[], counters={})
    found = index.query(query.points, query.k, threads=store.settings.threads)
    return Neighbors(
        indices=found.indices.tolist(), distances=found.distances.tolist(), counters=found.counters
    )


def _index(store: Store, job: jobs.Job) -> Index:
    if not indexes.builds_one(job.spec):
        kind = job.spec["problem"]["kind"]
        raise InputError(f"this job is of the kind {kind}, and only one of the kind neighbors takes queries")
    if job.result is None:
        jobs.solution(store, job)  # Raises, with the reason: it has not ended, or it has failed.
    assert job.result
    if not job.result["converged"]:
        raise Conflict(f"the job ended {job.result['outcome']} before its index was built; submit it again")
    return indexes.mapped(store, job.id, job.attempt)


def _check_size(query: Query, index: Index) -> None:
    sites, columns = index.points.shape
    most = max(min(MOST_POINTS, MOST_NEIGHBORS // min(query.k, sites), MOST_ENTRIES // (sites * columns)), 1)
    if len(query.points) > most:
        raise InputError(
            f"with this index and k, one query takes at most {most:,} points, not {len(query.points):,}; "
            "send them in pieces",
            field="points",
        )
    for at, point in enumerate(query.points):
        if len(point) != columns:
            raise InputError(
                f"point {at} has {len(point):,} numbers, but each site has {columns:,}: one for each of the "
                "solution's features",
                field="points",
            )
