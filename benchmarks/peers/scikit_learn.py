from functools import partial

from scipy import sparse
from sklearn import linear_model, svm

from benchmarks.peers.estimators import MOST_VARIABLES, SWEEPS, by_columns, fitter
from benchmarks.tasks import Fit, Task


def glm(solver: str, task: Task) -> Fit | None:
    variables = task.X.shape[1] * (task.y.max() + 1 if task.loss == "softmax" else 1)
    if solver == "newton-cholesky" and variables > MOST_VARIABLES:
        return None
    if task.loss == "poisson" and solver in ("lbfgs", "newton-cholesky"):
        model = partial(linear_model.PoissonRegressor, alpha=task.l2)
    elif task.loss in ("logistic", "softmax") and solver != ("" if task.l1 else "liblinear"):
        if task.l1 and solver not in ("liblinear", "saga"):
            return None
        # A column of large constants makes liblinear's penalty on the intercept too small to matter.
        settings = {"C": task.cost, "l1_ratio": float(task.l1 > 0), "intercept_scaling": 1e4}
        model = partial(linear_model.LogisticRegression, **settings)
    else:
        return None
    return fitter(task, partial(model, solver=solver, max_iter=100_000), task.X, task.y)


def lasso(gram: bool, task: Task) -> Fit | None:
    rows, columns = task.X.shape
    if task.loss != "squared" or not task.l1 or (gram and (columns > rows or sparse.issparse(task.X))):
        return None
    model = partial(linear_model.Lasso, alpha=task.l1, precompute=gram, max_iter=SWEEPS)
    return fitter(task, model, by_columns(task.X), task.y)


def ridge(solver: str, task: Task) -> Fit | None:
    if task.loss != "squared" or task.l1:
        return None
    model = partial(linear_model.Ridge, task.l2 * len(task.y), solver=solver)
    return fitter(task, model, task.X, task.y)


def linear_svc(dual: bool, task: Task) -> Fit | None:
    if task.intercept or task.loss not in (("hinge", "squared_hinge") if dual else ("squared_hinge",)):
        return None
    model = partial(svm.LinearSVC, loss=task.loss, C=task.cost, dual=dual, max_iter=SWEEPS, random_state=0)
    return fitter(task, model, task.X, task.y)


def quantile(task: Task) -> Fit | None:
    def fit(_: float) -> tuple:
        model = linear_model.QuantileRegressor(alpha=0, solver="highs-ipm", **task.parameters)
        model.fit(task.X, task.y)
        return model.coef_, model.intercept_

    return fit if task.loss == "quantile" else None
