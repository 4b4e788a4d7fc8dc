"""skglm and celer, for l1 penalties."""

from functools import partial

import celer as celers
import numpy as np
import skglm as skglms
from scipy import sparse

from benchmarks.peers.estimators import by_columns, fitter
from benchmarks.tasks import Fit, Task


def skglm(task: Task) -> Fit | None:
    if not task.l1:
        return None
    model = skglms.Lasso if task.loss == "squared" else skglms.SparseLogisticRegression
    return fitter(task, partial(model, alpha=task.l1, max_iter=1000), by_columns(task.X), task.y)


def celer(task: Task) -> Fit | None:
    if not task.l1 or (task.loss == "logistic" and task.intercept):  # It fits no logistic intercept.
        return None
    lasso, logistic = partial(celers.Lasso, alpha=task.l1), partial(celers.LogisticRegression, C=task.cost)
    model = partial(lasso if task.loss == "squared" else logistic, max_iter=1000)
    return fitter(task, model, by_columns(task.X), task.y)


def compile_skglm() -> None:
    """It keeps no compiled code between processes."""
    X = np.random.default_rng(0).standard_normal((50, 20))
    for loss in ("squared", "logistic"):
        for data in (X, sparse.csr_matrix(X)):
            skglm(Task(data, np.sign(X[:, 0] + X[:, 1]), loss, l1=0.01))(1e-8)
