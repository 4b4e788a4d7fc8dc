"""The server's replies. Every field is an attribute, also those that are not declared here."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self
from urllib.parse import quote

from optserve_client.connection import Connection, Json
from optserve_client.errors import Failed, StillRunning

# Shorter than the time after which proxies give up on a request.
WAIT_SECONDS = 25.0

_UNFINISHED = ("queued", "running", "parsing")


class Reply:
    """`json` is the reply as it came."""

    _shown: ClassVar[tuple[str, ...]] = ()

    def __init__(self, json: Json) -> None:
        self.json = json

    if not TYPE_CHECKING:  # A type checker is to know only the declared fields.

        def __getattr__(self, name: str) -> Any:
            fields = vars(self).get("json", {})
            if name not in fields:
                raise AttributeError(f"this {type(self).__name__} has no {name}; it has {', '.join(fields)}")
            return fields[name]

    def __repr__(self) -> str:
        shown = (f"{name}={self.json[name]!r:.200}" for name in self._shown or self.json if name in self.json)
        return f"{type(self).__name__}({', '.join(shown)})"


class Result(Reply):
    _shown = ("outcome", "objective", "lower_bound", "gap", "method", "iterations", "message")

    outcome: str
    converged: bool
    message: str
    warnings: list[str]
    objective: float | None
    lower_bound: float | None
    gap: float | None
    iterations: int
    best_iteration: int
    method: str
    reason: str | None
    timings: dict[str, float]
    counters: dict[str, float]


class Solution(Reply):
    """An iterate. It has only the fields of its kind of problem."""

    iteration: int
    features: list[str]
    coefficients: list[Any]
    intercept: Any
    classes: list[Any]
    center: list[float]
    radius: float
    row_strategy: list[float]
    column_strategy: list[float]
    value: float


class Metric(Reply):
    iteration: int
    seconds: float
    objective: float | None
    gap: float | None


class Resource(Reply):
    """Something on the server that ends sooner or later."""

    route: ClassVar[str]
    _shown: ClassVar[tuple[str, ...]] = ("id", "state")

    id: str
    state: str
    error: str | None
    created_at: str

    def __init__(self, connection: Connection, json: Json) -> None:
        super().__init__(json)
        self._connection = connection

    @classmethod
    def read(cls, connection: Connection, id: str) -> Self:
        return cls(connection, connection.call("GET", f"{cls.route}/{quote(id, safe='')}"))

    @classmethod
    def listed(cls, connection: Connection, **query: Any) -> Iterator[Self]:
        return (cls(connection, item) for item in pages(connection, cls.route, **query))

    @property
    def ended(self) -> bool:
        return self.state not in _UNFINISHED

    def refresh(self, wait: float = 0.0) -> Self:
        """Read it again, after waiting up to `wait` seconds for it to end."""
        self.json = self._call("GET", wait=wait)
        return self

    def wait(self, timeout: float | None = None) -> Self:
        """Wait until it has ended. Raises `Failed` if it could not run, and `StillRunning` at the timeout."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not self.ended:
            self.refresh(max(0.0, min(WAIT_SECONDS, deadline - time.monotonic())))
            if not self.ended and time.monotonic() >= deadline:
                raise StillRunning(f"{self.id} is still {self.state} after {timeout} seconds")
        if self.state == "failed":
            raise Failed(f"{self.id} failed: {self.json.get('error')}", self.json)
        return self

    def delete(self) -> None:
        self._call("DELETE")

    def _route(self, part: str = "") -> str:
        return f"{self.route}/{self.id}{part}"

    def _call(self, method: str, part: str = "", **options: Any) -> Json:
        return self._connection.call(method, self._route(part), **options)


class Work(Resource):
    def cancel(self) -> Self:
        """Ask it to stop. `wait()` then gives what it had reached."""
        self.json = self._call("POST", "/cancel")
        return self

    def attend(self) -> Self:
        """Wait for it, and cancel it on Ctrl-C."""
        try:
            return self.wait()
        except KeyboardInterrupt:
            self.cancel()
            raise


class Output(Work):
    """Work that writes a file."""

    def download(self, to: str | os.PathLike[str]) -> Path:
        """Wait for the file, and save it."""
        return self._connection.download(self.wait()._route("/output"), to)


def pages(connection: Connection, path: str, /, **query: Any) -> Iterator[Any]:
    """The items of a list, read a page at a time as they are needed."""
    while True:
        page = connection.call("GET", path, query=query)
        yield from page["items"]
        if page["next"] is None:
            return
        query["after"] = page["next"]
