"""Linear models outside the grid: common ones on data that it uses otherwise, and awkward ones."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.grid import cells
from benchmarks.tasks import Task


def quantile(folder: Path) -> Task:
    """On columns whose scales run from 0.1 to 1e6. The peer's time grows faster than the rows."""
    X, y = datasets.load("CASP", folder, target="y")
    return Task(X[:10_000], y[:10_000], "quantile", parameters={"quantile": 0.9})


def unpenalised(rows: int, condition: float, _: Path) -> Task:
    """`condition` is that of X, and so the root of that of its Gram matrix."""
    X, rng = datasets.ill_conditioned(rows, 100, condition**2)[0], np.random.default_rng(1)
    return Task(X, X @ rng.standard_normal(100) + rng.standard_normal(rows) + 3, "squared")


TASKS = {
    **cells(
        "Tall sparse",
        ("logistic", "weak", True, "a9a", partial(datasets.binary, "a9a")),
        ("logistic", "weak", True, "covtype", partial(datasets.binary, "covtype")),
        ("squared hinge", "weak", False, "w8a", partial(datasets.binary, "w8a")),
    ),
    "Small: CASP, quantile 0.9, no penalty": quantile,
    "Tall dense: Gaussian, least squares, no penalty": partial(unpenalised, 200_000, 1e2),
    "Tall dense: Gaussian of condition 1e8, least squares, no penalty": partial(unpenalised, 100_000, 1e8),
}
