"""Support vector machines with l2 = 1 / rows, and quantile regression.

The SVMs have no intercept, since liblinear's dual solvers would penalise it.
"""

from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks import datasets
from benchmarks.tasks import Fit, Task
from optserve.threads import CORES


def svm(name: str, loss: str, normalised: bool, folder: Path) -> Task:
    X, y = datasets.binary(name, folder)
    if normalised:
        X.data = X.data / np.repeat(np.sqrt(X.multiply(X).sum(axis=1)), np.diff(X.indptr))
    return Task(X, y, loss, l2=1 / len(y), intercept=False)


def quantile(folder: Path) -> Task:
    """On columns whose scales run from 0.1 to 1e6. The peer's time grows faster than the rows."""
    X, y = datasets.load("CASP", folder, target="y")
    return Task(X[:10_000], y[:10_000], "quantile", parameters={"quantile": 0.9})


TASKS = {
    f"{name}{' normalised' * normalised}, {loss}": partial(svm, name, loss, normalised)
    for name, normalised in (("a9a", False), ("w8a", False), ("news20", False), ("news20", True))
    for loss in ("hinge", "squared_hinge")
} | {"CASP, quantile": quantile}


def liblinear(solver: int, loss: str, threads: int, task: Task) -> Fit | None:
    from liblinear import liblinearutil

    if task.loss != loss:
        return None
    converted = liblinearutil.problem(task.y, sparse.csr_matrix(task.X))

    def fit(tolerance: float) -> tuple[np.ndarray, float]:
        # With -m its dual solvers take another form, so they are raced both ways.
        options = f"-s {solver} -c 1 -e {tolerance:.15f} -q" + (f" -m {threads}" if threads else "")
        model = liblinearutil.train(converted, options)
        return model.get_labels()[0] * np.ctypeslib.as_array(model.w, (task.X.shape[1],)), 0.0

    return fit


def linear_svc(dual: bool, task: Task) -> Fit | None:
    from sklearn.svm import LinearSVC

    if task.loss not in (("hinge", "squared_hinge") if dual else ("squared_hinge",)):
        return None

    def fit(tolerance: float) -> tuple[np.ndarray, float]:
        model = LinearSVC(
            loss=task.loss, dual=dual, tol=tolerance, fit_intercept=False, max_iter=10**6, random_state=0
        )
        return model.fit(task.X, task.y).coef_[0], 0.0

    return fit


def quantile_regressor(solver: str, task: Task) -> Fit | None:
    from sklearn.linear_model import QuantileRegressor

    def fit(_: float) -> tuple[np.ndarray, float]:
        model = QuantileRegressor(alpha=0, solver=solver, **task.parameters).fit(task.X, task.y)
        return model.coef_, model.intercept_

    return fit if task.loss == "quantile" else None


PEERS = {
    "liblinear dual": partial(liblinear, 1, "squared_hinge", 0),
    "liblinear dual, threaded": partial(liblinear, 1, "squared_hinge", CORES),
    "liblinear primal, threaded": partial(liblinear, 2, "squared_hinge", CORES),
    "scikit-learn LinearSVC dual": partial(linear_svc, True),
    "scikit-learn LinearSVC primal": partial(linear_svc, False),
    "liblinear hinge dual": partial(liblinear, 3, "hinge", 0),
    "liblinear hinge dual, threaded": partial(liblinear, 3, "hinge", CORES),
    "scikit-learn QuantileRegressor highs-ipm": partial(quantile_regressor, "highs-ipm"),
    "scikit-learn QuantileRegressor highs": partial(quantile_regressor, "highs"),
}
