"""The estimate of a job's memory, against the peak of what its solve allocates. With -s it prints both."""

import tracemalloc
from functools import cache
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse

import optserve
from optserve.data import load
from optserve_store import planning
from optserve_store.spec import JobSpec

LOGISTIC = {"loss": "logistic", "l2": 1e-4}
SQUARED = {"loss": "squared", "l2": 1e-4}
WITH_L2 = [LOGISTIC | {"loss": loss} for loss in ("logistic", "squared", "hinge", "softmax")]
LASSO = {"loss": "squared", "l1": 1e-4}
NO_TARGET = ("game", "neighbors", "enclosing_ball")


def scattered(rng, rows, columns, length):
    entries = rng.standard_normal(rows * length), rng.integers(columns, size=rows * length)
    X = sparse.csr_array((*entries, np.arange(rows + 1) * length), shape=(rows, columns))
    X.sum_duplicates()
    return X


MATRICES = {
    "tall": lambda rng: rng.standard_normal((400_000, 12)),
    "square": lambda rng: scattered(rng, 6000, 1500, 20),
    "wide": lambda rng: scattered(rng, 2000, 300_000, 200),
    "short rows": lambda rng: scattered(rng, 300_000, 200, 12),
    "text": lambda rng: scattered(rng, 20_000, 50_000, 150),
    "full": lambda rng: rng.standard_normal((30_000, 400)),
    "wide and full": lambda rng: rng.standard_normal((500, 20_000)),
}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    @cache
    def dataset(name, classes):
        rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("data")
        X = MATRICES.get(name, MATRICES["tall"])(rng)
        z = X @ rng.standard_normal(X.shape[1])
        y = np.digitize(z / z.std() + rng.logistic(size=len(z)), np.arange(classes - 1) - classes / 2 + 1)
        if name in MATRICES:
            parts = (
                {"X": X}
                if isinstance(X, np.ndarray)
                else {"format": "csr", "shape": X.shape}
                | {part: getattr(X, part) for part in ("data", "indices", "indptr")}
            )
            np.savez(path := folder / "data.npz", y=y, **parts)
        else:
            columns = {f"x{j}": X[:, j] for j in range(X.shape[1])} | {"y": y}
            text = {"k": np.array([*"abcdefghijklmnopqrstuvwxyz"])[rng.integers(26, size=len(y))]}
            parquet.write_table(
                pa.table(columns | text if name == "levels" else columns), path := folder / "data"
            )
        return load(path)

    return dataset


@pytest.mark.parametrize(
    ("data", "problem", "method"),
    [
        ("tall", LOGISTIC, "auto"),
        ("table", LOGISTIC, "auto"),
        ("levels", LOGISTIC, "auto"),
        ("wide", LOGISTIC, "auto"),
        ("wide", LOGISTIC | {"l1": 1e-4}, "auto"),
        ("square", LOGISTIC, "newton"),
        ("square", LOGISTIC, "bfgs"),
        ("square", SQUARED, "blendenpik"),
        ("wide", SQUARED, "normal-equations"),
        ("tall", LOGISTIC, "sdca"),
        ("tall", LOGISTIC | {"l1": 1e-3}, "coordinate-descent"),
        ("tall", {"loss": "quantile"}, "auto"),
        ("tall", {"loss": "softmax", "l2": 1e-4}, "auto"),
        ("wide", {"loss": "softmax", "l1": 1e-3}, "auto"),
        ("tall", {"kind": "mlp", "hidden": [8]}, "lbfgs"),
        ("tall", {"kind": "enclosing_ball"}, "auto"),
        ("square", {"kind": "neighbors"}, "brute-force"),
        *product(("short rows", "text", "full", "wide and full"), WITH_L2, ["auto"]),
        *product(("short rows", "full", "wide and full"), [LASSO], ["auto"]),
    ],
    ids=lambda part: "-".join(map(str, part.values())) if isinstance(part, dict) else part,
)
def test_the_estimate_is_near_the_peak(datasets, data, problem, method):
    dataset = datasets(data, 6 if problem.get("loss") == "softmax" else 2)
    target = {} if problem.get("kind") in NO_TARGET else {"target": "y"}
    spec = JobSpec.model_validate({"dataset": "", "problem": problem | target, "solver": {"method": method}})
    planned = planning.plan(spec, None, dataset.description, 10**7)

    def solve(iterations):
        design = dataset.design(planned.roles)
        optserve.solve(design.X, design.y, **problem, method=method, max_iterations=iterations, threads=2)

    solve(1)  # Loading kernels is no part of a job's own memory.
    tracemalloc.start()
    try:
        solve(4)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    print(
        f"peak {peak >> 20} MiB, estimate {planned.least_memory >> 20} to {planned.memory >> 20} MiB",
        data,
        problem,
        method,
    )
    # A job is refused only if half its least estimate is too much. Every estimate has 16 MiB for scratch.
    assert planned.least_memory / 2 <= peak + 2**24
    assert peak <= planned.memory * 1.1
