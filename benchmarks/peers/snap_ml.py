from functools import partial

import numpy as np
import snapml
from scipy import sparse

from benchmarks.peers.estimators import SWEEPS, by_columns, fitter
from benchmarks.tasks import Fit, Task
from optserve.threads import CORES


def descent(dual: bool, task: Task) -> Fit | None:
    """It works in float32, and penalises the intercept, though little if that column is large."""
    if not (task.l1 or task.l2) or (dual and task.l1):
        return None
    if task.loss in ("logistic", "squared"):
        model = snapml.LogisticRegression if task.loss == "logistic" else snapml.LinearRegression
        model = partial(model, dual=dual, penalty="l1" if task.l1 else "l2")
    elif task.loss in ("hinge", "squared_hinge") and dual:
        model = partial(snapml.SupportVectorMachine, loss=task.loss)
    else:
        return None
    X = task.X.astype(np.float32)
    X = by_columns(X) if not dual else sparse.csr_matrix(X) if sparse.issparse(X) else X
    settings = {"regularizer": 1 / task.cost, "intercept_scaling": 30.0, "max_iter": SWEEPS, "n_jobs": CORES}
    return fitter(task, partial(model, **settings), X, task.y)
