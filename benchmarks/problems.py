"""The benchmark's problems, and their optima by a plain Newton's method that shares no code with optserve."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse, special

from optserve import data

REAL = {"a9a": "a9a*", "w8a": "w8a*", "covtype": "covtype*"}
NAMES = [*REAL, "dense"]


@dataclass(frozen=True)
class Logistic:
    """Logistic regression with l2 = 1 / rows, on labels of -1 and +1."""

    X: Any
    y: np.ndarray
    intercept: bool

    @property
    def l2(self) -> float:
        return 1 / len(self.y)

    def objective(self, w: np.ndarray, b: float) -> float:
        return float(np.logaddexp(0, -self.y * (self.X @ w + b)).mean() + self.l2 / 2 * (w @ w))

    def optimum(self) -> float:
        rows, columns = self.X.shape
        stack: Callable[..., Any] = sparse.hstack if sparse.issparse(self.X) else np.hstack
        A = stack([self.X, np.full((rows, 1), float(self.intercept))])
        ridge = np.append(np.full(columns, self.l2), 0.0 if self.intercept else 1.0)
        x = np.zeros(columns + 1)
        for _ in range(100):
            wrong = special.expit(-self.y * (A @ x))
            gradient = ridge * x - A.T @ (self.y * wrong) / rows
            hessian = A.T @ (sparse.diags_array(wrong * (1 - wrong) / rows) @ A) + np.diag(ridge)
            step, value = np.linalg.solve(hessian, -gradient), self.objective(x[:-1], x[-1])
            if -gradient @ step < 1e-14 * value:
                return value
            while self.objective((x + step)[:-1], (x + step)[-1]) > value:
                step /= 2
            x += step
        raise RuntimeError("the reference solve did not converge")


def find(name: str, folder: Path) -> Path | None:
    """The training file, whose name is the shortest that matches (a9a.gz, not a9a.t.gz)."""
    return min(folder.glob(REAL[name]), key=lambda path: len(path.name), default=None)


def load(name: str, folder: Path) -> tuple[Any, np.ndarray]:
    if name == "dense":
        return ill_conditioned(500_000, 100, condition=1e4)
    design = data.read(find(name, folder))
    return design.X.copy(), np.where(design.y == design.y.max(), 1.0, -1.0)


def ill_conditioned(rows: int, columns: int, condition: float) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian rows whose covariance is randomly rotated, with eigenvalues spread log-evenly."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((columns, columns)))[0]
    X = rng.standard_normal((rows, columns)) @ (np.geomspace(1, condition**-0.5, columns)[:, None] * rotation)
    return X, np.where(rng.random(rows) < special.expit(X @ rng.standard_normal(columns)), 1.0, -1.0)
