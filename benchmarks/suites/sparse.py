"""The lasso and l1-logistic regression, with l1 a share of the least that makes every coefficient zero."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks import datasets
from benchmarks.tasks import Fit, Task
from optserve.threads import CORES

_SWEEPS = 1_000_000


def l1_penalised(name: str, loss: str, divisor: int, intercept: bool, folder: Path) -> Task:
    X, y = datasets.binary(name, folder)
    largest = abs(X.T @ (y - intercept * y.mean())).max() / len(y) / (2 if loss == "logistic" else 1)
    return Task(X, y, loss, l1=float(largest) / divisor, intercept=intercept)


# celer fits no logistic intercept, so the wide logistic tasks have none.
TASKS = {
    f"{name}, {label}, l1 max / {divisor}" + ("" if intercept else ", no intercept"): partial(
        l1_penalised, name, loss, divisor, intercept
    )
    for name in ("leukemia", "news20", "a9a")
    for label, loss, intercept in (("lasso", "squared", True), ("logistic", "logistic", name == "a9a"))
    for divisor in (10, 100)
}


def estimator(task: Task, model: Any) -> Fit:
    """The data is handed over by columns, as coordinate descent wants it."""
    X = sparse.csc_matrix(task.X) if sparse.issparse(task.X) else np.asfortranarray(task.X)

    def fit(tolerance: float) -> tuple[np.ndarray, float]:
        fitted = model(tol=tolerance, fit_intercept=task.intercept).fit(X, task.y)
        return fitted.coef_.ravel(), float(np.ravel(fitted.intercept_)[0])

    return fit


def skglm(task: Task) -> Fit:
    from skglm import Lasso, SparseLogisticRegression

    model = Lasso if task.loss == "squared" else SparseLogisticRegression
    fit = estimator(task, partial(model, alpha=task.l1, max_iter=1000))
    fit(task.l1 / 100)  # A loose tolerance would return before its inner loops are compiled.
    return fit


def celer(task: Task) -> Fit | None:
    from celer import Lasso, LogisticRegression

    if task.loss == "squared":
        return estimator(task, partial(Lasso, alpha=task.l1, max_iter=1000))
    model = partial(LogisticRegression, C=1 / (task.l1 * len(task.y)), max_iter=1000)
    return None if task.intercept else estimator(task, model)


def scikit_learn(task: Task) -> Fit:
    from sklearn.linear_model import Lasso, LogisticRegression

    if task.loss == "squared":
        return estimator(task, partial(Lasso, alpha=task.l1, max_iter=_SWEEPS))
    # A column of large constants makes the intercept's penalty too small to matter.
    settings = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": 1e4, "max_iter": _SWEEPS}
    return estimator(task, partial(LogisticRegression, C=1 / (task.l1 * len(task.y)), **settings))


def liblinear(task: Task) -> Fit | None:
    from liblinear import liblinearutil

    if task.loss != "logistic":
        return None
    columns, cost = task.X.shape[1], 1 / (task.l1 * len(task.y))
    converted = liblinearutil.problem(task.y, sparse.csr_matrix(task.X), bias=1 if task.intercept else -1)

    def fit(tolerance: float) -> tuple[np.ndarray, float]:
        options = f"-s 6 -c {cost!r} -e {tolerance:.15f} -m {CORES} -q"
        model = liblinearutil.train(converted, options + (" -B 1 -R" if task.intercept else ""))
        x = model.get_labels()[0] * np.ctypeslib.as_array(model.w, (columns + task.intercept,))
        return x[:columns], x[columns] if task.intercept else 0.0

    return fit


PEERS = {"skglm": skglm, "liblinear": liblinear, "celer": celer, "scikit-learn": scikit_learn}
