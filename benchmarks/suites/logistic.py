"""Logistic regression with l2 = 1 / rows, with and without an intercept."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks import datasets
from benchmarks.tasks import Fit, Task
from optserve.threads import CORES


def logistic(name: str, intercept: bool, folder: Path) -> Task:
    X, y = datasets.ill_conditioned(500_000, 100, 1e4) if name == "dense" else datasets.binary(name, folder)
    return Task(X, y, "logistic", l2=1 / len(y), intercept=intercept)


TASKS = {
    name + ("" if intercept else ", no intercept"): partial(logistic, name, intercept)
    for name in ("a9a", "w8a", "covtype", "dense")
    for intercept in (True, False)
}


def scikit_learn(solver: str, task: Task) -> Fit:
    from sklearn.linear_model import LogisticRegression

    def fit(tolerance: float) -> tuple[np.ndarray, float]:
        model = LogisticRegression(
            C=1.0, solver=solver, tol=tolerance, max_iter=100_000, fit_intercept=task.intercept
        )
        model.fit(task.X, task.y)
        return model.coef_[0], model.intercept_[0]

    return fit


def glum(task: Task) -> Fit:
    from glum import GeneralizedLinearRegressor

    X, y = sparse.csc_matrix(task.X) if sparse.issparse(task.X) else task.X, (task.y + 1) / 2

    def fit(tolerance: float) -> tuple[np.ndarray, float]:
        # glum's objective is half the mean deviance, which is the mean logistic loss.
        model = GeneralizedLinearRegressor(
            family="binomial",
            alpha=task.l2,
            l1_ratio=0,
            gradient_tol=tolerance,
            fit_intercept=task.intercept,
        )
        model.fit(X, y)
        return model.coef_, model.intercept_

    return fit


def liblinear(solver: int, task: Task) -> Fit | None:
    from liblinear import liblinearutil

    if task.intercept and solver != 0:
        return None  # Only its primal solver can leave the intercept unpenalised.
    columns = task.X.shape[1]
    converted = liblinearutil.problem(task.y, sparse.csr_matrix(task.X), bias=1 if task.intercept else -1)

    def fit(tolerance: float) -> tuple[np.ndarray, float]:
        # Its dual logistic solver has no threaded form.
        options = f"-s {solver} -c 1 -e {tolerance:.15f} -q" + (f" -m {CORES}" if solver == 0 else "")
        model = liblinearutil.train(converted, options + (" -B 1 -R" if task.intercept else ""))
        x = model.get_labels()[0] * np.ctypeslib.as_array(model.w, (columns + task.intercept,))
        return x[:columns], x[columns] if task.intercept else 0.0

    return fit


PEERS = {
    "scikit-learn newton-cholesky": partial(scikit_learn, "newton-cholesky"),
    "glum": glum,
    "liblinear primal": partial(liblinear, 0),
    "liblinear dual": partial(liblinear, 7),
    "scikit-learn newton-cg": partial(scikit_learn, "newton-cg"),
    "scikit-learn lbfgs": partial(scikit_learn, "lbfgs"),
}
