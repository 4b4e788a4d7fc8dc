"""Where the sublinear method wins in seconds, and where it does not.

python -m benchmarks.sublinear [--largest 12000]

It is timed beside its deterministic twin, Frank-Wolfe and `auto`, each to the same proven tolerance and
with its preparation and verification. A cell gives the milliseconds, and then the entries that the
method's own loop read, as a multiple of the matrix.
"""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import optserve
from optserve.arrays import Array

METHODS = ("sublinear", "primal-dual", "frank-wolfe", "auto")
PATIENCE = 8.0


def with_margin(rows: int, columns: int) -> Array:
    """Unit rows, already signed, with a margin of about 0.2. Their centroid misclassifies one in twenty."""
    X = np.random.default_rng(0).standard_normal((rows, columns))
    X *= np.sqrt(0.48 / columns)
    X[:, 0], X[:, 1] = 0.2, np.where(np.arange(rows) % 20, 1, -1) * np.sqrt(0.48)
    return X


def with_outliers(rows: int, columns: int) -> Array:
    X = np.random.default_rng(0).standard_normal((rows, columns))
    X /= 2 * np.sqrt(columns)
    X[::50, 0] += 1.5
    return X


def problems(largest: int) -> Iterator[tuple[str, Array, tuple[float, ...]]]:
    for kind, make in (("max_margin", with_margin), ("enclosing_ball", with_outliers)):
        yield kind, make(100_000, 10), (0.1,)
        yield kind, make(1000, 200), (0.1,)
        yield kind, make(largest // 4, largest // 6), (0.1,)
        yield kind, make(largest, largest), (0.2, 0.05)


def cell(X: Array, **options: Any) -> str:
    began = time.perf_counter()
    result = optserve.solve(X, max_seconds=PATIENCE, **options)
    seconds = time.perf_counter() - began - result.timings["compile"]
    over = "" if result.converged else "over "
    return f"{over}{seconds * 1000:,.0f} ({result.counters['entries_read'] / X.size:,.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--largest", type=int, default=12_000, help="its matrix takes 8 bytes times its square"
    )
    print(f"| Problem | Tolerance | {' | '.join(METHODS)} |\n{'|---' * (len(METHODS) + 2)}|")
    for kind, X, tolerances in problems(parser.parse_args().largest):
        for tolerance in tolerances:
            cells = (cell(X, kind=kind, method=method, tolerance=tolerance) for method in METHODS)
            print(f"| {kind}, {len(X):,} x {X.shape[1]:,} | {tolerance} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
