from typing import Annotated, Any, Literal

from fastapi import Path, Query, Response
from pydantic import BaseModel, Field

from optserve.results import Outcome
from optserve.tuning.settings import MOST_POINTS
from optserve_api import downloads
from optserve_api.common import Label, Services
from optserve_api.jobs.traces import Job
from optserve_api.routing import resource
from optserve_store import paths

router = resource("jobs")

Numbers = list[float | None]  # One for each point; null where there is none, or it overflowed.


class Folds(BaseModel):
    mean: Numbers
    standard_error: Numbers
    scores: list[Numbers] = Field(description="For each fold.")
    largest_gaps: Numbers = Field(description="The largest proven gap among the folds' fits.")
    best: int
    one_se: int


class Curve(BaseModel):
    feature: str
    label: Any = Field(None, alias="class", description="For softmax.")
    coefficients: list[float]


class PathReply(BaseModel):
    """Lists have an entry for each point, from the largest penalty down. Positions count from 0."""

    outcome: Outcome = Field(description="`optimal` only if every fit is, those of the folds included.")
    chosen: int = Field(description="The position of the point that the job's solution is the refit of.")
    chosen_by: Literal["best", "one_se", "validation", "last"]
    metric: str
    penalties: list[float]
    l1: list[float]
    l2: list[float]
    outcomes: list[Outcome]
    objectives: Numbers
    lower_bounds: Numbers
    gaps: Numbers
    iterations: list[int]
    nonzero: list[int]
    cv: Folds | None
    validation: dict[str, Numbers] | None = Field(description="Each metric on the validation set.")
    curves: list[Curve] = Field(description="The coefficients that grow largest, in that order.")
    stored: list[int] = Field(description="The positions whose coefficients can be read in full.")


class PathPoint(BaseModel):
    penalty: float
    l1: float
    l2: float
    features: list[str]
    coefficients: list[float] | list[list[float]]
    intercept: float | list[float]
    classes: list[Any] = []


@router.get(
    "/{id}/path",
    response_model=PathReply,
    response_model_exclude_unset=True,
    responses=downloads.documented("svg"),
)
def read_path(
    job: Job,
    store: Services,
    curves: Annotated[
        int, Query(ge=0, le=paths.MOST_CURVES, description="How many to give or to draw.")
    ] = 30,
    format: Literal["json", "svg"] = "json",
    plot: Annotated[Literal["coefficients", "scores"], Query(description="For svg.")] = "coefficients",
    title: Annotated[Label | None, Query(description="For svg.")] = None,
) -> PathReply | Response:
    """The path of a job that has ended, or one of its plots."""
    overview = paths.overview(store, job)
    overview["curves"] = overview["curves"][:curves]
    if format == "json":
        return PathReply.model_validate(overview)
    from optserve.tuning import plots

    return downloads.of(plots.svg(plot, overview, title).encode(), job.id, format)


@router.get("/{id}/path/{position}", response_model_exclude_unset=True)
def read_path_point(
    job: Job, position: Annotated[int, Path(ge=0, lt=MOST_POINTS)], store: Services
) -> PathPoint:
    """One point's coefficients, shaped like a solution."""
    return PathPoint(**paths.point(store, job, position))
