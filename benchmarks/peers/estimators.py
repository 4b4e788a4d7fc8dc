"""What peers with scikit-learn's interface share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.tasks import Fit, Task

SWEEPS = 1_000_000
MOST_VARIABLES = 5000  # For a solver that factors a Hessian.


def by_columns(X: Any) -> Any:
    return sparse.csc_matrix(X) if sparse.issparse(X) else np.asfortranarray(X)


def fitter(task: Task, model: Callable[..., Any], X: Any, y: np.ndarray, tolerance: str = "tol") -> Fit:
    def fit(rung: float) -> tuple[np.ndarray, Any]:
        fitted = model(fit_intercept=task.intercept, **{tolerance: rung}).fit(X, y)
        return np.squeeze(fitted.coef_), np.squeeze(fitted.intercept_) if task.intercept else 0.0

    return fit
