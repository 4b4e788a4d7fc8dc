"""Data that is mostly zeros is stored sparse in every format, and nothing else about it changes."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import optserve
from optserve import data
from optserve.comm import Alone
from optserve.data.assembly import dense
from optserve.data.ranges import Ranges
from optserve.data.shards import shard


def numbers(density: float) -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.integers(1, 5, (600, 20)) * (rng.random((600, 20)) < density) / 2


def table() -> pd.DataFrame:
    frame = pd.DataFrame(numbers(0.1)).add_prefix("x")
    frame.loc[[3, 40], "x1"] = np.nan
    return frame.assign(shop=["a", "b", "c"] * 200, label=["no", "yes", "yes", None] * 150)


@pytest.mark.parametrize(("density", "storage"), [(0, "sparse"), (0.3, "sparse"), (0.4, "dense")])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy", "npz"])
def test_storage_follows_density(suffix: str, density: float, storage: str, tmp_path: Path) -> None:
    X, path = numbers(density), tmp_path / f"file.{suffix}"
    frame = pd.DataFrame(X).add_prefix("x")
    {
        "csv": lambda: frame.to_csv(path, index=False),
        "parquet": lambda: frame.to_parquet(path),
        "npy": lambda: np.save(path, X),
        "npz": lambda: np.savez(path, X=X),
    }[suffix]()

    dataset = data.load(path)
    design = dataset.design(data.Roles(target=-1))

    assert dataset.description.storage == storage
    assert dataset.description.entries == (np.count_nonzero(X) if storage == "sparse" else X.size)
    assert sparse.issparse(design.X) == (storage == "sparse")
    assert_array_equal(dense(design.X), X[:, :-1])
    assert_array_equal(design.y, X[:, -1])


@pytest.mark.parametrize(
    "roles",
    [
        {"target": "label", "exclude": ("shop", "x1")},
        {"target": "label", "exclude": ("shop",), "missing": "drop", "weights": "x2"},
        {"target": "label", "exclude": ("shop",)},
        {"target": "x0", "features": ("x5", "x3")},
        {"target": "x0", "categorical": ("x4",)},
        {"formula": "x0 ~ shop * x1 + log1p(x2)"},
    ],
    ids=str,
)
def test_a_sparse_table_gives_the_designs_of_a_dense_one(
    roles: dict[str, Any], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    assert data.ingest(table(), tmp_path).storage == "sparse"
    monkeypatch.setattr("optserve.data.sparse.DENSE_FROM", 0)
    thin, full = data.Dataset.open(tmp_path), data.load(table())
    expected = full.design(data.Roles(**roles))

    whole = thin.design(data.Roles(**roles))
    sharded = shard(Ranges.of_folder(tmp_path), data.Roles(**roles), lambda n, _: np.arange(n), Alone())[0]

    assert full.description.storage == "dense"
    for found in whole, sharded:
        assert_allclose(dense(found.X), dense(expected.X), rtol=1e-14)
        assert_array_equal(found.y, expected.y)
        assert (list(found.features), found.counts) == (list(expected.features), expected.counts)
        assert found.encoder.reading.means == pytest.approx(expected.encoder.reading.means)
    assert_allclose(dense(whole.encoder.design(thin).X), dense(expected.encoder.design(full).X), rtol=1e-14)


def test_a_sparse_table_is_fitted_in_folds_and_groups_and_predicted_as_a_dense_one(monkeypatch) -> None:
    thin = data.load(table())
    monkeypatch.setattr("optserve.data.sparse.DENSE_FROM", 0)
    full = data.load(table())
    fit = {"target": "x0", "features": ["x2", "x3"], "loss": "squared", "tolerance": 1e-12}

    def results(dataset: data.Dataset) -> list[Any]:
        return [
            optserve.fit(dataset, l2=0.1, **fit).predict(dataset).predictions,
            optserve.fit_batch(dataset, group_by="shop", l2=0.1, **fit).coefficients,
            optserve.fit_path(dataset, folds=2, points=3, **fit).coefficients,
        ]

    for found, expected in zip(results(thin), results(full), strict=True):
        assert_allclose(dense(found), dense(expected), atol=1e-6)


def test_a_sparse_matrix_takes_categoricals(tmp_path: Path) -> None:
    np.save(path := tmp_path / "file.npy", X := numbers(0.1))
    design = data.read(path, target=0, features=("1",), categorical=("1",))
    assert len(design.features) == len(np.unique(X[:, 1])) - 1
