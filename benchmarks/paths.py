"""A 100-point path with 5-fold cross-validation, beside glum, scikit-learn and skglm at equal accuracy.

    python -m benchmarks.paths FOLDER [CASE...]

optserve's time is that of one call with defaults: the grid, the folds, a sixth path on all the rows, every
proof and the refit. A peer is given the grid and the folds, and makes only the five paths and their scores,
a fold to a core, at the loosest tolerance that brings every point of the first fold within 1e-6 of the
minimum. One that is set to take over `--patience` times as long as optserve is stopped.
"""

import argparse
import math
import multiprocessing
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse, special
from threadpoolctl import threadpool_limits

import optserve
from benchmarks import datasets
from benchmarks.tasks import ACCURACY, LOSSES
from optserve.threads import CORES

FOLDS = 5
Fits = tuple[np.ndarray, np.ndarray]  # Coefficients and intercepts, by penalty.


def correlated(rows: int, columns: int, loss: str, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring columns have a correlation of 0.5, and 20 of them matter."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    for j in range(1, columns):
        X[:, j] = (X[:, j - 1] + math.sqrt(3) * X[:, j]) / 2
    z = X[:, rng.choice(columns, 20, replace=False)] @ rng.standard_normal(20) / 2
    if loss == "squared":
        return X, z + rng.standard_normal(rows)
    return X, np.where(rng.random(rows) < special.expit(z), 1.0, -1.0)


def real(name: str, loss: str, folder: Path) -> tuple[Any, np.ndarray]:
    return datasets.binary(name, folder)


CASES = {
    f"{name}, {label}": (partial(make, loss), loss)
    for label, loss in (("lasso", "squared"), ("logistic", "logistic"))
    for name, make in {
        "tall dense": partial(correlated, 100_000 if loss == "squared" else 20_000, 100),
        "wide dense": partial(correlated, 200, 5000),
        "leukemia": partial(real, "leukemia"),
        "a9a": partial(real, "a9a"),
        "news20": partial(real, "news20"),
    }.items()
}


def warm_started(model: Any, name: str, values: np.ndarray, X: Any, y: np.ndarray) -> Fits:
    fits = []
    for value in values:
        model.set_params(**{name: value}).fit(X, y)
        fits.append((model.coef_.ravel().copy(), float(np.ravel(model.intercept_)[0])))
    return np.array([w for w, _ in fits]), np.array([b for _, b in fits])


def scikit_learn(X: Any, y: np.ndarray, loss: str, l1s: np.ndarray, tolerance: float) -> Fits:
    from sklearn.linear_model import LogisticRegression, lasso_path

    if loss == "logistic":
        # A column of large constants makes the intercept's penalty too small to matter.
        model = LogisticRegression(
            l1_ratio=1, solver="liblinear", intercept_scaling=1e4, tol=tolerance, max_iter=10**4
        )
        return warm_started(model, "C", 1 / (l1s * len(y)), X, y)
    # As LassoCV does it, with a Gram matrix for tall dense data.
    means, settings = np.ravel(X.mean(axis=0)), {"alphas": l1s, "tol": tolerance, "max_iter": 10**6}
    if sparse.issparse(X):
        W = lasso_path(X, y - y.mean(), X_offset=means, X_scale=np.ones(len(means)), **settings)[1].T
    else:
        W = lasso_path(X - means, y - y.mean(), **settings)[1].T
    return W, y.mean() - W @ means


def glum(X: Any, y: np.ndarray, loss: str, l1s: np.ndarray, tolerance: float) -> Fits:
    from glum import GeneralizedLinearRegressor

    family, y = ("normal", y) if loss == "squared" else ("binomial", (y + 1) / 2)
    settings = {"l1_ratio": 1, "gradient_tol": tolerance, "max_iter": 1000}
    model = GeneralizedLinearRegressor(family=family, alpha_search=True, alpha=l1s.tolist(), **settings).fit(
        X, y
    )
    return model.coef_path_, model.intercept_path_


def skglm(X: Any, y: np.ndarray, loss: str, l1s: np.ndarray, tolerance: float) -> Fits:
    from skglm import Lasso, SparseLogisticRegression

    if loss == "logistic":
        return warm_started(
            SparseLogisticRegression(tol=tolerance, max_iter=1000, warm_start=True), "alpha", l1s, X, y
        )
    fits = Lasso(tol=tolerance, max_iter=1000).path(X, y, l1s)[1].T
    return fits[:, :-1], fits[:, -1]


PEERS: dict[str, Callable[..., Fits]] = {"scikit-learn": scikit_learn, "skglm": skglm, "glum": glum}
_shared: dict[str, Any] = {}  # What forked processes inherit.


def by_columns(X: Any) -> Any:
    return sparse.csc_matrix(X) if sparse.issparse(X) else np.asfortranarray(X)


def one_fold(fold: int, tolerance: float, *, graded: bool = False) -> np.ndarray:
    """The held-out losses; or if `graded`, the training objectives."""
    X, y, loss, l1s, held = *(_shared[name] for name in ("X", "y", "loss", "l1s")), _shared["folds"] == fold
    W, b = _shared["peer"](by_columns(X[~held]), y[~held], loss, l1s, tolerance)
    rows = ~held if graded else held
    return LOSSES[loss](y[rows, None], X[rows] @ W.T + b).mean(axis=0) + graded * l1s * abs(W).sum(axis=1)


def peer_seconds(least: np.ndarray, patience: float) -> float:
    """Infinite if it would take longer than `patience`."""
    X, y, l1s = (_shared[name] for name in ("X", "y", "l1s"))
    _shared["peer"](
        by_columns(X[::10, :50]), np.resize([-1.0, 1.0], len(y[::10])), _shared["loss"], l1s[-1:] / 100, 1e-4
    )
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        tolerance, error = 1e-2, math.inf
        while tolerance > 1e-14:
            trial = pool.apply_async(one_fold, (0, tolerance), {"graded": True})
            trial.wait(0.2 + patience / math.ceil(FOLDS / CORES))
            if not trial.ready():
                break
            if (error := (trial.get() / least - 1).max()) <= ACCURACY:
                times = []
                while sum(times) < 1 and len(times) < 3:
                    began = time.perf_counter()
                    folds = pool.map_async(partial(one_fold, tolerance=tolerance), range(FOLDS), chunksize=1)
                    try:
                        folds.get(0.2 + 2 * patience)  # One fold may be far slower than the first.
                    except multiprocessing.TimeoutError:
                        return min(times, default=math.inf)
                    times.append(time.perf_counter() - began)
                return min(times)
            # The error falls no faster than the tolerance squared, so this passes over no rung that would do.
            tolerance /= min(max(math.sqrt(error / ACCURACY), 2), 100)
    return math.inf


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="It holds leukemia, a9a and news20.")
    parser.add_argument("cases", nargs="*", help="Parts of the names of those to run.")
    parser.add_argument("--patience", type=float, default=5.0)
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(
        "| Case | optserve, s |",
        " | ".join(options.peers),
        "| Ratio |\n" + "|---" * (3 + len(options.peers)) + "|",
    )
    for name, (make, loss) in CASES.items():
        if options.cases and not any(part in name for part in options.cases):
            continue
        X, y = make(options.folder)
        optserve.path(X, y, loss=loss, folds=2, points=2, min_ratio=0.5)
        ours = []
        while sum(ours) < 1 and len(ours) < 3:
            began = time.perf_counter()
            found = optserve.path(X, y, loss=loss, folds=FOLDS)
            ours.append(time.perf_counter() - began)
        assert found.outcome == "optimal"
        kept, patience = found.cv.fold_of_row != 0, options.patience * min(ours)
        least = optserve.path(
            X[kept], y[kept], loss=loss, penalties=found.l1, tolerance=ACCURACY / 20
        ).objectives
        _shared.update(X=X, y=y, loss=loss, l1s=found.l1, folds=found.cv.fold_of_row)
        theirs = []
        with threadpool_limits(1):
            for peer in options.peers:
                _shared["peer"] = PEERS[peer]
                # glum holds a dense Hessian on all the columns.
                fits = peer != "glum" or X.shape[1] <= 10_000
                theirs.append(peer_seconds(least, patience) if fits else math.nan)
        cells = [
            f"{seconds:.3g}" if seconds < math.inf else f"over {patience:.3g}" if seconds > 0 else "too wide"
            for seconds in theirs
        ]
        least_time = min((seconds for seconds in theirs if seconds < math.inf), default=None)
        ratio = f"{least_time / min(ours):.1f}x" if least_time else f"over {options.patience:g}x"
        print(f"| {name} | {min(ours):.3g} | {' | '.join(cells)} | {ratio} |", flush=True)


if __name__ == "__main__":
    import glum as _  # noqa: F401 (so that its threads can be limited)

    main()
