"""Submit to result through HTTP, on an uploaded dataset, beside the same solve in the library.

python -m benchmarks.served FOLDER [--suite headline] [--tasks a9a] [--embedded]
"""

import argparse
import importlib
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.serving import Caller, server
from benchmarks.tasks import Task

REPEAT_SECONDS = 3  # Solves are repeated no further once they have taken this long.


@dataclass(frozen=True)
class Served:
    seconds: float  # From sending the job to holding its proven result.
    solve: float  # Of those, on the solver's clock.
    solution: float  # Then, to fetch the coefficients.


def upload(caller: Caller, task: Task) -> str:
    X = task.X
    arrays = {"X": X}
    if sparse.issparse(X):
        arrays = {"format": "csr", "shape": X.shape, "data": X.data, "indices": X.indices, "indptr": X.indptr}
    with tempfile.TemporaryFile() as file:
        np.savez(file, y=task.y, **arrays)
        file.seek(0)
        dataset = caller.post("/v1/datasets", file)
    if dataset["state"] != "ready":
        raise RuntimeError(dataset["error"])
    return dataset["id"]


def problem_of(task: Task) -> dict[str, object]:
    return {"loss": task.loss, "l2": task.l2, "l1": task.l1, "intercept": task.intercept, **task.parameters}


def through(port: int, task: Task, repeats: int = 7) -> Served:
    """Medians, after a first job that is not counted. The server is one from `serving.server`."""
    with closing(Caller(port)) as caller:
        spec, runs = {"dataset": upload(caller, task), "problem": problem_of(task)}, []

        def run() -> None:
            seconds, job = caller.solve(spec)
            began = time.perf_counter()
            caller.send("GET", f"/v1/jobs/{job['id']}/solution")
            runs.append((seconds, job["result"]["timings"]["solve"], time.perf_counter() - began))

        _repeated(run, repeats)
        caller.send("DELETE", f"/v1/datasets/{spec['dataset']}")
    return Served(*map(statistics.median, zip(*runs[1:], strict=True)))


def _repeated(run: Callable[[], object], repeats: int) -> list[float]:
    run()
    seconds: list[float] = []
    while len(seconds) < repeats and sum(seconds) < REPEAT_SECONDS:
        began = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - began)
    return seconds


def report(name: str, task: Task, port: int, repeats: int) -> None:
    library = statistics.median(_repeated(task.solve, repeats))
    served = through(port, task, repeats)
    figures = library, served.seconds, served.seconds - served.solve, served.solution
    print(f"| {name} | {' | '.join(f'{1e3 * seconds:,.1f}' for seconds in figures)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds the data that docs/performance.md lists")
    parser.add_argument("--suite", default="headline")
    parser.add_argument("--tasks", nargs="+", default=[""], help="only those whose names have one of these")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--embedded", action="store_true", help="time `optserve serve`, not a deployment")
    options = parser.parse_args()
    tasks = importlib.import_module(f"benchmarks.suites.{options.suite}").TASKS
    print("| Problem | Library, ms | Submit to result | Of that, outside the solve | Fetching the solution |")
    print("|---|---|---|---|---|")
    with server(embedded=options.embedded) as stack:
        for name in (name for name in tasks if any(part in name for part in options.tasks)):
            report(name, tasks[name](options.folder), stack.port, options.repeats)


if __name__ == "__main__":
    main()
