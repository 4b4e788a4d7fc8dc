"""Races exact neighbour queries against scikit-learn's trees and brute force, and FAISS's flat index.

python -m benchmarks.neighbors [--sites 50000] [--queries 1000] [--data flat-2] [--methods site-lists]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import faiss
import numpy as np
from sklearn.neighbors import NearestNeighbors

import optserve

COLUMNS = 384
KS = (1, 10, 100)
TREE_SECONDS = 0.5  # A tree's time grows with the number of queries, so it gets only this many's worth.


def manifold(rng, count, dimension, *, bend=0.0, noise=0.0):
    """A cube, laid flat among the columns or bent by random waves. A column's spread is about 1."""
    points = rng.random((count, dimension)) @ rng.standard_normal((dimension, COLUMNS))
    if bend:
        points = np.sin(bend * points / np.sqrt(dimension) + rng.uniform(0, 2 * np.pi, COLUMNS))
    points /= points.std(axis=0).mean()
    return points + noise * rng.standard_normal(points.shape) if noise else points


DATA = {
    "flat-2": partial(manifold, dimension=2),
    "flat-10": partial(manifold, dimension=10),
    "bent-3": partial(manifold, dimension=3, bend=6),
    "bent-10": partial(manifold, dimension=10, bend=3),
    "noisy-3": partial(manifold, dimension=3, bend=3, noise=0.1),
    "noisy-8": partial(manifold, dimension=8, noise=0.1),
    "gaussian": lambda rng, count: rng.standard_normal((count, COLUMNS)),
}


def timed(work: Callable[[], object], repeats: int = 1):
    seconds = []
    for _ in range(repeats):
        time.sleep(0.05)  # Lets the last entrant's idle threads stop spinning.
        began = time.perf_counter()
        value = work()
        seconds.append(time.perf_counter() - began)
    return min(seconds), value


def tree_seconds(tree, queries, k):
    """For all the queries, from as many as fit in the time allowed."""
    first, _ = timed(lambda: tree.kneighbors(queries[:8], k))
    some = queries[: max(int(8 * TREE_SECONDS / first), 8)]
    return timed(lambda: tree.kneighbors(some, k))[0] * len(queries) / len(some)


def race(name, sites, queries, methods, metric):
    flat = faiss.IndexFlat(COLUMNS, faiss.METRIC_L1 if metric == "manhattan" else faiss.METRIC_L2)
    flat.add(sites.astype(np.float32))
    singles, peer = queries.astype(np.float32), partial(NearestNeighbors, metric=metric)
    brute = peer(algorithm="brute").fit(sites)
    trees = {tree: peer(algorithm=tree, n_jobs=-1).fit(sites) for tree in ("kd_tree", "ball_tree")}
    results = [optserve.solve(sites, kind="neighbors", metric=metric, method=method) for method in methods]
    for k in KS:
        seconds, (_, expected) = timed(partial(brute.kneighbors, queries, k))
        peers = {"scikit-learn brute": seconds, "FAISS flat": timed(partial(flat.search, singles, k), 2)[0]}
        peers |= {f"scikit-learn {tree}": tree_seconds(trees[tree], queries, k) for tree in trees}
        fastest = min(peers, key=peers.get)
        for result in results:
            seconds, found = timed(partial(result.index.query, queries, k), 3)
            assert (found.indices == expected).mean() > 0.999, "only the peer's rounding may differ"
            each = [f"{1e6 * value / len(queries):,.1f}" for value in (seconds, peers[fastest])]
            built = result.solution["intrinsic_dimension"], result.method, f"{result.timings['solve']:.2f}"
            cells = name, *built, k, each[0], fastest, each[1], f"{peers[fastest] / seconds:.1f}x"
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=50_000)
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--metric", choices=["euclidean", "manhattan"], default="euclidean")
    parser.add_argument("--methods", nargs="+", default=[], help="named methods to time beside auto")
    options = parser.parse_args()
    print("| Data | Dimension | Method | Build, s | k | Query, µs | Fastest peer | Peer, µs | Ratio |")
    print("|---" * 9 + "|")
    for name in options.data:
        points = DATA[name](np.random.default_rng(0), options.sites + options.queries)
        race(name, *np.split(points, [options.sites]), ["auto", *options.methods], options.metric)


if __name__ == "__main__":
    main()
