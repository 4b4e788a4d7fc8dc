"""Races `device="gpu"` against L-BFGS on the same GPU, and against our own CPU path, to 1e-6.

python -m benchmarks.gpu [--tasks dense] [--skip cpu peers] [--patience 30]

It needs cuML, PyTorch, JAX and optax, each built for CUDA, and the dataset-fashion-mnist package.
"""

import argparse
import statistics
import time
import warnings
from functools import partial

import cupy as cp
import numpy as np
from scipy import sparse

import optserve
from benchmarks import datasets, gpu_peers
from benchmarks.tasks import ACCURACY, Task
from optserve import devices
from optserve.losses.classification import Logistic
from optserve.matrices import Targets


def labelled(X, z, rng):
    y = cp.where(rng.random(len(z)) < 1 / (1 + cp.exp(-z)), 1.0, -1.0).get()
    return Task(X, y, "logistic", l2=1 / len(y))


def dense(rows, columns, condition):
    """As `datasets.ill_conditioned`, but drawn on the device, which is quicker."""
    rng = cp.random.default_rng(0)
    rotation = cp.linalg.qr(rng.standard_normal((columns, columns)))[0]
    mixing = cp.asarray(np.geomspace(1, condition**-0.5, columns))[:, None] * rotation
    X = rng.standard_normal((rows, columns)) @ mixing
    return labelled(X.get(), X @ rng.standard_normal(columns), rng)


def categories(rows, fields, most_levels):
    """One-hot fields of 10 levels and up, whose frequencies fall as 1 / rank, as in logs of clicks."""
    rng, levels = cp.random.default_rng(0), np.geomspace(10, most_levels, fields).astype(np.int32)
    ranks = (cp.asarray(levels + 1.0) ** rng.random((rows, fields))).astype(np.int32) - 1
    columns = ranks + cp.asarray(np.cumsum(levels) - levels, np.int32)
    z = rng.standard_normal(int(levels.sum()))[columns].sum(axis=1) / 3 - 1
    parts = np.ones(columns.size), columns.ravel().get(), np.arange(0, columns.size + 1, fields, np.int32)
    return labelled(sparse.csr_array(parts, shape=(rows, levels.sum())), z, rng)


TASKS = {
    "dense logistic": partial(dense, 2_000_000, 500, 1e4),
    "Fashion-MNIST softmax": lambda: Task(*datasets.fashion(), "softmax", l2=1 / 60_000),
    "sparse logistic, narrow": partial(categories, 5_000_000, 30, 700),
    "sparse logistic, wide": partial(categories, 5_000_000, 30, 30_000),
}


def median_seconds(call, repeats):
    """After one call to warm up."""
    call()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def solved(task, X, device, **options):
    result = optserve.solve(X, task.y, loss=task.loss, l2=task.l2, device=device, **options)
    assert result.outcome == "optimal", result.message
    return result


def objective_on_device(task):
    """In plain CuPy and float64, with no code of optserve's."""
    from cupyx.scipy import sparse as device_sparse

    X, y = (device_sparse.csr_matrix if sparse.issparse(task.X) else cp.asarray)(task.X), cp.asarray(task.y)

    def objective(x):
        x = cp.asarray(x)
        Z = X @ x[:-1] + x[-1]
        if task.loss == "softmax":
            Z -= Z[cp.arange(len(y)), y][:, None]
        losses = cp.log(cp.exp(Z).sum(axis=1)) if task.loss == "softmax" else cp.logaddexp(0, -y * Z[:, 0])
        return float(losses.mean() + task.l2 / 2 * (x[:-1] ** 2).sum())

    return objective


def as_table(result):
    return np.vstack([np.atleast_2d(result.coefficients).T, np.atleast_1d(result.intercept)])


def bandwidth(task, resident):
    """The fused pass as a method sees it, with its copies and its wait, beside a copy within the device."""
    source, wait = cp.random.default_rng(0).random(2**29), cp.cuda.runtime.deviceSynchronize
    copy = cp.empty_like(source)
    copying = 2 * source.nbytes / median_seconds(lambda: (cp.copyto(copy, source), wait()), 20)
    w = np.random.default_rng(0).standard_normal(resident.width)
    sweep = partial(resident.sweep, Logistic().loop(), Targets(task.y), w, 0.0, resident.row_buffer())
    reading = task.X.nbytes / median_seconds(sweep, 20)
    print(
        f"  the fused pass reads {reading / 1e9:,.0f} GB/s: {reading / copying:.0%} of {copying / 1e9:,.0f}"
    )


def race(name, task, options):
    """A row of the table."""
    print(f"{name}, {task.X.shape[0]:,} x {task.X.shape[1]:,}", flush=True)
    resident, objective = optserve.to_gpu(task.X), objective_on_device(task)
    if task.loss == "logistic" and not sparse.issparse(task.X):
        bandwidth(task, resident)
    best, result = solved(task, resident, "gpu", tolerance=ACCURACY / 100), solved(task, resident, "gpu")
    goal = objective(as_table(best)) * (1 + ACCURACY)
    assert best.lower_bound <= objective(as_table(result)) <= goal
    ours = median_seconds(partial(solved, task, resident, "gpu"), 5)
    copied = median_seconds(partial(solved, task, task.X, "gpu"), 3)
    print(f"  optserve: {ours * 1000:,.1f} ms by {result.method}, in {result.counters['passes']:.0f} passes")
    cpu, peers = np.nan, {"none": (np.nan, True)} if "peers" in options.skip else {}
    if "cpu" not in options.skip:
        on_cpu = solved(task, task.X, "cpu")
        assert best.lower_bound <= objective(as_table(on_cpu)) <= goal
        cpu = on_cpu.timings["solve"]
    del resident
    cp.get_default_memory_pool().free_all_blocks()
    for peer, precision in ((p, kind) for p in gpu_peers.PEERS for kind in ("float32", "float64")):
        if "peers" not in options.skip:
            patience = min([options.patience * ours, *(seconds for seconds, _ in peers.values())])
            prepare, timed = gpu_peers.PEERS[peer]
            seconds, reached = timed(prepare(task, precision), objective, goal, patience)
            peers[f"{peer}, {precision}"] = seconds, reached
            cp.get_default_memory_pool().free_all_blocks()
            print(f"  {peer}, {precision}: {'' if reached else 'over '}{seconds * 1000:,.0f} ms", flush=True)
    fastest = min(peers, key=lambda peer: (not peers[peer][1], peers[peer][0]))
    (seconds, reached), times = peers[fastest], (f"{1000 * each:,.0f}" for each in (ours, copied, cpu))
    over = "" if reached else "over "
    return [name, *times, fastest, f"{over}{1000 * seconds:,.0f}", f"{over}{seconds / ours:.1f}x"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=[""], help="only those whose names have one of these")
    parser.add_argument("--skip", nargs="+", choices=["cpu", "peers"], default=[])
    parser.add_argument("--patience", type=float, default=30, help="a peer stops at so many times our time")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(devices.probe()[0])
    rows = [race(name, TASKS[name](), options) for name in TASKS if any(t in name for t in options.tasks)]
    print("\n| Problem | Resident, ms | With the copy | On the CPU | Fastest peer | Peer, ms | Ratio |")
    print("|---|---|---|---|---|---|---|", *(f"| {' | '.join(row)} |" for row in rows), sep="\n")


if __name__ == "__main__":
    main()
