"""Throwaway servers for the benchmarks, and a client that is light enough to share their cores."""

import http.client
import io
import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from optserve_store.settings import Settings
from tests.service.backing import Postgres
from tests.service.stack import KEY, Json, Stack


@contextmanager
def server(*, embedded: bool = False, **settings: object) -> Iterator[Stack]:
    """`optserve serve`, or an API and a worker on a PostgreSQL and a Redis of their own."""
    usual = {name: Settings.model_fields[name].default for name in ("concurrency", "cancel_grace_seconds")}
    with ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="optserve-bench-")))
        postgres = None if embedded else held.enter_context(closing(Postgres()))
        stack = held.enter_context(closing(Stack(folder, postgres, **usual | settings)))
        stack.start()
        yield stack


class Caller:
    """One connection, kept open. Each request waits for its work to end."""

    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port)

    def send(self, method: str, path: str, body: bytes | io.IOBase | None = None) -> bytes:
        self._connection.request(method, path, body, {"Authorization": f"Bearer {KEY}", "Prefer": "wait=600"})
        reply = self._connection.getresponse()
        content = reply.read()
        if reply.status >= 300:
            raise RuntimeError(content.decode())
        return content

    def post(self, path: str, body: Any) -> Json:
        return json.loads(
            self.send("POST", path, json.dumps(body).encode() if isinstance(body, dict) else body)
        )

    def solve(self, spec: Json) -> tuple[float, Json]:
        """The seconds from sending a job to holding its proven result, and the job."""
        began = time.perf_counter()
        job = self.post("/v1/jobs", spec)
        seconds = time.perf_counter() - began
        if (job["result"] or {}).get("outcome") != "optimal":
            raise RuntimeError(job["error"] or job["result"])
        return seconds, job

    def close(self) -> None:
        self._connection.close()
