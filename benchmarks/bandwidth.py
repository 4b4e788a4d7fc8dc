"""The speed of a pass over dense data, against the best plain read of the same bytes.

python -m benchmarks.bandwidth [--megabytes 400] [--widths 10 100 1000]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from optserve import threads
from optserve.arrays import Array
from optserve.jit import vector_kernel
from optserve.losses.classification import Logistic
from optserve.matrices import DenseMatrix, Targets

REPEATS = 5


@vector_kernel
def _in_order(values: Array, start: int, stop: int) -> float:
    part, total = values[start:stop], 0.0
    for i in range(len(part)):
        total += part[i]
    return total


@vector_kernel
def _in_four_streams(values: Array, start: int, stop: int) -> float:
    count, total = (stop - start) // 4, 0.0
    a, b, c, d = (
        values[start:],
        values[start + count :],
        values[start + 2 * count :],
        values[start + 3 * count :],
    )
    for i in range(count):
        total += a[i] + b[i] + c[i] + d[i]
    return total


def least_seconds(tasks: list[Callable[[], object]], count: int) -> list[float]:
    """On so many threads. The tasks take turns, so that a busy host slows them alike."""
    seconds = np.empty((REPEATS, len(tasks)))
    with threads.limit(count):
        for repeat, number in np.ndindex(seconds.shape):
            began = time.perf_counter()
            tasks[number]()
            seconds[repeat, number] = time.perf_counter() - began
    return list(seconds.min(axis=0))


def report(values: Array, width: int) -> None:
    """A logistic pass: loss, gradient and curvatures. Its bytes include a target and a curvature a row."""
    rng, rows = np.random.default_rng(0), len(values) // width
    matrix = DenseMatrix(values[: rows * width].reshape(rows, width))
    targets, w = Targets(rng.choice([-1.0, 1.0], rows)), rng.standard_normal(width) / width**0.5
    sweep = partial(matrix.sweep, Logistic().loop(), targets, w, 0.0, matrix.row_buffer())
    reads = [
        partial(threads.split, partial(kernel, values), len(values), len(values))
        for kernel in (_in_order, _in_four_streams)
    ]
    (alone, *_), (shared, *plain) = (least_seconds([sweep, *reads], count) for count in (1, threads.CORES))
    speed, limit = 8e-9 * rows * (width + 2) / shared, 1e-9 * values.nbytes / min(plain)
    print(f"| {width:,} | {speed:.1f} | {limit:.1f} | {speed / limit:.0%} | {alone / shared:.2f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=400)
    parser.add_argument("--widths", type=int, nargs="+", default=[10, 20, 54, 100, 784, 4000])
    options = parser.parse_args()
    values = np.resize(np.random.default_rng(0).standard_normal(100_003), int(options.megabytes * 1e6 / 8))
    print(f"| Columns | Pass, GB/s | Plain read, GB/s | Share | {threads.CORES} threads over one |")
    print("|---|---|---|---|---|")
    for width in options.widths:
        report(values, width)


if __name__ == "__main__":
    main()
