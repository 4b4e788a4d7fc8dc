"""Least squares with an intercept: real, tall, ill-conditioned and sparse data."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy import linalg, sparse

from benchmarks import datasets
from benchmarks.tasks import Fit, Task


def casp(folder: Path) -> Task:
    return Task(*datasets.load("CASP", folder, target="y"), "squared")


def dense(rows: int, columns: int, condition: float, folder: Path) -> Task:
    """`condition` is that of X, and so the root of that of its Gram matrix."""
    X, _ = datasets.ill_conditioned(rows, columns, condition**2)
    rng = np.random.default_rng(1)
    return Task(X, X @ rng.standard_normal(columns) + rng.standard_normal(rows) + 3, "squared")


def ridge(name: str, folder: Path) -> Task:
    X, y = datasets.binary(name, folder)
    return Task(X, y, "squared", l2=1 / len(y))


TASKS = {
    "CASP": casp,
    "tall": partial(dense, 200_000, 100, 1e2),
    "many columns": partial(dense, 20_000, 1000, 1e2),
    "ill-conditioned": partial(dense, 100_000, 100, 1e8),
    "w8a, ridge": partial(ridge, "w8a"),
    "news20, ridge": partial(ridge, "news20"),
}


def lapack(driver: str, task: Task) -> Fit | None:
    if sparse.issparse(task.X) or task.l2:
        return None

    def fit(_: float) -> tuple[np.ndarray, float]:
        means, level = task.X.mean(axis=0), task.y.mean()
        centred = np.subtract(task.X, means, order="F")
        w = linalg.lstsq(centred, task.y - level, overwrite_a=True, check_finite=False, lapack_driver=driver)[
            0
        ]
        return w, level - means @ w

    return fit


def cholesky(task: Task) -> Fit | None:
    """The bare normal equations: no copy of X, no check of it and no refinement."""
    X, y = task.X, task.y
    if X.shape[1] > 5000:
        return None

    def fit(_: float) -> tuple[np.ndarray, float] | None:
        gram, means, level = X.T @ X, np.full(len(y), 1 / len(y)) @ X, y.mean()
        gram = (gram.toarray() if sparse.issparse(X) else gram) / len(y) - np.outer(means, means)
        gram.flat[:: len(gram) + 1] += task.l2
        try:
            factor = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
        except linalg.LinAlgError:
            return None
        w = linalg.cho_solve(factor, (y - level) @ X / len(y))
        return w, level - means @ w

    return fit


def scikit_learn(solver: str | None, task: Task) -> Fit | None:
    from sklearn.linear_model import LinearRegression, Ridge

    if solver is None and task.l2:
        return None

    def fit(tolerance: float) -> tuple[np.ndarray, float]:
        alpha = task.l2 * len(task.y)
        model = Ridge(alpha, solver=solver, tol=tolerance) if solver else LinearRegression(tol=tolerance)
        model.fit(task.X, task.y)
        return model.coef_, model.intercept_

    return fit


PEERS = {
    "LAPACK Cholesky of the Gram": cholesky,
    "scikit-learn Ridge": partial(scikit_learn, "auto"),
    "scikit-learn Ridge lsqr": partial(scikit_learn, "lsqr"),
    "LAPACK gelsd": partial(lapack, "gelsd"),
    "LAPACK gelsy": partial(lapack, "gelsy"),
    "scikit-learn LinearRegression": partial(scikit_learn, None),
}
