"""Times requests against a running server, from sending to holding the result.

    OPTSERVE_URL=http://127.0.0.1:8000 OPTSERVE_API_KEY=... python benchmarks/round_trip.py [a9a.gz]

The file, if given, is LIBSVM data with two classes; it is fitted by logistic regression with
l2 = 1/n. The client keeps its connection open, and deletes what it creates.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx

Json = dict[str, Any]

TINY_TABLE = b"x,y\n1,2\n2,3\n3,5\n4,9\n"
WARM_UP = 3


def measure(label: str, request: Callable[[], httpx.Response], repeats: int) -> list[Json]:
    seconds, replies = [], []
    for _ in range(WARM_UP + repeats):
        started = time.perf_counter()
        replies.append(request().raise_for_status().json())
        seconds.append(time.perf_counter() - started)
    deciles = statistics.quantiles(seconds[WARM_UP:], n=10, method="inclusive")
    line = f"{label:34} {deciles[4] * 1e3:8.1f} {deciles[8] * 1e3:8.1f}"
    if "result" in replies[0]:
        assert all(reply["result"]["outcome"] == "optimal" for reply in replies), replies[-1]
        for part in ("queue", "load", "solve"):
            line += f" {statistics.median(reply['result']['timings'][part] for reply in replies) * 1e3:7.1f}"
    print(line, flush=True)
    return replies


def upload_and_fit(client: httpx.Client, name: str, file: bytes, problem: Json, repeats: int) -> None:
    datasets = measure(
        f"{name}: upload to ready", lambda: client.post("/v1/datasets", content=file), max(2, repeats // 5)
    )
    assert datasets[0]["state"] == "ready", datasets[0]["error"]
    spec = {"dataset": datasets[0]["id"], "problem": problem | {"l2": 1 / datasets[0]["rows"]}}
    jobs = measure(f"{name}: submit to result", lambda: client.post("/v1/jobs", json=spec), repeats)
    for kind, created in (("jobs", jobs), ("datasets", datasets)):
        for item in created:
            client.delete(f"/v1/{kind}/{item['id']}").raise_for_status()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--repeats", type=int, default=100)
    arguments = parser.parse_args()
    url = os.environ.get("OPTSERVE_URL", "http://127.0.0.1:8000")
    headers = {"Authorization": f"Bearer {os.environ['OPTSERVE_API_KEY']}", "Prefer": "wait=600"}
    print(f"{'milliseconds':34} {'median':>8} {'90%':>8} {'queue':>7} {'load':>7} {'solve':>7}")
    with httpx.Client(base_url=url, headers=headers, timeout=None, trust_env=False) as client:
        measure("health check", lambda: client.get("/healthz"), arguments.repeats)
        upload_and_fit(client, "4 rows", TINY_TABLE, {"loss": "squared", "target": "y"}, arguments.repeats)
        if path := arguments.file:
            upload_and_fit(client, path.name, path.read_bytes(), {"loss": "logistic"}, arguments.repeats)


if __name__ == "__main__":
    main()
