"""Compiles ahead of time what the commonest solves use."""

import numpy as np
from scipy import sparse

from optserve.solving import solve


def warm_up() -> None:
    """Compile the kernels that dense and sparse float64 data use, or load them from the cache."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 20)) * (rng.random((2000, 20)) < 0.5 * rng.random((2000, 1)))
    X[:, 0] = np.arange(len(X)) == 0  # A rare column, which sampling must look for.
    y = rng.integers(2, size=len(X))
    for data in (sparse.csr_array(X), X):
        for loss in ("logistic", "squared"):
            for method, l1 in (("subsampled-newton", 0.0), ("prox-newton", 1e-3), ("sdca", 0.0)):
                solve(data, y, loss=loss, l2=1e-2, l1=l1, method=method, max_iterations=1)
