"""The objective and its minimum in plain NumPy and SciPy, sharing no code with optserve."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy import optimize, sparse, special

import optserve
from optserve import catalog
from optserve.matrices import SparseMatrix
from optserve.spec import Shape

# Those for one predictor a row; softmax has a suite of its own.
METHODS = {
    name: method
    for name, method in catalog.methods().items()
    if any(problem.get("loss") in ("squared", "hinge") for problem in catalog.describe(name)["problems"])
}
# Their error falls as a power of the work, so they are not expected to prove a tight tolerance.
ROUGH = {"subgradient", "smoothing", "sgd", "momentum", "adagrad", "rmsprop", "adam"}
# On one rank these only repeat other methods, at some length, so they meet few problems there.
FOR_SHARDS = {"admm", "cocoa", "distributed-svrg"}
BINARY = {"logistic", "hinge", "squared_hinge"}
KINKED = {"hinge", "absolute", "quantile"}


def on_devices(cases):
    """Parameters, each a method or a tuple that ends in one, with each device that the method takes."""
    rows = [case if isinstance(case, tuple) else (case,) for case in cases]
    there = [
        pytest.param(*row, "gpu", marks=pytest.mark.gpu) for row in rows if "gpu" in METHODS[row[-1]].pools
    ]
    return [(*row, "cpu") for row in rows] + there


def logistic(y, z):
    wrong = special.expit(-y * z.astype(float))
    return np.logaddexp(0, -y * z), -y * wrong, wrong * (1 - wrong)


def huber(y, z, delta=1.0):
    r, inside = z - y, abs(z - y) <= delta
    return np.where(inside, r**2 / 2, delta * (abs(r) - delta / 2)), np.clip(r, -delta, delta), 1.0 * inside


def tweedie(y, z, power=1.5):
    up, down = np.exp((2 - power) * z), y * np.exp((1 - power) * z)
    return up / (2 - power) - down / (1 - power), up - down, (2 - power) * up + (power - 1) * down


# Each row's loss, slope and curvature.
SMOOTH = {
    "squared": lambda y, z: ((z - y) ** 2 / 2, z - y, np.ones_like(z)),
    "logistic": logistic,
    "huber": huber,
    "squared_hinge": lambda y, z: ((s := np.maximum(1 - y * z, 0)) ** 2, -2 * y * s, 2.0 * (s > 0)),
    "poisson": lambda y, z: (np.exp(z) - y * z, np.exp(z) - y, np.exp(z)),
    "gamma": lambda y, z: (y * np.exp(-z) + z, 1 - y * np.exp(-z), y * np.exp(-z)),
    "tweedie": tweedie,
}
# The two slopes of a loss that is the larger of two lines through (y, 0).
LINES = {
    "hinge": lambda y: (-y, 0 * y),
    "absolute": lambda y: (-1 + 0 * y, 1 + 0 * y),
    "quantile": lambda y, quantile=0.5: (-quantile + 0 * y, 1 - quantile + 0 * y),
}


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
    lower: np.ndarray | float | None = None
    upper: np.ndarray | float | None = None
    parameters: dict = field(default_factory=dict)  # The loss's own.
    shares: np.ndarray = field(init=False, repr=False)

    def __post_init__(self):
        self.y = np.asarray(self.y, dtype=float)
        self.X = np.asarray(self.X, dtype=float).reshape(len(self.y), -1)
        weights = np.ones(len(self.y)) if self.weights is None else np.asarray(self.weights, dtype=float)
        self.shares = weights / weights.sum()

    @property
    def fields(self):
        names = ("loss", "l2", "l1", "intercept", "lower", "upper")
        return {**{name: getattr(self, name) for name in names}, **self.parameters}

    @property
    def target(self):
        return np.where(self.y == self.y.max(), 1.0, -1.0) if self.loss in BINARY else self.y

    def accepts(self, method):
        traits = catalog.model("linear", self.fields).traits(Shape(*self.X.shape, self.X.size))
        return METHODS[method]().refusal(traits) is None

    def solve(self, method="auto", storage="dense", **options):
        X = self.X if storage == "dense" else kept_sparse(self.X)
        rows = {"weights": self.weights, "offset": self.offset}
        return optserve.solve(X, self.y, method=method, **self.fields, **rows, **options)

    def terms(self, z):
        return SMOOTH[self.loss](
            self.target, z if self.offset is None else z + self.offset, **self.parameters
        )

    def objective(self, w, b):
        w = np.asarray(w, dtype=np.longdouble)
        z = self.X.astype(np.longdouble) @ w + b
        if self.loss in KINKED:
            r = z + (0 if self.offset is None else self.offset) - self.target
            losses = np.maximum(*(slope * r for slope in LINES[self.loss](self.target, **self.parameters)))
        else:
            losses = self.terms(z)[0]
        return float(self.shares @ losses + self.l2 / 2 * (w @ w) + self.l1 * abs(w).sum())

    def perfect(self):
        """The mean loss of a perfect fit."""
        if self.loss not in ("poisson", "gamma", "tweedie"):
            return 0.0
        z = np.log(np.maximum(self.y, 1e-300))
        return float(self.shares @ SMOOTH[self.loss](self.y, z, **self.parameters)[0])

    def minimum(self):
        """The objective at a point found on standardised columns, with w split by sign."""
        mean = self.shares @ self.X if self.intercept else np.zeros(self.X.shape[1])
        spread = np.sqrt(self.shares @ (self.X - mean) ** 2 + self.l2)
        spread[spread <= 1e-14 * abs(mean)] = 1.0
        A = np.column_stack([(self.X - mean) / spread, np.full(len(self.y), float(self.intercept))])
        ridge, lasso = np.append(self.l2 / spread**2, 0), np.append(self.l1 / spread, 0)
        low = np.append(spread * (-np.inf if self.lower is None else self.lower), -np.inf)
        high = np.append(spread * (np.inf if self.upper is None else self.upper), np.inf)
        bounds = np.maximum(0, np.column_stack([np.append(low, -high), np.append(high, -low)]))

        def value(x):
            w = np.clip(x, low, high)[:-1] / spread
            return self.objective(w, self.intercept * x[-1] - np.longdouble(1) * mean @ w)

        if self.loss in KINKED:
            return value(self._programmed(A, ridge, lasso, bounds))
        x = self._descended(A, ridge, lasso, bounds)
        free, best = ((x != 0) | (lasso == 0)) & (low < x) & (x < high), value(x)
        for _ in range(8):
            _, slopes, curvatures = self.terms(A @ x)
            gradient = A.T @ (self.shares * slopes) + ridge * x + lasso * np.sign(x)
            hessian = A.T @ (A * (self.shares * curvatures)[:, None]) + np.diag(ridge)
            x[free] -= np.linalg.lstsq(hessian[np.ix_(free, free)], gradient[free], rcond=1e-14)[0]
            best = min(best, value(x))
        return best

    def _descended(self, A, ridge, lasso, bounds):
        def split(parts):
            up, down = np.split(parts, 2)
            losses, slopes, _ = self.terms(A @ (up - down))
            gradient = A.T @ (self.shares * slopes) + ridge * (up - down)
            value = self.shares @ losses + ridge @ (up - down) ** 2 / 2 + lasso @ (up + down)
            return value, np.concatenate([lasso + gradient, lasso - gradient])

        options = {"ftol": 0, "gtol": 1e-12, "maxiter": 3000}
        found = optimize.minimize(split, bounds[:, 0], jac=True, bounds=bounds, options=options)
        return np.subtract(*np.split(found.x, 2))

    def _programmed(self, A, ridge, lasso, bounds):
        """With a variable for each row that lies above both lines. With l2, for about 100 rows at most."""
        rows, size = A.shape
        level = self.target - (0 if self.offset is None else self.offset)
        slopes = LINES[self.loss](self.target, **self.parameters)
        table = np.block([[slope[:, None] * np.hstack([A, -A]), -np.eye(rows)] for slope in slopes])
        limits = np.concatenate([slope * level for slope in slopes])
        costs, bounds = np.concatenate([lasso, lasso, self.shares]), [*bounds, *[(0, np.inf)] * rows]
        parts = optimize.linprog(costs, table, limits, bounds=bounds).x

        def quadratic(parts):
            pull = ridge * (x := parts[:size] - parts[size : 2 * size])
            return costs @ parts + pull @ x / 2, costs + np.concatenate([pull, -pull, np.zeros(rows)])

        if self.l2:
            search = {"bounds": bounds, "constraints": optimize.LinearConstraint(table, ub=limits)}
            options = {"ftol": 1e-15, "maxiter": 1000}
            parts = optimize.minimize(quadratic, parts, jac=True, method="SLSQP", options=options, **search).x
        return parts[:size] - parts[size : 2 * size]


def kept_sparse(X):
    """A wrapped sparse matrix, which `solve` does not make dense however full it is."""
    return SparseMatrix(sparse.csr_array(X))


def generated(seed, rows, columns, loss, density=1.0, weighted=False, **problem):
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal((rows, columns)) + 0.5) * (rng.random((rows, columns)) < density)
    z = X @ rng.standard_normal(columns) / np.sqrt(columns * density) + 0.3
    if loss in BINARY:
        y = rng.random(rows) < special.expit(z)
    elif loss in ("poisson", "tweedie"):
        y = rng.poisson(np.exp(z / 2))
    else:
        y = rng.gamma(2, np.exp(z / 2)) if loss == "gamma" else z + rng.standard_normal(rows)
    extras = {"weights": rng.exponential(size=rows), "offset": rng.standard_normal(rows)} if weighted else {}
    return Case(X, y, loss, **extras, **problem)
