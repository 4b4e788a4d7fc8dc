"""Times what checkpoints cost a job, and how soon a cancelled job ends.

    python -m benchmarks.durability [--seconds 20]

Checkpoints are timed in this process, with a worker's saver and a folder in the temporary one.
"""

import argparse
import tempfile
import time

import numpy as np
from scipy import sparse

import optserve
from benchmarks.interfaces import served
from optserve import Progress
from optserve_client import Job
from optserve_store.blobs import Blobs
from optserve_worker.child.saving import Saver
from optserve_worker.protocol import Saving

# On `diagonal`, this improves for hours, with a state of a few vectors.
SLOW = {"loss": "squared", "intercept": False, "method": "fista", "standardize": False, "restart": False}


def diagonal(size: int) -> tuple[sparse.csr_array, np.ndarray]:
    return sparse.diags_array(np.logspace(0, -12, size)).tocsr(), np.ones(size)


def time_checkpoints(size: int, seconds: float) -> None:
    spent, sizes = 0.0, []

    def observe(progress: Progress) -> None:
        nonlocal spent
        began = time.perf_counter()
        if saved := saver.take(progress):
            sizes.append(blobs.size(saved[1]))
            blobs.delete(saved[1])
        spent += time.perf_counter() - began

    with tempfile.TemporaryDirectory() as folder:
        saver = Saver(blobs := Blobs(folder), Saving("checkpoints/job", 1.0))
        result = optserve.solve(*diagonal(size), **SLOW, max_seconds=seconds, observer=observe)
    print(
        f"{size:>9,} variables: {len(sizes)} checkpoints of {max(sizes, default=0) / 1e6:.2f} MB "
        f"add {spent / result.timings['solve']:.1%}"
    )


def time_cancel(name: str, job: Job) -> None:
    while not job.refresh(0.1).progress:
        pass
    began = time.perf_counter()
    result = job.cancel().wait().result
    took = time.perf_counter() - began
    print(f"cancel, {name}: {took:.2f} s; iterate {result.best_iteration}, gap {result.gap}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="of each job that is checkpointed")
    seconds = parser.parse_args().seconds
    for size in (1000, 30_000, 300_000):
        time_checkpoints(size, seconds)
    with served() as (client, _):
        time_cancel("short iterations", client.submit(*diagonal(100), **SLOW, max_seconds=60))
        X = sparse.random_array((20_000, 8000), density=0.002, format="csr", rng=0)
        y = np.arange(X.shape[0]) % 2
        time_cancel("a long iteration", client.submit(X, y, loss="logistic", l2=1e-6, method="newton"))


if __name__ == "__main__":
    main()
