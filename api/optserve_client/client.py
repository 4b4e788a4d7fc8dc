"""The client."""

import math
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self, TypeVar

from optserve_client import datasets, files
from optserve_client.batches import Batch
from optserve_client.comparisons import Comparison, Grade
from optserve_client.connection import Connection, Json
from optserve_client.datasets import Dataset
from optserve_client.errors import InvalidInput, NotFound
from optserve_client.fields import Form
from optserve_client.jobs import Job
from optserve_client.replies import Reply, Resource, pages

R = TypeVar("R", bound=Resource)

_ROW_ROLES = ("target", "weights", "offset", "exposure")
_OF_AN_ESTIMATOR = ("coef_", "intercept_", "classes_", "feature_names_in_")


class Client:
    """A connection to an optserve server.

    `url` and `api_key` default to OPTSERVE_URL and OPTSERVE_API_KEY, and then to those of the
    `optserve serve` that runs in `home`. A request that meets an outage or a rate limit is repeated
    for `retry_seconds`.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        retry_seconds: float = 60.0,
    ) -> None:
        self._connection = Connection(url, api_key, home, retry_seconds)
        self.url = self._connection.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def upload(
        self,
        data: Any,
        y: Any = None,
        *,
        wait: bool = True,
        progress: files.Sent | None = None,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> Dataset:
        """Make a dataset of a path, an s3:// URL, bytes, an array, a sparse matrix or a data frame.

        Nothing is sent if the server has the same bytes, read with the same `options`.
        """
        arrays, options = _split(y, options)
        dataset = datasets.upload(self._connection, data, arrays, options, progress, idempotency_key)
        return dataset.wait() if wait else dataset

    def submit(
        self,
        data: Any,
        y: Any = None,
        *,
        read: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Job:
        """Queue a job on a dataset, or on anything that `upload` takes, read with the options `read`.

        The fields are those of the request, each by its name alone, as in `optserve.solve`.
        """
        return self._create(Job, data, y, read, idempotency_key, fields)

    def solve(self, data: Any, y: Any = None, **keywords: Any) -> Job:
        """Like `submit`, but wait until the job has ended. Ctrl-C cancels it."""
        return self.submit(data, y, **keywords).attend()

    def validate(
        self, data: Any, y: Any = None, *, read: Mapping[str, Any] | None = None, **fields: Any
    ) -> Json:
        """Check a job and say what would run, without running it."""
        body = self._body(Job.route, data, y, read, None, fields)
        return self._connection.call("POST", Job.route, query={"validate_only": True}, body=body)

    def compare(
        self,
        data: Any = None,
        y: Any = None,
        *,
        wait: bool = True,
        read: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Comparison:
        """Run `solvers=["gd", {"method": "fista", ...}]` on one problem, or compare `jobs=[...]`.

        For several datasets, give `datasets=[data, (X, y), ...]` in place of `data`.
        """
        if "datasets" in fields:
            fields["datasets"] = [self._compared(each, read or {}) for each in fields["datasets"]]
        comparison = self._create(Comparison, data, y, read, idempotency_key, fields)
        return comparison.attend() if wait else comparison

    def grade(
        self, data: Any, y: Any = None, *, solution: Any, read: Mapping[str, Any] | None = None, **fields: Any
    ) -> Grade:
        """The objective and proven gap of any tool's solution: {"coefficients": ..., "intercept": ...}.

        It may also be a fitted scikit-learn estimator, or a series or a dict of coefficients by name.
        """
        if hasattr(solution, "coef_"):
            solution = {name: getattr(solution, name) for name in _OF_AN_ESTIMATOR if hasattr(solution, name)}
        return self._create(Grade, data, y, read, None, {**fields, "solution": solution}).wait()

    def submit_batch(
        self,
        data: Any,
        y: Any = None,
        *,
        group_by: str | int,
        read: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Batch:
        """Queue one fit for each value of the column `group_by`."""
        return self._create(Batch, data, y, read, idempotency_key, {**fields, "group_by": group_by})

    def batch(self, id: str) -> Batch:
        return Batch.read(self._connection, id)

    def comparison(self, id: str) -> Comparison:
        return Comparison.read(self._connection, id)

    def job(self, id: str) -> Job:
        return Job.read(self._connection, id)

    def jobs(self, *, labels: Mapping[str, str] | None = None, **filters: Any) -> Iterator[Job]:
        """Newest first, by state, dataset, outcome, method, kind, loss, pool and labels."""
        chosen = {"label": [f"{name}={value}" for name, value in labels.items()]} if labels else {}
        return Job.listed(self._connection, **_plain(filters), **chosen)

    def dataset(self, id: str) -> Dataset:
        return Dataset.read(self._connection, id)

    def datasets(self) -> Iterator[Dataset]:
        return Dataset.listed(self._connection)

    def me(self) -> Json:
        """The `project` and the `scope` of this client's key."""
        return self._connection.call("GET", "/v1/me")

    def usage(self) -> Json:
        """The bytes that this client's project holds, and may hold."""
        return self._connection.call("GET", "/v1/usage")

    def items(self, path: str, /, **query: Any) -> Iterator[Json]:
        """Any other list, such as /v1/methods, /v1/pools or /v1/webhooks."""
        return pages(self._connection, path, **query)

    def call(self, method: str, path: str, /, body: object = None, **query: Any) -> Json:
        """Any other request, with the same retries and errors."""
        return self._connection.call(method, path, body=body, query=query)

    def form(self, route: str) -> Form:
        """The fields that this server takes when something is created at this route."""
        if route not in self._openapi["paths"]:
            raise NotFound(f"{self.url} has no route {route}; it may be older than this client")
        return (Form.of_query if route == Dataset.route else Form.of_body)(self._openapi, route)

    @cached_property
    def _openapi(self) -> Json:
        return self._connection.call("GET", "/openapi.json")

    def _compared(self, data: Any, read: Mapping[str, Any]) -> Mapping[str, Any]:
        if isinstance(data, Mapping) and "dataset" in data:
            return data
        dataset = self.upload(*data if isinstance(data, tuple) else [data], **read)
        return {"dataset": dataset, "problem": dataset.roles}

    def _upload_like(self, training: Dataset, data: Any, key: str | None) -> Dataset:
        data, y = data if isinstance(data, tuple) else (data, None)
        like = None if datasets.is_dataset(data) else training
        return self.upload(data, y, like=like, idempotency_key=key)

    def _create(
        self, kind: type[R], data: Any, y: Any, read: Mapping[str, Any] | None, key: str | None, fields: Json
    ) -> R:
        body = self._body(kind.route, data, y, read, key, fields)
        return kind(
            self._connection, self._connection.call("POST", kind.route, body=body, idempotency_key=key)
        )

    def _body(
        self, route: str, data: Any, y: Any, read: Mapping[str, Any] | None, key: str | None, fields: Json
    ) -> Json:
        arrays, fields = _split(y, fields)
        if data is not None:
            dataset = datasets.upload(self._connection, data, arrays, read or {}, idempotency_key=key).wait()
            fields = {"dataset": dataset.id, "problem": {}, **dataset.roles, **fields}
            if (held := fields.get("validation")) is not None:
                fields["validation"] = self._upload_like(dataset, held, key and f"{key}/validation")
        for name, none in (("lower", -math.inf), ("upper", math.inf)):
            if name in fields:
                fields[name] = _with_nulls(_plain(fields[name]), none)
        if isinstance(fields.get("start"), Job):
            fields["start"] = {"job": fields["start"].id}
        return self.form(route).fill(_plain(fields))


