"""A page of a solution that may have millions of entries."""

from typing import Annotated, Any, Literal

import numpy as np
from fastapi import Depends, Query
from pydantic import BaseModel, Field

from optserve import InputError
from optserve_api.common import AFTER, Label, Limit, Services
from optserve_api.dashboard import vectors
from optserve_api.jobs.traces import LAST_ITERATION, Job
from optserve_api.routing import resource
from optserve_store import jobs

router = resource("jobs")


def _iterate(
    job: Job,
    store: Services,
    iteration: Annotated[
        int | None, Query(ge=0, le=LAST_ITERATION, description="A stored iterate; by default the solution.")
    ] = None,
) -> vectors.Solution:
    if iteration is None:
        return jobs.solution(store, job, lists=False)
    return jobs.iterate(store, job.id, iteration, lists=False)


Iterate = Annotated[vectors.Solution, Depends(_iterate)]


class Vector(BaseModel):
    field: str = Field(description="Its field in the solution.")
    part: str | None = Field(description="Its class or layer, where the field has one for each.")
    size: int


class Entry(BaseModel):
    position: int
    name: str
    value: float
    standard_error: float | None


class Excerpt(BaseModel):
    iteration: int
    scalars: dict[str, Any] = Field(description="The solution's short fields, such as `intercept`.")
    vectors: list[Vector] = Field(description="Its long fields. `vector` counts among these.")
    has_points: bool = Field(description="Whether `/points` can draw it.")
    nonzero: int = Field(default=0, description="Of the chosen vector's entries.")
    matching: int = Field(default=0, description="How many of them pass `contains`.")
    items: list[Entry] = []
    next: str | None = None


@router.get("/{id}/excerpt")
def read_excerpt(
    solution: Iterate,
    vector: Annotated[int, Query(ge=0, description="Which of `vectors` to list.")] = 0,
    contains: Annotated[Label, Query(description="Only entries whose name has this, in any case.")] = "",
    order: Literal["size", "position"] = "size",
    limit: Limit = 100,
    after: Annotated[int, Query(ge=0, le=LAST_ITERATION, description=AFTER)] = 0,
) -> Excerpt:
    """Some named entries of the solution or of an iterate, by default the largest in size."""
    found = list(vectors.vectors(solution))
    if vector >= max(len(found), 1):
        raise InputError(f"the solution has {len(found)} vectors, which count from 0", field="vector")
    chosen = found[vector] if found else None
    excerpt = Excerpt(
        iteration=solution["iteration"],
        scalars=vectors.scalars(solution, vector),
        vectors=[Vector(field=each.field, part=each.part, size=len(each.values)) for each in found],
        has_points=vectors.has_points(solution),
    )
    if chosen is None:
        return excerpt
    matching, stop = chosen.matching(contains), after + limit
    ordered = chosen.largest(matching, stop) if order == "size" else matching
    excerpt.nonzero, excerpt.matching = int(np.count_nonzero(chosen.values)), len(matching)
    excerpt.items = [_entry(chosen, at) for at in ordered[after:stop].tolist()]
    excerpt.next = str(stop) if stop < len(matching) else None
    return excerpt


def _entry(vector: vectors.Vector, at: int) -> Entry:
    error = None if vector.standard_errors is None else vector.standard_errors[at]
    return Entry(position=at, name=vector.name(at), value=vector.values[at], standard_error=error)
