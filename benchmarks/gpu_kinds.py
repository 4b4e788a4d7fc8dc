"""Times `device="gpu"` against our own CPU path, on a large network, ball, game and set of sites.

python -m benchmarks.gpu_kinds [--cases ball] [--scale 0.1]
"""

import argparse
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import optserve


def normal(rows, columns):
    X = np.empty((rows, columns))
    with ThreadPoolExecutor() as pool:
        parts = enumerate(np.array_split(X, 32))
        list(pool.map(lambda part: np.random.default_rng(part[0]).standard_normal(out=part[1]), parts))
    return X


def solved(X, device, y=None, **options):
    began = time.perf_counter()
    result = optserve.solve(X, y, device=device, **options)
    seconds = time.perf_counter() - began - result.timings["compile"]
    return seconds, f"{result.outcome} {result.objective:.7g} in {result.iterations}"


def network(scale):
    X = normal(int(60_000 * scale), 784)
    y = np.tanh(X @ normal(784, 10) / 28).argmax(axis=1)
    return X, partial(solved, y=y, kind="mlp", hidden=(256,), l2=1e-4, max_iterations=20)


def ball(scale):
    return normal(int(500_000 * scale), 500), partial(solved, kind="enclosing_ball")


def game(side, tolerance, scale):
    side = int(side * scale)
    return normal(side, side), partial(solved, kind="game", tolerance=tolerance, max_seconds=8)


def neighbors(scale):
    X = normal(int(505_000 * scale), 128)
    queries, indexes = X[: len(X) // 101], {}

    def queried(sites, device):
        if device not in indexes:
            indexes[device] = optserve.solve(sites, kind="neighbors", device=device).index
        began = time.perf_counter()
        found = indexes[device].query(queries, 10)
        return time.perf_counter() - began, f"sum of distances {found.distances.sum():.15g}"

    return X[len(queries) :], queried


CASES = {
    "mlp, 20 steps": network,
    "ball": ball,
    "game to 1e-4": partial(game, 12_000, 1e-4),
    "game to 1e-9": partial(game, 2500, 1e-9),
    "neighbours, queries": neighbors,
}


def compared(X, run):
    """Each side's second run, with the data in place."""
    (cpu, on_cpu), (gpu, on_gpu) = (
        [run(given, device) for _ in range(2)][-1]
        for given, device in ((X, "cpu"), (optserve.to_gpu(X), "gpu"))
    )
    return f"{len(X):,} x {X.shape[1]:,} | {cpu:.3f} | {gpu:.3f} | {cpu / gpu:.1f}x | {on_cpu} | {on_gpu}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=[""], help="the start of each one's name")
    parser.add_argument("--scale", type=float, default=1.0)
    arguments = parser.parse_args()
    print("| Case | Data | CPU, s | GPU, s | Gain | CPU's answer | GPU's answer |\n" + "|---" * 7 + "|")
    for name, case in CASES.items():
        if name.startswith(tuple(arguments.cases)):
            try:
                print(f"| {name} | {compared(*case(arguments.scale))} |", flush=True)
            except Exception:
                traceback.print_exc()


if __name__ == "__main__":
    main()
