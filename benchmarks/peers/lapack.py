import numpy as np
from scipy import linalg, sparse

from benchmarks.peers.estimators import MOST_VARIABLES
from benchmarks.tasks import Fit, Task


def orthogonal(driver: str, task: Task) -> Fit | None:
    if task.loss != "squared" or sparse.issparse(task.X) or task.l1 or task.l2:
        return None

    def fit(_: float) -> tuple[np.ndarray, float]:
        means, level = _centres(task)
        centred, y = np.subtract(task.X, means, order="F"), task.y - level
        w = linalg.lstsq(centred, y, overwrite_a=True, check_finite=False, lapack_driver=driver)[0]
        return w, level - means @ w

    return fit


def cholesky(task: Task) -> Fit | None:
    """The bare normal equations, of the columns or the rows: no copy of X, no check and no refinement."""
    X, (rows, columns) = task.X, task.X.shape
    if task.loss != "squared" or task.l1 or min(X.shape) > MOST_VARIABLES:
        return None

    def fit(_: float) -> tuple[np.ndarray, float] | None:
        means, level = _centres(task)
        gram = X.T @ X if rows >= columns else X @ X.T
        gram = gram.toarray() if sparse.issparse(X) else gram
        if task.intercept and rows >= columns:
            gram -= rows * np.outer(means, means)
        elif task.intercept:
            gram -= gram.mean(axis=0)
            gram -= gram.mean(axis=1, keepdims=True)
        gram.flat[:: len(gram) + 1] += task.l2 * rows
        try:
            factor = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
        except linalg.LinAlgError:
            return None
        y = task.y - level
        w = linalg.cho_solve(factor, y @ X) if rows >= columns else linalg.cho_solve(factor, y) @ X
        return w, level - means @ w

    return fit


def _centres(task: Task) -> tuple[np.ndarray, float]:
    rows, columns = task.X.shape
    return (np.full(rows, 1 / rows) @ task.X, task.y.mean()) if task.intercept else (np.zeros(columns), 0.0)
