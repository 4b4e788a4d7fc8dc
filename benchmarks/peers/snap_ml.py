from functools import partial

import numpy as np
import snapml
from scipy import sparse

from benchmarks.peers.estimators import SWEEPS, by_columns
from benchmarks.tasks import Fit, Task
from optserve.threads import CORES

_CONSTANT = 30.0  # It penalises the intercept, though little if that column is large.


def descent(dual: bool, task: Task) -> Fit | None:
    """It works in float32."""
    if not (task.l1 or task.l2) or (dual and task.l1):
        return None
    if task.loss in ("logistic", "squared"):
        model = snapml.LogisticRegression if task.loss == "logistic" else snapml.LinearRegression
        model = partial(model, dual=dual, penalty="l1" if task.l1 else "l2")
    elif task.loss in ("hinge", "squared_hinge") and dual:
        model = partial(snapml.SupportVectorMachine, loss=task.loss)
    else:
        return None
    X, columns = task.X, task.X.shape[1]
    if task.intercept:
        constant = np.full((X.shape[0], 1), _CONSTANT)
        X = sparse.hstack([X, constant], "csr") if sparse.issparse(X) else np.hstack([X, constant])
    X = (by_columns(X) if not dual else sparse.csr_matrix(X) if sparse.issparse(X) else X).astype(np.float32)

    def fit(tolerance: float) -> tuple[np.ndarray, float]:
        fitted = model(regularizer=1 / task.cost, max_iter=SWEEPS, n_jobs=CORES, tol=tolerance).fit(X, task.y)
        x = fitted.coef_.ravel().astype(float)
        return x[:columns], _CONSTANT * x[columns:].sum()

    return fit
