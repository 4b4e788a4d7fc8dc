"""The Python client of an optserve server. It speaks only HTTP.

from optserve_client import Client

job = Client().solve("a9a.gz", loss="logistic", l2=1e-4)
job.result.outcome, job.solution().coefficients
"""

from optserve_client.batches import Batch
from optserve_client.client import Client
from optserve_client.comparisons import Comparison, Grade, Run
from optserve_client.connection import Event
from optserve_client.datasets import Dataset
from optserve_client.errors import (
    Conflict,
    Failed,
    Forbidden,
    InvalidInput,
    NotFound,
    OptserveError,
    RateLimited,
    Refused,
    StillRunning,
    Unauthorized,
    Unreachable,
)
from optserve_client.jobs import Job, Neighbors, PenaltyPath, Prediction, Predictions
from optserve_client.replies import Metric, Result, Solution

__all__ = [
    "Batch",
    "Client",
    "Comparison",
    "Conflict",
    "Dataset",
    "Event",
    "Failed",
    "Forbidden",
    "Grade",
    "InvalidInput",
    "Job",
    "Metric",
    "Neighbors",
    "NotFound",
    "OptserveError",
    "PenaltyPath",
    "Prediction",
    "Predictions",
    "RateLimited",
    "Refused",
    "Result",
    "Run",
    "Solution",
    "StillRunning",
    "Unauthorized",
    "Unreachable",
]
