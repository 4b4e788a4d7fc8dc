"""What storing metrics and iterates adds to solves of a second or two.

    python -m benchmarks.storing [--embedded]

It is all the time from submit to result beyond the solver's own clock, which stands still for the trace.
So it includes the round trip, checkpoints, and the state that a job keeps when its time is up.
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from contextlib import closing

import numpy as np
from scipy import sparse

from benchmarks.served import problem_of, upload
from benchmarks.serving import Caller, server
from benchmarks.tasks import Task
from tests.service.stack import Json

SECONDS = 1.5
# Rows, columns, and the entries of a row.
SHAPES = [(30_000, 120, 14), (4_000, 2_000, 2_000), (15_000, 60_000, 80), (20_000, 1_000_000, 200)]
GAMES = [50, 500]  # Their iterations are the quickest, and never stall.


def cases() -> Iterator[tuple[Task, Json]]:
    """Each is still at work after a second."""
    rng = np.random.default_rng(0)
    for side in GAMES:
        task = Task(rng.standard_normal((side, side)), np.zeros(side), "squared")
        yield task, {"problem": {"kind": "game"}, "solver": {"method": "primal-dual"}}
    for rows, columns, entries in SHAPES:
        X = sparse.random_array((rows, columns), density=entries / columns, format="csr", rng=rng)
        task = Task(X.toarray() if entries == columns else X, rng.choice([-1, 1], rows), "hinge", l2=1e-12)
        yield task, {"problem": problem_of(task), "solver": {"method": "subgradient"}}


def report(caller: Caller, task: Task, spec: Json, repeats: int) -> None:
    spec = spec | {"dataset": upload(caller, task)}
    caller.post("/v1/jobs", spec | {"stop": {"max_iterations": 30, "max_seconds": SECONDS}})
    shares = []
    for _ in range(repeats):
        began = time.perf_counter()
        job = caller.post("/v1/jobs", spec | {"stop": {"max_seconds": SECONDS, "tolerance": 1e-15}})
        seconds = job["result"]["timings"]["solve"]
        shares.append((time.perf_counter() - began) / seconds - 1)
    (rows, columns), each = task.X.shape, 1e3 * seconds / job["result"]["iterations"]
    print(
        f"| {rows:,} x {columns:,} | {seconds:.1f} | {each:.3f} | {statistics.median(shares):.1%} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--embedded", action="store_true", help="time `optserve serve`, not a deployment")
    options = parser.parse_args()
    print("| Data | Solve, s | An iteration, ms | Added |\n|---|---|---|---|")
    with server(embedded=options.embedded) as stack, closing(Caller(stack.port)) as caller:
        for task, spec in cases():
            report(caller, task, spec, options.repeats)


if __name__ == "__main__":
    main()
