"""Softmax regression with l2 = 1 / rows and an intercept.

A peer takes minutes on all of either data set, so by default they are cut down. Set
OPTSERVE_BENCH_WHOLE=1 to race on all the rows too.
"""

import os
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.tasks import Fit, Task


class Softmax(Task):
    # One rung to warm up on, and then only tolerances at which a peer may be near the goal.
    ladder = np.append(10, np.geomspace(10**-4.25, 1e-10, 24))


def fashion(rows: int, _: Path) -> Task:
    return Softmax(*datasets.fashion(rows), "softmax", l2=1 / rows)


def news(step: int, folder: Path) -> Task:
    """Without the words that these rows lack."""
    X, y = datasets.load("news20", folder)
    X, y = X[::step], np.unique(y[::step], return_inverse=True)[1]
    return Softmax(X[:, np.unique(X.indices)], y, "softmax", l2=1 / len(y))


TASKS = {"Fashion-MNIST, first 10,000": partial(fashion, 10_000), "news20, every 4th row": partial(news, 4)}
if os.environ.get("OPTSERVE_BENCH_WHOLE"):
    TASKS |= {"Fashion-MNIST, whole": partial(fashion, 60_000), "news20, whole": partial(news, 1)}


def scikit_learn(solver: str, task: Task) -> Fit | None:
    from sklearn.linear_model import LogisticRegression

    if solver == "newton-cholesky" and (task.y.max() + 1) * task.X.shape[1] > 30_000:
        return None  # Its Hessian would not fit in memory.

    def fit(tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        model = LogisticRegression(C=1.0, solver=solver, tol=tolerance, max_iter=100_000).fit(task.X, task.y)
        return model.coef_, model.intercept_

    return fit


PEERS = {
    f"scikit-learn {solver}": partial(scikit_learn, solver)
    for solver in ("newton-cg", "newton-cholesky", "lbfgs", "saga")
}
