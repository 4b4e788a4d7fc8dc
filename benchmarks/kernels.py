"""Races a Gaussian `l2_svm` against scikit-learn's SVC, with the same kernel and the same C.

    python -m benchmarks.kernels [WORD...]

SVC has the hinge loss, which leaves fewer supporting rows than its square does, and proves nothing.
"""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import load_digits, make_moons
from sklearn.svm import SVC

import optserve
from benchmarks.parse import best_time


def problems() -> Iterator[tuple[str, Any, Any, float, float]]:
    """Each with its bandwidth and C."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 10))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=len(X)) > 0
    for rows, C in (500, 1), (2000, 1), (6000, 1), (3000, 100):
        yield f"Noisy, {rows:,} x 10, C = {C}", X[:rows], y[:rows], 2, C
    yield "Moons, 10,000 x 2", *make_moons(10_000, noise=0.25, random_state=0), 0.5, 1
    X, digits = load_digits(return_X_y=True)
    yield "Digits, 1,797 x 64", X, digits % 2, 25, 10
    X = rng.normal(size=(20_000, 5))
    yield "A ball, 20,000 x 5", X, np.linalg.norm(X, axis=1) > 2.1, 1.5, 10


def main() -> None:
    print("| Data | optserve, ms | SVC, ms | Ratio |\n|---|---|---|---|")
    for name, X, y, bandwidth, C in problems():
        if any(word in name for word in sys.argv[1:] or [""]):
            fields = {"kernel": "gaussian", "bandwidth": bandwidth, "l2": 1 / (C * len(y))}
            ours, result = best_time(partial(optserve.solve, X, y, kind="l2_svm", **fields), 3)
            assert result.outcome == "optimal"
            theirs, _ = best_time(partial(SVC(C=C, gamma=0.5 / bandwidth**2).fit, X, y), 2)
            print(f"| {name} | {ours * 1e3:.0f} | {theirs * 1e3:.0f} | {theirs / ours:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
