"""Time for one pass over the data: our named methods beside their namesakes in scikit-learn and SciPy.

    python -m benchmarks.per_pass [--methods sgd saga] [--data dense sparse] [--repeats 3]

Each entrant fits the same l2-logistic problem on every core, for a fixed number of iterations. Its whole
call is timed, so ours pays for its checks, its objective after every pass and its certificate. A pass
is an epoch of a stochastic method, and otherwise one gradient or one Hessian product. The last
column divides our time by every reading of the data instead, the objective's and the proof's included.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, sparse, special
from sklearn.linear_model import LogisticRegression, SGDClassifier

import optserve

L2 = 1e-6
ITERATIONS = {"sgd": 30, "saga": 30, "lbfgs": 30, "bfgs": 30, "newton-cg": 6}
MOST_BFGS_COLUMNS = 2000

Entrant = Callable[[Any, np.ndarray, int], Any]  # It returns the passes that it made.


def dense(rows: int, columns: int) -> np.ndarray:
    """Correlated columns, so that no method is done before its iterations are."""
    rng = np.random.default_rng(0)
    mixing = np.geomspace(1, 0.01, columns)[:, None] * rng.standard_normal((columns, columns))
    return rng.standard_normal((rows, columns)) @ (mixing / np.linalg.norm(mixing))


def words(rows: int, columns: int, length: int) -> sparse.csr_array:
    """Rows of about unit length, whose columns are as uneven as the words of a text."""
    rng = np.random.default_rng(0)
    chosen = rng.permutation(columns)[(columns ** rng.random(rows * length) - 1).astype(int)]
    places = np.arange(rows, dtype=np.int32).repeat(length), chosen.astype(np.int32)
    return sparse.csr_array((rng.random(rows * length) / length**0.5, places), shape=(rows, columns))


DATA = {
    "dense": partial(dense, 50_000, 100),
    "narrow": partial(dense, 200_000, 10),
    "sparse": partial(words, 100_000, 1000, 20),
    "wide": partial(words, 20_000, 50_000, 100),
}


def ours(method: str, X: Any, y: np.ndarray, iterations: int) -> np.ndarray:
    """The method's passes, and all readings of the data."""
    options = {"tolerance": 0, "max_iterations": iterations}
    result = optserve.solve(X, y, loss="logistic", l2=L2, method=method, **options)
    passes = result.iterations if method in ("sgd", "saga") else result.counters["passes"]
    return np.array([passes, sum(count for name, count in result.counters.items() if "passes" in name)])


def sklearn_sgd(X: Any, y: np.ndarray, iterations: int) -> float:
    return SGDClassifier("log_loss", alpha=L2, max_iter=iterations, tol=None).fit(X, y).n_iter_


def sklearn_saga(X: Any, y: np.ndarray, iterations: int) -> float:
    model = LogisticRegression(C=1 / (L2 * len(y)), solver="saga", max_iter=iterations, tol=0)
    return model.fit(X, y).n_iter_[0]


def scipy_minimize(method: str, options: dict[str, float], X: Any, y: np.ndarray, iterations: int) -> float:
    passes, curvatures = 0, np.empty(len(y))

    def pulled_back(u: np.ndarray, x: np.ndarray) -> np.ndarray:
        nonlocal passes
        passes += 1
        return np.append(X.T @ u / len(y) + L2 * x[:-1], u.mean())

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        margins = y * (X @ x[:-1] + x[-1])
        wrong = special.expit(-margins)
        curvatures[:] = wrong * (1 - wrong)
        return L2 / 2 * x[:-1] @ x[:-1] - special.log_expit(margins).mean(), pulled_back(-y * wrong, x)

    def product(_: np.ndarray, v: np.ndarray) -> np.ndarray:
        return pulled_back(curvatures * (X @ v[:-1] + v[-1]), v)

    extra = {"hessp": product} if method == "Newton-CG" else {}
    start, options = np.zeros(X.shape[1] + 1), {"maxiter": iterations, **options}
    optimize.minimize(objective, start, jac=True, method=method, options=options, **extra)
    return passes


PEERS: dict[str, tuple[str, Entrant]] = {
    "sgd": ("scikit-learn SGDClassifier", sklearn_sgd),
    "saga": ("scikit-learn saga", sklearn_saga),
    "lbfgs": ("SciPy L-BFGS-B", partial(scipy_minimize, "L-BFGS-B", {"ftol": 0, "gtol": 0})),
    "bfgs": ("SciPy BFGS", partial(scipy_minimize, "BFGS", {"gtol": 0})),
    "newton-cg": ("SciPy Newton-CG", partial(scipy_minimize, "Newton-CG", {"xtol": 0})),
}


def milliseconds(entrant: Entrant, X: Any, y: np.ndarray, iterations: int, repeats: int) -> Any:
    """For a pass, in the quickest of some calls. The first may include compiling."""
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        passes = entrant(X, y, iterations)
        times.append((time.perf_counter() - began) / passes)
    return 1000 * np.min(times, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--methods", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # The peers warn that they were stopped early.
    print("| Data | Method | ms a pass | Namesake | Its ms a pass | Speed-up | By readings |")
    print("|---" * 7 + "|")
    for name in arguments.data:
        X, rng = DATA[name](), np.random.default_rng(1)
        y = np.where(
            rng.random(X.shape[0]) < special.expit(3 * X @ rng.standard_normal(X.shape[1])), 1.0, -1.0
        )
        for method in arguments.methods:
            if method == "bfgs" and X.shape[1] > MOST_BFGS_COLUMNS:
                continue
            label, peer = PEERS[method]
            (own, reading), other = (
                milliseconds(entrant, X, y, ITERATIONS[method], arguments.repeats)
                for entrant in (partial(ours, method), peer)
            )
            shape = f"{name}, {X.shape[0]:,} x {X.shape[1]:,}"
            times = f"{own:.2f} | {label} | {other:.2f} | {other / own:.1f} | {other / reading:.1f}"
            print(f"| {shape} | `{method}` | {times} |", flush=True)


if __name__ == "__main__":
    main()
