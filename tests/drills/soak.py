"""Runs jobs in a row, and watches each process's memory, threads and files: `python -m tests.drills.soak`.

It exits with 1 if any of them grows.
"""

import argparse
import sys
from collections import deque
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from tests.service.backing import Postgres
from tests.service.conftest import STACKS, started
from tests.service.examples import FIT_B, TABLE_B
from tests.service.stack import Stack

MIB = 2**20
# Small caches fill, and pools of threads and connections come and go.
SLACK_BYTES, SLACK_COUNT = 4 * MIB, 6
SAMPLES, JOBS_PER_DATASET, DATASETS_KEPT = 5, 10, 10
SETTINGS = {"sweep_seconds": 2, "log_level": "warning"}


class Reading(NamedTuple):
    memory: int  # Resident, less the files that are mapped.
    threads: int
    files: int

    @classmethod
    def of(cls, process: psutil.Process) -> "Reading":
        memory = process.memory_info()
        return cls(memory.rss - getattr(memory, "shared", 0), process.num_threads(), process.num_fds())


def soak(stack: Stack, jobs: int) -> dict[str, list[Reading]]:
    """Each process's readings, after each fifth of the jobs. The first fifth is to warm up."""
    client, datasets, readings = stack.client, deque(), {}
    for number in range(jobs):
        if is_new := number % JOBS_PER_DATASET == 0:
            datasets.append(client.upload(f"{TABLE_B}5,{number}\n"))
        if len(datasets) > DATASETS_KEPT:
            client.delete(f"/v1/datasets/{datasets.popleft()['id']}").raise_for_status()
        job = client.submit(datasets[-1], FIT_B | {"l2": 1 / (1 + number)}, labels={"number": str(number)})
        assert job["result"]["outcome"] == "optimal", job
        if is_new:
            for part in "solution", "metrics?max_points=50", "events":
                client.get(f"/v1/jobs/{job['id']}/{part}").raise_for_status()
            client.call("POST", f"/v1/jobs/{job['id']}/predict", json={"rows": [{"x": 1}]})
        if (number + 1) % (jobs // SAMPLES) == 0:
            servers = {"api": stack.api, "worker": stack.worker} if stack.postgres else {"serve": stack.api}
            # By its id, so that a solver which was replaced does not pass for one that stayed flat.
            solvers = {f"solver {each.pid}": each for each in stack.worker.children()}
            for name, process in (servers | solvers).items():
                readings.setdefault(name, []).append(Reading.of(process))
    return readings


def growing(readings: dict[str, list[Reading]]) -> list[str]:
    slack = Reading(SLACK_BYTES, SLACK_COUNT, SLACK_COUNT)
    return [
        f"{name}: {what}"
        for name, series in readings.items()
        for what, first, last, allowed in zip(Reading._fields, series[0], series[-1], slack, strict=True)
        if last - first > allowed or len(series) < SAMPLES
    ]


def table(readings: dict[str, list[Reading]]) -> str:
    def cell(each: Reading) -> str:
        return f"{each.memory / MIB:8.1f} {each.threads:3} {each.files:3}"

    lines = (f"{name:14}" + " |".join(map(cell, series)) for name, series in readings.items())
    return "\n".join(["MiB, threads and open files, after each fifth of the jobs", *lines])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--form", choices=STACKS, default="deployed")
    parser.add_argument("--jobs", type=int, default=10_000)
    options = parser.parse_args()
    with ExitStack() as held:
        postgres = held.enter_context(closing(Postgres())) if options.form == "deployed" else None
        folder = Path(held.enter_context(TemporaryDirectory()))
        found = soak(held.enter_context(started(folder, postgres, **SETTINGS)), options.jobs)
    print(table(found), f"Growing: {', '.join(growing(found)) or 'nothing'}", sep="\n")
    sys.exit(bool(growing(found)))
