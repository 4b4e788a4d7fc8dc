"""A job's model, in forms that need no server."""

from typing import Annotated, Literal

from fastapi import Query, Response

from optserve.predicting.exports import Output
from optserve_api import downloads
from optserve_api.common import Services
from optserve_api.jobs.traces import LAST_ITERATION, Job
from optserve_api.routing import resource
from optserve_store import predictors

router = resource("jobs")


@router.get("/{id}/export", response_class=Response, responses=downloads.documented("json", "sql", "parquet"))
def export_model(
    job: Job,
    store: Services,
    format: Literal["json", "sql", "parquet"] = "json",
    iteration: Annotated[int | None, Query(ge=0, le=LAST_ITERATION, description="A stored iterate.")] = None,
    output: Annotated[Output, Query(description="What the SQL expression gives.")] = "prediction",
    label: Annotated[str | None, Query(description="The class of that probability or score.")] = None,
) -> Response:
    """Self-contained JSON, an SQL expression, or a table of the coefficients that are not 0."""
    predictor = predictors.of(store, job, iteration)
    if format == "parquet":
        return downloads.of(predictor.to_parquet(), job.id, format)
    text = predictor.to_json() if format == "json" else predictor.to_sql(output, label)
    return downloads.of(text.encode(), job.id, format)
