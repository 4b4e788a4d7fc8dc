import numpy as np
from liblinear import liblinearutil
from scipy import sparse

from benchmarks.tasks import Fit, Task
from optserve.threads import CORES


def primal(task: Task) -> Fit | None:
    solvers = {"logistic": 6} if task.l1 else {"logistic": 0, "squared_hinge": 2}
    return _solver(task, f"-s {solvers[task.loss]} -m {CORES}") if task.loss in solvers else None


def dual(threaded: bool, task: Task) -> Fit | None:
    """With threads its dual solvers take another form, which the logistic one lacks."""
    solvers = {"squared_hinge": 1, "hinge": 3} | ({} if threaded else {"logistic": 7})
    if task.loss not in solvers or task.l1 or task.intercept:  # They would penalise an intercept.
        return None
    return _solver(task, f"-s {solvers[task.loss]}" + f" -m {CORES}" * threaded)


def _solver(task: Task, options: str) -> Fit:
    columns = task.X.shape[1]
    converted = liblinearutil.problem(task.y, sparse.csr_matrix(task.X), bias=1 if task.intercept else -1)
    options += f" -c {task.cost!r} -q" + " -B 1 -R" * task.intercept

    def fit(tolerance: float) -> tuple[np.ndarray, float]:
        model = liblinearutil.train(converted, f"{options} -e {tolerance:.15f}")
        x = model.get_labels()[0] * np.ctypeslib.as_array(model.w, (columns + task.intercept,))
        return x[:columns], x[columns] if task.intercept else 0.0

    return fit