def _split(y: Any, given: Mapping[str, Any]) -> tuple[Json, Json]:
    """The arrays that have a value for each row, by their role, and the other keywords."""
    if y is not None:
        if given.get("target") is not None:
            raise InvalidInput("give either y or target", field="target")
        given = {**given, "target": y}
    arrays = {role: given[role] for role in _ROW_ROLES if _is_array(given.get(role))}
    return arrays, {name: value for name, value in given.items() if name not in arrays}


def _is_array(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str)


def _with_nulls(bounds: Any, none: float) -> Any:
    """JSON has no infinity, which is how the library is told that there is no bound."""
    if isinstance(bounds, Mapping):
        return {name: _with_nulls(bound, none) for name, bound in bounds.items()}
    bounds = bounds.tolist() if hasattr(bounds, "tolist") else bounds
    if isinstance(bounds, list | tuple):
        return [_with_nulls(bound, none) for bound in bounds]
    return None if bounds == none else bounds


def _plain(value: Any) -> Any:
    """With each resource as its id, each other reply as its JSON, and a series with names by name."""
    if hasattr(value, "iloc") and value.ndim == 1 and all(isinstance(name, str) for name in value.index):
        return value.to_dict()
    if isinstance(value, Reply):
        return value.id if isinstance(value, Resource) else value.json
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    return {name: _plain(part) for name, part in value.items()} if isinstance(value, Mapping) else value
