"""The solvers in the race. Each imports its own library, in its own process.

An entrant takes the problem and returns `fit(tolerance) -> (w, b)`, or None if it cannot solve it.
Only `fit` is timed, so whatever a peer does before that is free to it.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from benchmarks.problems import Logistic
from optserve.threads import CORES

Fit = Callable[[float], tuple[np.ndarray, float]]
OURS = "optserve"


def ours(problem: Logistic) -> Fit:
    import optserve

    def fit(_: float) -> tuple[np.ndarray, float]:
        result = optserve.solve(
            problem.X, problem.y, loss="logistic", l2=problem.l2, intercept=problem.intercept
        )
        if result.outcome != "optimal":
            raise RuntimeError(result.message)
        return result.coefficients, result.intercept

    return fit


def scikit_learn(solver: str, problem: Logistic) -> Fit:
    from sklearn.linear_model import LogisticRegression

    def fit(tolerance: float) -> tuple[np.ndarray, float]:
        model = LogisticRegression(
            C=1.0, solver=solver, tol=tolerance, max_iter=100_000, fit_intercept=problem.intercept
        )
        model.fit(problem.X, problem.y)
        return model.coef_[0], model.intercept_[0]

    return fit


def glum(problem: Logistic) -> Fit:
    from glum import GeneralizedLinearRegressor

    X, y = sparse.csc_matrix(problem.X) if sparse.issparse(problem.X) else problem.X, (problem.y + 1) / 2

    def fit(tolerance: float) -> tuple[np.ndarray, float]:
        # glum's objective is half the mean deviance, which is the mean logistic loss.
        model = GeneralizedLinearRegressor(
            family="binomial",
            alpha=problem.l2,
            l1_ratio=0,
            gradient_tol=tolerance,
            fit_intercept=problem.intercept,
        )
        model.fit(X, y)
        return model.coef_, model.intercept_

    return fit


def liblinear(solver: int, problem: Logistic) -> Fit | None:
    from liblinear import liblinearutil

    if problem.intercept and solver != 0:
        return None  # Only its primal solver can leave the intercept unpenalised.
    columns = problem.X.shape[1]
    converted = liblinearutil.problem(
        problem.y, sparse.csr_matrix(problem.X), bias=1 if problem.intercept else -1
    )

    def fit(tolerance: float) -> tuple[np.ndarray, float]:
        # Its dual logistic solver has no threaded form.
        options = f"-s {solver} -c 1 -e {tolerance:.15f} -q" + (f" -m {CORES}" if solver == 0 else "")
        model = liblinearutil.train(converted, options + (" -B 1 -R" if problem.intercept else ""))
        x = model.get_labels()[0] * np.ctypeslib.as_array(model.w, (columns + problem.intercept,))
        return x[:columns], x[columns] if problem.intercept else 0.0

    return fit


ENTRANTS: dict[str, Callable[[Logistic], Fit | None]] = {
    OURS: ours,
    "scikit-learn newton-cholesky": partial(scikit_learn, "newton-cholesky"),
    "glum": glum,
    "liblinear primal": partial(liblinear, 0),
    "liblinear dual": partial(liblinear, 7),
    "scikit-learn newton-cg": partial(scikit_learn, "newton-cg"),
    "scikit-learn lbfgs": partial(scikit_learn, "lbfgs"),
}
