"""5,000 small models in one batch, beside scikit-learn in a plain loop and in a joblib loop on every core.

    python -m benchmarks.batches

optserve gets the rows shuffled, with a label for each, and proves every fit. scikit-learn gets them already
split, with its checks of the input switched off where it allows, its quickest solver, and its default
tolerance.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sklearn
from joblib import Parallel, delayed, parallel_config
from scipy import special
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge
from threadpoolctl import threadpool_limits

import optserve
from optserve.threads import CORES

GROUPS, ROWS, COLUMNS, PENALTY = 5000, 100, 10, 0.01

CASES = {
    "ridge": ({"loss": "squared", "l2": PENALTY}, partial(Ridge, alpha=PENALTY * ROWS)),
    "lasso": ({"loss": "squared", "l1": PENALTY}, partial(Lasso, alpha=PENALTY)),
    "logistic": (
        {"loss": "logistic", "l2": PENALTY},
        partial(LogisticRegression, C=1 / (PENALTY * ROWS), solver="newton-cholesky"),
    ),
    "poisson": (
        {"loss": "poisson", "l2": PENALTY},
        partial(PoissonRegressor, alpha=PENALTY, solver="newton-cholesky"),
    ),
}


def generated(loss: str) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((GROUPS, ROWS, COLUMNS))
    z = np.einsum("gij,gj->gi", X, rng.standard_normal((GROUPS, COLUMNS)) / 3)
    if loss == "squared":
        return X, z + rng.standard_normal(z.shape)
    return X, 1.0 * (rng.poisson(np.exp(z)) if loss == "poisson" else rng.random(z.shape) < special.expit(z))


def loop(estimator: Callable[[], Any], X: np.ndarray, y: np.ndarray) -> np.ndarray:
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True), threadpool_limits(1):
        return np.array(
            [estimator().fit(rows, targets).coef_.ravel() for rows, targets in zip(X, y, strict=True)]
        )


def in_parallel(estimator: Callable[[], Any], X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """One task a core, which is joblib at its best."""
    with parallel_config(n_jobs=CORES, max_nbytes=None):
        parts = zip(np.array_split(X, CORES), np.array_split(y, CORES), strict=True)
        return np.concatenate(Parallel()(delayed(loop)(estimator, *part) for part in parts))


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    found = run()
    return time.perf_counter() - began, found


def main() -> None:
    print(
        "| Model | optserve, s | Loop, s | joblib, s | Ratio to the quicker | Largest difference |\n"
        + "|---" * 6
        + "|"
    )
    order = np.random.default_rng(1).permutation(GROUPS * ROWS)
    for name, (problem, estimator) in CASES.items():
        X, y = generated(problem["loss"])
        fit = partial(
            optserve.batch, X.reshape(-1, COLUMNS)[order], y.ravel()[order], order // ROWS, **problem
        )
        ours, found = min((timed(fit) for _ in range(4)), key=lambda run: run[0])
        assert found.counts == {"optimal": GROUPS}
        in_parallel(estimator, X[:100], y[:100])
        plain, coefficients = timed(partial(loop, estimator, X, y))
        parallel, _ = timed(partial(in_parallel, estimator, X, y))
        figures = f"{ours:.3f} | {plain:.2f} | {parallel:.2f} | {min(plain, parallel) / ours:.1f}x"
        print(f"| {name} | {figures} | {abs(coefficients - found.coefficients).max():.1g} |", flush=True)


if __name__ == "__main__":
    main()
