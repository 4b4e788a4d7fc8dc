"""Logistic regression on real MPI ranks: rounds, speed-up, a race with Spark, and a projection.

    python -m benchmarks.cluster DATA_FOLDER [rounds] [speed] [spark] [--problems covtype dense]

Every rank has one thread and a random shard. l2 is 1 / rows, there is an intercept, and the tolerance is
1e-6. Our times and rounds include the input checks and the proof. The peers are stopped by an oracle, at
their first iterate within the tolerance, and pay for no proof.
It needs the extra `cluster`; `spark` needs pyspark and Java.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import optserve
from benchmarks import datasets
from benchmarks.tasks import ACCURACY, Task
from optserve import partitions, spec

REPEATS = 7
SPARK_ITERATIONS = 300
GROWTH = 500  # The projection is for this many times the rows, so that 1,000 nodes hold what 2 did.
LATENCIES = (10e-6, 100e-6, 1e-3)  # Of one hop.
BANDWIDTH = 1.25e9  # Bytes a second.

Run = dict[str, float]


def save(name: str, data: Path, folder: Path) -> None:
    X, y = datasets.ill_conditioned(500_000, 100, 1e4) if name == "dense" else datasets.binary(name, data)
    np.save(folder / "y.npy", y)
    if sparse.issparse(X):
        sparse.save_npz(folder / "X.npz", X, compressed=False)
    else:
        np.save(folder / "X.npy", X)


def load(folder: Path) -> Task:
    y, dense = np.load(folder / "y.npy"), folder / "X.npy"
    X = np.load(dense, mmap_mode="r") if dense.exists() else sparse.load_npz(folder / "X.npz")
    return Task(X, y, "logistic", l2=1 / len(y))


def as_rank(folder: Path, method: str, repeats: int) -> None:
    """The first rank prints the median run, by the slowest rank's time. A first run warms up."""
    from mpi4py import MPI

    from optserve.mpi import MpiComm

    comm, task, runs = MpiComm(MPI.COMM_WORLD), load(folder), []
    rows = partitions.rows("random", len(task.y), comm.rank, comm.size)
    X, y = task.X[rows], task.y[rows]
    for _ in range(1 + repeats):
        comm.total(0)
        began = time.perf_counter()
        result = optserve.solve(X, y, loss="logistic", l2=task.l2, method=method, threads=1, comm=comm)
        seconds = float(comm.largest(time.perf_counter() - began))
        if result.outcome != "optimal":
            raise RuntimeError(result.message)
        within = dict(next(metric for metric in result.metrics if metric.gap <= ACCURACY).counters)
        within["rounds"] = within.get("rounds", 0) - within.get("certificate_rounds", 0)
        within["certificate_passes"] = 0.0
        compute = result.timings.get("compute", seconds)
        runs.append({**result.counters, "seconds": seconds, "compute": compute, "within": within})
    if comm.rank == 0:
        print(json.dumps(sorted(runs[-repeats:], key=lambda run: run["seconds"])[repeats // 2]))


def on_ranks(folder: Path, ranks: int, method: str, repeats: int = 0) -> Any:
    launcher = [
        str(Path(sys.executable).with_name("mpiexec")),
        "-n",
        str(ranks),
        sys.executable,
        "-m",
        "mpi4py",
    ]
    command = [*launcher, "-m", "benchmarks.cluster", str(folder), "--rank", method, str(repeats)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def rounds(folder: Path) -> None:
    for ranks in (2, 8):
        auto, lbfgs = (on_ranks(folder, ranks, method) for method in ("auto", "lbfgs"))
        reached = lbfgs["within"]["rounds"]
        print(
            f"  {ranks} ranks: auto {auto['rounds']} rounds and {auto['bytes_sent'] / 1e3:.0f} kB; lbfgs "
            f"{reached} to get there ({reached / auto['rounds']:.1f}x), {lbfgs['rounds']} to prove it"
        )
    for method in ("dane", "giant", "disco"):
        run = on_ranks(folder, 8, method)
        print(
            f"  8 ranks: {method} {run['rounds']} rounds, {run['certificate_rounds']} of them for the proof"
        )


def speed(folder: Path) -> None:
    one, two = (on_ranks(folder, ranks, "auto", REPEATS) for ranks in (1, 2))
    lbfgs = on_ranks(folder, 2, "lbfgs", 1)
    print(
        f"  auto: one rank {one['seconds']:.3f} s, two {two['seconds']:.3f} s "
        f"({one['seconds'] / two['seconds']:.2f}x), of which {two['compute']:.3f} s computing"
    )
    print(f"  passes: one rank {passes(one):.1f}, two {passes(two):.1f}")
    for name, run, counts in (("auto", two, two), ("lbfgs", lbfgs, lbfgs["within"])):
        pass_seconds = run["compute"] / passes(run)
        print(
            f"  {name}: {counts['rounds']} rounds, {passes(counts):.1f} passes of {pass_seconds * 1e3:.1f} ms"
        )
        for latency in LATENCIES:
            times = (
                f"{nodes}: {projected(counts, pass_seconds, nodes, latency):.3g} s" for nodes in (8, 64, 1000)
            )
            print(f"    projected at {latency * 1e6:g} us a hop, by nodes: {', '.join(times)}")


def passes(counts: Run) -> float:
    return counts["passes"] + counts["certificate_passes"]


def projected(counts: Run, pass_seconds: float, nodes: int, latency: float) -> float:
    """From a run on two ranks. An all-reduce takes log2(nodes) hops, and sends its message twice."""
    setting_up = 8 * 16 * 4 * nodes  # The few messages with a slot for each rank.
    return (
        passes(counts) * pass_seconds * 2 * GROWTH / nodes
        + counts["rounds"] * math.ceil(math.log2(nodes)) * latency
        + 2 * (counts["bytes_sent"] + setting_up) / BANDWIDTH
    )


def spark_rows(folder: Path, part: int) -> Iterator[tuple[float, Any]]:
    from pyspark.ml.linalg import Vectors

    task = load(folder)
    X, width = task.X, task.X.shape[1]
    for i in partitions.rows("random", len(task.y), part, 2):
        if sparse.issparse(X):
            span = slice(X.indptr[i], X.indptr[i + 1])
            yield float(task.y[i] > 0), Vectors.sparse(width, X.indices[span], X.data[span])
        else:
            yield float(task.y[i] > 0), Vectors.dense(X[i])


def spark(folder: Path) -> None:
    """A short fit warms the JVM. A long one is then charged only for its share up to the tolerance."""
    from pyspark.ml.classification import LogisticRegression
    from pyspark.sql import SparkSession

    task = load(folder)
    _, goal = task.goal()
    os.environ.update(OPENBLAS_NUM_THREADS="1", PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    builder = SparkSession.builder.master("local[2]").config("spark.driver.memory", "6g")
    builder = builder.config("spark.ui.enabled", "false").config("spark.ui.showConsoleProgress", "false")
    with builder.getOrCreate() as session:
        rows = session.sparkContext.parallelize([0, 1], 2).flatMap(partial(spark_rows, folder))
        frame = rows.toDF(["label", "features"]).cache()
        frame.count()
        model = partial(LogisticRegression, regParam=task.l2, standardization=False, tol=0.0)
        model(maxIter=20).fit(frame)
        began = time.perf_counter()
        fitted = model(maxIter=SPARK_ITERATIONS).fit(frame)
        seconds, version = time.perf_counter() - began, session.version
        history = np.array(fitted.summary.objectiveHistory)
        last = task.objective((fitted.coefficients.toArray(), fitted.intercept))
    if not math.isclose(last, history[-1], rel_tol=1e-9):
        raise RuntimeError(f"Spark solved another problem: its objective is {history[-1]}, and ours {last}")
    needed = int(np.argmax(history <= goal)) or len(history) - 1
    seconds *= needed / (len(history) - 1)
    ours = on_ranks(folder, 2, "auto", REPEATS)["seconds"]
    short = "" if last <= goal else f", which left a gap of {last / goal - 1 + ACCURACY:.1g}"
    print(f"  Spark {version}: {seconds:.1f} s for {needed} iterations{short}")
    print(f"  auto on two ranks: {ours:.3f} s ({seconds / ours:.0f}x)")


def main() -> None:
    parts = {"rounds": rounds, "speed": speed, "spark": spark}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that has covtype")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--problems", nargs="+", default=["covtype", "dense"])
    parser.add_argument("--rank", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank:
        return as_rank(options.data, options.rank[0], int(options.rank[1]))
    chosen = [parts[spec.choice("part", part, parts)] for part in options.parts or parts]
    for name in options.problems:
        with tempfile.TemporaryDirectory() as folder:
            save(name, options.data, Path(folder))
            print(name, flush=True)
            for part in chosen:
                part(Path(folder))
    return None


if __name__ == "__main__":
    main()
