"""Comparisons of solvers, and grades of solutions that were fitted elsewhere."""

import os
from pathlib import Path
from typing import Any

from optserve_client.connection import Json
from optserve_client.replies import Reply, Resource, Work


class Run(Reply):
    _shown = ("label", "seed", "outcome", "objective", "seconds_to_tolerance")

    label: str
    method: str
    seed: int
    dataset: str
    job: str
    state: str
    outcome: str | None
    objective: float | None
    gap: float | None
    seconds_to_tolerance: float | None


class Comparison(Work):
    route = "/v1/comparisons"
    _shown = ("id", "state", "lower_bound")

    lower_bound: float | None
    tolerance: float
    ranking: list[Json]
    warnings: list[str]

    @property
    def runs(self) -> list[Run]:
        return [Run(run) for run in self.json["runs"]]

    @property
    def converged(self) -> bool:
        """Whether every run has."""
        return all(run.outcome in ("optimal", "stationary") for run in self.runs)

    def curves(self) -> list[Json]:
        """One for each of `runs`, along every axis."""
        return self._items("curves")

    def ranked(self, by: str, accuracy: float | None = None) -> list[Json]:
        """Like `ranking`, by another cost, such as "passes", or to another accuracy."""
        return self._items("ranking", by=by, accuracy=accuracy)

    def profile(self, by: str = "seconds", accuracy: float | None = None) -> list[Json]:
        return self._items("profile", by=by, accuracy=accuracy)

    def _items(self, part: str, **query: Any) -> list[Json]:
        items: list[Json] = self._call("GET", f"/{part}", query=query)["items"]
        return items

    def save(self, to: str | os.PathLike[str], part: str | None = None, **query: Any) -> Path:
        """Write a .json, .csv or .svg file. By default it has everything, or for a plot, the curves."""
        format = Path(to).suffix[1:].lower()
        part = part or ("curves" if format == "svg" else "export")
        return self._connection.download(self.wait()._route(f"/{part}"), to, format=format, **query)


class Verdict(Reply):
    """The true gap is from `least_gap` to `gap`."""

    objective: float
    lower_bound: float | None
    gap: float | None
    least_gap: float | None
    message: str
    warnings: list[str]


class Grade(Resource):
    route = "/v1/grades"
    _shown = ("id", "state", "result")

    @property
    def result(self) -> Verdict:
        return Verdict(self.wait().json["result"])
