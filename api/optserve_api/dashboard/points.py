"""The points of a job with two features, with the weights that an iterate gives them."""

from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from optserve.comm import Alone
from optserve.data import Description, Design, Roles
from optserve.data.shards import shard
from optserve_api.common import Services
from optserve_api.dashboard.excerpts import Iterate
from optserve_api.dashboard.vectors import has_points
from optserve_api.jobs.traces import Job
from optserve_api.routing import resource
from optserve_store import datasets
from optserve_store.blobs import Blobs
from optserve_store.errors import Conflict
from optserve_store.spec import ProblemSpec

router = resource("jobs")

MOST_ENTRIES = 2_000_000  # Of the dataset, which the API's own process reads.
SPREAD, HEAVIEST = 1200, 100


class Points(BaseModel):
    iteration: int
    features: list[str]
    total: int = Field(description="How many points there are. Of many, only some are given.")
    rows: list[int] = Field(description="The numbers of those given: evenly spread, and the heaviest.")
    points: list[list[float]]
    weights: list[float]
    labels: list[Any] | None = Field(description="Their targets, if the problem has one.")
    shape: dict[str, Any] = Field(description="The iterate's ball or boundary, named as in the solution.")


@router.get("/{id}/points")
def read_points(job: Job, solution: Iterate, store: Services) -> Points:
    """For a ball or a margin in the plane: all that it takes to draw the solution or an iterate."""
    if not has_points(solution):
        raise Conflict("only a job that weighs its rows, and has two features, has points to draw")
    dataset = datasets.get(store, job.dataset_id)
    assert dataset.description is not None
    assert dataset.arrays is not None
    if Description.from_json(dataset.description).entries > MOST_ENTRIES:
        raise Conflict(f"points are drawn only from datasets of up to {MOST_ENTRIES:,} entries")
    design = _design(store.blobs, dataset.arrays, ProblemSpec.model_validate(job.spec["problem"]).to_roles())

    total = design.X.shape[0]
    weights = np.zeros(total)
    weights[np.asarray(solution["core_set"], np.intp)] = solution["weights"]
    heaviest = np.argsort(-weights, kind="stable")[:HEAVIEST]
    rows = np.union1d(np.linspace(0, total - 1, SPREAD).round().astype(np.intp), heaviest)
    points = design.X[rows]
    drawn = ("center", "radius", "coefficients", "intercept", "margin")
    return Points(
        iteration=solution["iteration"],
        features=[str(name) for name in solution["features"]],
        total=total,
        rows=rows.tolist(),
        points=(points if isinstance(points, np.ndarray) else points.toarray()).tolist(),
        weights=weights[rows].tolist(),
        labels=None if design.y is None else design.y[rows].tolist(),
        shape={field: np.asarray(solution[field]).tolist() for field in drawn if field in solution},
    )


@lru_cache(maxsize=2)  # An animation asks for the same rows many times a second.
def _design(blobs: Blobs, arrays: str, roles: Roles) -> Design:
    return shard(blobs.ranges(arrays), roles, lambda count, _: np.arange(count), Alone())[0]
