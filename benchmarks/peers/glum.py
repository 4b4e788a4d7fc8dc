from functools import partial

from glum import GeneralizedLinearRegressor
from scipy import sparse

from benchmarks.peers.estimators import MOST_VARIABLES, by_columns, fitter
from benchmarks.tasks import Fit, Task

FAMILIES = {"logistic": "binomial", "poisson": "poisson", "squared": "normal"}


def irls(task: Task) -> Fit | None:
    """Its objective is half the mean deviance, which is our mean loss but for a constant."""
    if task.loss not in FAMILIES or task.X.shape[1] > MOST_VARIABLES:
        return None
    penalty = {"alpha": task.l1 or task.l2, "l1_ratio": float(task.l1 > 0)}
    model = partial(GeneralizedLinearRegressor, family=FAMILIES[task.loss], **penalty)
    X = by_columns(task.X) if sparse.issparse(task.X) else task.X
    return fitter(task, model, X, (task.y + 1) / 2 if task.loss == "logistic" else task.y, "gradient_tol")
