"""Compiles ahead of time what the commonest files and solves use. Other kernels wait for first use."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import sparse

from optserve import threads
from optserve.fitting import fit
from optserve.solving import solve


def warm_up() -> None:
    """Compile the kernels that files, and dense and sparse float64 data, use, or load them from the cache."""
    for _ in steps():
        pass


def steps() -> Iterator[None]:
    """`warm_up`, a little at a time and the first needed first, so that a server can break off."""
    from optserve.data.cells import Notation

    Notation(".", None, None)
    yield
    table = _loaded("x,k,y\n" + "".join(f"{row % 7},{'abc'[row % 3]},{row % 2}\n" for row in range(42)))
    yield
    _loaded("1 1:1 3:2\n0 2:1\n")
    yield
    yield from _solves()
    for loss in ("logistic", "squared", "poisson"):
        fit(table, target="y", loss=loss, l2=1e-2, max_iterations=1)
        yield


def _loaded(text: str) -> object:
    from optserve.data import load

    with TemporaryDirectory() as folder:
        (path := Path(folder, "file")).write_text(text)
        return load(path)


def _solves() -> Iterator[None]:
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
