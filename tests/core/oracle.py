"""The objective and its minimum in plain NumPy and SciPy, sharing no code with optserve."""

from dataclasses import dataclass, field

import numpy as np
from scipy import optimize, sparse, special

import optserve
from optserve import catalog
from optserve.matrices import SparseMatrix
from optserve.models.linear import LinearModel
from optserve.spec import Shape

METHODS = catalog.methods()


@dataclass
class Case:
    X: np.ndarray
    y: np.ndarray
    loss: str
    l2: float = 0.0
    l1: float = 0.0
    intercept: bool = True
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    shares: np.ndarray = field(init=False, repr=False)

    def __post_init__(self):
        self.y = np.asarray(self.y, dtype=float)
        self.X = np.asarray(self.X, dtype=float).reshape(len(self.y), -1)
        weights = np.ones(len(self.y)) if self.weights is None else np.asarray(self.weights, dtype=float)
        self.shares = weights / weights.sum()

    def accepts(self, method):
        model = LinearModel(self.loss, self.l2, self.l1, self.intercept)
        return catalog.methods()[method]().refusal(model.traits(Shape(*self.X.shape, self.X.size))) is None

    def solve(self, method="auto", storage="dense", **options):
        X = self.X if storage == "dense" else kept_sparse(self.X)
        problem = {
            name: getattr(self, name) for name in ("loss", "l2", "l1", "intercept", "weights", "offset")
        }
        return optserve.solve(X, self.y, method=method, **problem, **options)

    def terms(self, z):
        """Each row's loss, slope and curvature."""
        z = z if self.offset is None else z + self.offset
        if self.loss == "squared":
            return (z - self.y) ** 2 / 2, z - self.y, np.ones_like(z)
        signs = np.where(self.y == self.y.max(), 1.0, -1.0)
        wrong = special.expit(-signs * z.astype(float))
        return np.logaddexp(0, -signs * z), -signs * wrong, wrong * (1 - wrong)

    def objective(self, w, b):
        w = np.asarray(w, dtype=np.longdouble)
        losses = self.terms(self.X.astype(np.longdouble) @ w + b)[0]
        return float(self.shares @ losses + self.l2 / 2 * (w @ w) + self.l1 * abs(w).sum())

    def minimum(self):
        """L-BFGS-B on standardised columns with w split by sign, polished by Newton steps on its support."""
        mean = self.shares @ self.X if self.intercept else np.zeros(self.X.shape[1])
        spread = np.sqrt(self.shares @ (self.X - mean) ** 2 + self.l2)
        spread[spread <= 1e-14 * abs(mean)] = 1.0
        A = np.column_stack([(self.X - mean) / spread, np.full(len(self.y), float(self.intercept))])
        ridge, lasso = np.append(self.l2 / spread**2, 0), np.append(self.l1 / spread, 0)

        def split(parts):
            up, down = np.split(parts, 2)
            losses, slopes, _ = self.terms(A @ (up - down))
            gradient = A.T @ (self.shares * slopes) + ridge * (up - down)
            value = self.shares @ losses + ridge @ (up - down) ** 2 / 2 + lasso @ (up + down)
            return value, np.concatenate([lasso + gradient, lasso - gradient])

        def value(x):
            return self.objective(x[:-1] / spread, x[-1] - np.longdouble(1) * mean @ (x[:-1] / spread))

        start, options = np.zeros(2 * A.shape[1]), {"ftol": 0, "gtol": 1e-12, "maxiter": 3000}
        found = optimize.minimize(split, start, jac=True, bounds=[(0, None)] * len(start), options=options)
        x = np.subtract(*np.split(found.x, 2))
        free, best = (x != 0) | (lasso == 0), value(x)
        for _ in range(8):
            _, slopes, curvatures = self.terms(A @ x)
            gradient = A.T @ (self.shares * slopes) + ridge * x + lasso * np.sign(x)
            hessian = A.T @ (A * (self.shares * curvatures)[:, None]) + np.diag(ridge)
            x[free] -= np.linalg.lstsq(hessian[np.ix_(free, free)], gradient[free], rcond=1e-14)[0]
            best = min(best, value(x))
        return best


def kept_sparse(X):
    """A wrapped sparse matrix, which `solve` does not make dense however full it is."""
    return SparseMatrix(sparse.csr_array(X))


def generated(seed, rows, columns, loss, density=1.0, weighted=False, **problem):
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal((rows, columns)) + 0.5) * (rng.random((rows, columns)) < density)
    z = X @ rng.standard_normal(columns) / np.sqrt(columns * density) + 0.3
    y = z + rng.standard_normal(rows) if loss == "squared" else rng.random(rows) < special.expit(z)
    extras = {"weights": rng.exponential(size=rows), "offset": rng.standard_normal(rows)} if weighted else {}
    return Case(X, y, loss, **extras, **problem)
