"""Data for balls and margins, and their answers by SciPy alone."""

import numpy as np
from scipy import optimize
from scipy.spatial.distance import cdist

KERNELS = {
    "linear": ({}, lambda U, V: U @ V.T),
    "polynomial": ({"kernel": "polynomial", "degree": 3, "constant": 0.5}, lambda U, V: (U @ V.T + 0.5) ** 3),
    "gaussian": (
        {"kernel": "gaussian", "bandwidth": 1.5},
        lambda U, V: np.exp(-cdist(U, V, "sqeuclidean") / 4.5),
    ),
}


def unit_rows(X):
    return X / np.linalg.norm(X, axis=1)[:, None]


def with_margin(rng, n, d, margin=0.2):
    """Signed unit rows with exactly this margin, on which the centroid misclassifies one row in twenty."""
    lean = np.where(np.arange(n) % 20, 1.0, -1.0)[:, None] * np.eye(1, d - 1)
    rest = unit_rows(unit_rows(rng.standard_normal((n, d - 1))) + lean)
    rest[1] = -rest[0]
    return np.column_stack([np.full(n, margin), np.sqrt(1 - margin**2) * rest])


def with_outliers(rng, n, d):
    X = rng.standard_normal((n, d)) / (2 * np.sqrt(d))
    X[rng.choice(n, n // 50, replace=False), 0] += 1.5
    return X


def two_classes(rng, n, d, gap):
    """Half of the entries are 0. A negative gap makes the classes overlap."""
    X = rng.standard_normal((n, d)) * (rng.random((n, d)) < 0.5) / 2
    y = np.where(np.arange(n) % 3, -1.0, 1.0)
    X[:, 0] = y * (abs(X[:, 0]) + gap) + 0.1
    return X, y


def simplex_minimum(K, b, signs=None):
    """Of b.p + p'Kp. With signs, each class has half of the weight."""
    E = np.ones((1, len(K))) if signs is None else 2.0 * np.array([signs < 0, signs > 0])
    found = optimize.minimize(
        lambda p: (b @ p + p @ K @ p, b + 2 * K @ p),
        np.full(len(K), 1 / len(K)),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(K),
        constraints={"type": "eq", "fun": lambda p: E @ p - 1, "jac": lambda p: E},
        options={"ftol": 1e-15, "maxiter": 500},
    )
    return found.fun
