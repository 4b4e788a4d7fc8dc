"""Real data in the five shapes that are raced. Each function takes the data's folder, and gives X and y."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import preprocessing
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks import datasets

Data = tuple[Any, np.ndarray]


def pooled_images(rows: int, side: int) -> Data:
    """The middle of each Fashion-MNIST image, as `side` x `side` means of four pixels."""
    X, y = datasets.fashion(rows)
    middle = slice(14 - side, 14 + side)
    squares = X.reshape(-1, 28, 28)[:, middle, middle].reshape(-1, side, 2, side, 2)
    return squares.mean(axis=(2, 4)).reshape(rows, -1), y


def pixel_products(rows: int, columns: int) -> Data:
    """Products of random pairs of Fashion-MNIST's pixels, standardised."""
    X, y = datasets.fashion(rows)
    first, second = np.random.default_rng(0).integers(784, size=(2, columns))
    return standardised(X[:, first] * X[:, second]), y


def bright_pixels() -> Data:
    X, y = datasets.fashion()
    return sparse.csr_matrix(X > 0.9, dtype=float), y


def covtype(folder: Path, step: int = 1) -> Data:
    X, y = datasets.binary("covtype", folder)
    return standardised(X[::step]), y[::step]


def proteins(folder: Path, degree: int, rows: int | None = None) -> Data:
    """CASP's nine columns and their products, standardised."""
    X, y = datasets.load("CASP", folder, target="y")
    powers = preprocessing.PolynomialFeatures(degree, include_bias=False)
    return standardised(powers.fit_transform(standardised(X[:rows]))), y[:rows]


def binned_proteins(folder: Path) -> Data:
    """CASP, one-hot in 30 bins a column, with its target in five classes."""
    X, y = datasets.load("CASP", folder, target="y")
    return _binned(X, 30), np.searchsorted(np.quantile(y, [0.2, 0.4, 0.6, 0.8]), y)


def claims(folder: Path, binned: bool, step: int = 1) -> Data:
    """freMTPL2freq's counts: sparse with its numbers in bins, or dense and standardised."""
    import pandas as pd

    table = pd.read_csv(datasets.find("freMTPL2freq", folder))[::step]
    numbers = table[["Exposure", "VehPower", "VehAge", "DrivAge", "BonusMalus", "Density"]].to_numpy(float)
    levels = preprocessing.OneHotEncoder().fit_transform(table[["Area", "VehBrand", "VehGas", "Region"]])
    X = sparse.hstack([_binned(numbers, 20) if binned else np.log(numbers + 1), levels], "csr")
    return X if binned else standardised(X), table["ClaimNb"].to_numpy(float)


def news(folder: Path, step: int = 1, weighted: bool = True) -> Data:
    """news20 without the words that these rows lack: tf-idf in rows of length 1, or counts."""
    X, y = datasets.load("news20", folder)
    X, y = X[::step], np.unique(y[::step], return_inverse=True)[1]
    X = sparse.csr_matrix(X[:, np.unique(X.indices)])
    return TfidfTransformer(sublinear_tf=True).fit_transform(X) if weighted else X, y


def word_counts(folder: Path) -> Data:
    """How often news20's twentieth commonest word appears, from the tf-idf of the others."""
    counts, _ = news(folder, weighted=False)
    word = np.argsort(counts.getnnz(axis=0))[-20]
    return news(folder)[0][:, np.arange(counts.shape[1]) != word], counts[:, word].toarray().ravel()


def halves(data: Data) -> Data:
    """With labels of -1 and +1: the even classes against the odd."""
    return data[0], 2.0 * (data[1] % 2) - 1


def standardised(X: Any) -> np.ndarray:
    dense = X.toarray() if sparse.issparse(X) else X
    return np.ascontiguousarray(preprocessing.StandardScaler().fit_transform(dense))


def _binned(X: np.ndarray, bins: int) -> Any:
    edges = np.quantile(X, np.arange(1, bins) / bins, axis=0)
    places = [np.searchsorted(edges[:, column], X[:, column]) for column in range(X.shape[1])]
    return preprocessing.OneHotEncoder().fit_transform(np.transpose(places))
