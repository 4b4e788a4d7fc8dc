"""Compiles ahead of time what the commonest solves use. Any other kernel is compiled on first use."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from optserve import threads
from optserve.solving import solve


def warm_up() -> None:
    """Compile the kernels that dense and sparse float64 data use, or load them from the cache."""
    for _ in steps():
        pass


def steps() -> Iterator[None]:
    """`warm_up`, a small solve at a time and the commonest first, so that a server can break off."""
    threads.split(range, 100, 10 * threads.WORK_PER_THREAD)  # Small solves would not start the threads.
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 20)) * (rng.random((2000, 20)) < 0.5 * rng.random((2000, 1)))
    X[:, 0] = np.arange(len(X)) == 0  # A rare column, which sampling must look for.
    y = rng.integers(2, size=len(X))
    for method, l1 in (("auto", 0.0), ("subsampled-newton", 0.0), ("auto", 1e-3)):
        for loss in ("logistic", "squared"):
            for data in (X, sparse.csr_array(X)):
                solve(data, y, loss=loss, l2=1e-2, l1=l1, method=method, max_iterations=1)
                yield
