"""A job, and all that can be had from one."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from optserve_client import datasets, files
from optserve_client.connection import Event, Json
from optserve_client.errors import InvalidInput, NotFound
from optserve_client.replies import Metric, Output, Reply, Result, Solution, Work, pages

# How long a request may take that a worker has to answer.
WORKER_SECONDS = 600.0
# This many numbers keep a query within the limit of a body.
QUERY_NUMBERS = 250_000


class Predictions(Reply):
    predictions: list[Any]
    probabilities: list[Any]
    scores: list[Any]
    classes: list[Any]
    warnings: list[str]


class Neighbors(Reply):
    indices: list[list[int]]
    distances: list[list[float]]


class PenaltyPath(Reply):
    """The lists have an entry for each point, from the largest penalty down."""

    _shown = ("outcome", "chosen", "chosen_by", "metric")

    outcome: str
    chosen: int
    penalties: list[float]
    objectives: list[float | None]
    nonzero: list[int]
    cv: Json | None
    curves: list[Json]


class Prediction(Output):
    route = "/v1/predictions"

    rows: int | None
    warnings: list[str]


class Job(Work):
    route = "/v1/jobs"

    attempt: int
    dataset: str
    problem: Json
    solver: Json
    stop: Json
    labels: dict[str, str]
    progress: Json | None

    def __repr__(self) -> str:
        return f"Job(id={self.id!r}, state={self.state!r}, result={self.result!r})"

    @property
    def result(self) -> Result | None:
        """None until the job has ended, and if it failed or was cancelled before it began."""
        return Result(self.json["result"]) if self.json["result"] else None

    @property
    def converged(self) -> bool:
        """With a path, every one of its fits must have too."""
        if (result := self.result) is None:
            return False
        path = result.json.get("path")
        return result.converged and (path is None or path["outcome"] == "optimal")

    def continue_(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        webhook: Json | None = None,
        idempotency_key: str | None = None,
        **stop: Any,
    ) -> "Job":
        """Queue a job that goes on from where this one stops: `max_seconds=60`, or `tolerance=1e-9`."""
        body = {"stop": stop, "labels": labels, "webhook": webhook}
        reply = self.wait()._call("POST", "/continue", body=body, idempotency_key=idempotency_key)
        return Job(self._connection, reply)

    def events(self, after: str | None = None) -> Iterator[Event]:
        """Its progress as it happens, from the start or after the event with this id."""
        for event in self._connection.events(self._route("/events"), after):
            if event.name in ("job", "end"):
                self.json = event.data
            yield event

    def solution(self) -> Solution:
        """The best iterate, once the job has ended."""
        return Solution(self.wait()._call("GET", "/solution"))

    def metrics(self, max_points: int | None = None) -> list[Metric]:
        """Every iteration so far, or this many with the first and the last."""
        return [
            Metric(item) for item in pages(self._connection, self._route("/metrics"), max_points=max_points)
        ]

    def iterates(self) -> list[int]:
        """The iterations whose iterates are stored."""
        return list(pages(self._connection, self._route("/iterates")))

    def iterate(self, iteration: int) -> Solution:
        return Solution(self._call("GET", f"/iterates/{iteration:d}"))

    def path(self, **query: Any) -> PenaltyPath:
        """The regularisation path, with its cross-validation, of a job that was given `path` or `folds`."""
        return PenaltyPath(self.wait()._call("GET", "/path", query=query))

    def path_point(self, position: int) -> Solution:
        return Solution(self.wait()._call("GET", f"/path/{position:d}"))

    def save_path(self, to: str | os.PathLike[str], plot: str | None = None, **query: Any) -> Path:
        """Write an SVG plot of the path's `coefficients` or `scores`."""
        return self._connection.download(self.wait()._route("/path"), to, format="svg", plot=plot, **query)

    def predict(self, data: Any, *, read: Mapping[str, Any] | None = None, **fields: Any) -> Predictions:
        """For a list of rows, each {column: value}, or for anything that `Client.upload` takes."""
        rows = None if read else files.few_rows(data)
        source = {"dataset": self._upload(data, read).id} if rows is None else {"rows": rows}
        return Predictions(self.wait()._call("POST", "/predict", body=source | fields, wait=WORKER_SECONDS))

    def predict_file(self, data: Any, *, read: Mapping[str, Any] | None = None, **fields: Any) -> Prediction:
        """Queue predictions for any number of rows, which a worker writes as CSV or Parquet."""
        body = {"job": self.id, "dataset": self._upload(data, read).id, **fields}
        return Prediction(self._connection, self._connection.call("POST", Prediction.route, body=body))

    def reading(self, data: Any) -> Json:
        """The options by which new data is read like the job's own, for as long as that exists."""
        with suppress(NotFound):
            if not datasets.is_dataset(data):
                return {"like": datasets.Dataset.read(self._connection, self.dataset).id}
        return {}

    def _upload(self, data: Any, read: Mapping[str, Any] | None) -> datasets.Dataset:
        return datasets.upload(self._connection, data, {}, {**self.reading(data), **(read or {})}).wait()

    def export(self, format: str = "json", **query: Any) -> bytes:
        """The model as self-contained JSON, as a SQL expression, or as Parquet."""
        path = self.wait()._route("/export")
        return self._connection.send("GET", path, query={"format": format, **query}).content

    def query(self, points: Any, k: int = 1) -> Neighbors:
        """The k nearest sites to each point, for a job of the kind `neighbors`. Many are sent in pieces."""
        if files.is_frame(points):
            points = files.columns_of(points, self.solution().features)
        points = files.matrix(points)
        start, size = 0, max(1, QUERY_NUMBERS // max(1, points.shape[1]))
        found: Json = {"indices": [], "distances": []}
        while (piece := points[start : start + size]).shape[0]:
            body = {"points": piece.toarray() if hasattr(piece, "toarray") else piece, "k": k}
            try:
                reply = self.wait()._call("POST", "/query", body=body, wait=WORKER_SECONDS)
            except InvalidInput as error:
                if not (most := re.search(r"takes at most ([\d,]+) points", str(error))):
                    raise
                size = int(most[1].replace(",", ""))
                continue
            for name, values in found.items():
                values += reply[name]
            start += size
        return Neighbors(found)
