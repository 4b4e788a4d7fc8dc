"""The two thirds of the grid that `auto` is tuned on."""

from functools import partial

import numpy as np

from benchmarks import datasets, features
from benchmarks.features import Data, halves, news, pixel_products, pooled_images
from benchmarks.grid import cells


def _image_from_others() -> Data:
    images = datasets.fashion(10_001)[0]
    return np.ascontiguousarray(images[1:].T), images[0]


def _gaussian_counts() -> Data:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 10_000)) + rng.standard_normal((500, 1)) / 2
    return X, rng.poisson(np.exp(X[:, :30].sum(axis=1) / 20))


a9a, w8a, leukemia = (partial(datasets.binary, name) for name in ("a9a", "w8a", "leukemia"))

TASKS = {
    **cells(
        "Tall dense",
        ("logistic", "weak", True, "Gaussian", lambda _: datasets.ill_conditioned(500_000, 100, 1e4)),
        ("l1-logistic", "strong", True, "covtype", features.covtype),
        ("softmax", "strong", True, "Fashion", lambda _: pooled_images(60_000, 14)),
        ("least squares", "weak", False, "Fashion", lambda _: datasets.fashion()),
    ),
    **cells(
        "Tall sparse",
        ("logistic", "weak", True, "w8a", w8a),
        ("lasso", "strong", True, "a9a", a9a),
        ("hinge", "weak", False, "a9a", a9a),
        ("Poisson", "weak", True, "freMTPL2freq", lambda folder: features.claims(folder, binned=True)),
        ("least squares", "strong", False, "covtype", partial(datasets.binary, "covtype")),
    ),
    **cells(
        "Small",
        ("logistic", "strong", False, "Fashion", lambda _: halves(pooled_images(10_000, 10))),
        ("lasso", "strong", False, "Fashion", lambda _: pooled_images(10_000, 10)),
        ("hinge", "strong", False, "Fashion", lambda _: halves(pooled_images(10_000, 10))),
        ("softmax", "weak", True, "Fashion", lambda _: pooled_images(10_000, 10)),
        ("least squares", "weak", True, "CASP", lambda folder: features.proteins(folder, 2, 10_000)),
    ),
    **cells(
        "Wide text",
        ("logistic", "weak", False, "news20", lambda folder: halves(news(folder))),
        ("lasso", "weak", True, "news20", lambda folder: halves(news(folder))),
        ("squared hinge", "weak", False, "news20", lambda folder: halves(news(folder))),
        ("softmax", "strong", True, "news20", lambda folder: news(folder, step=4)),
    ),
    **cells(
        "Wide dense",
        ("logistic", "weak", True, "Fashion", lambda _: halves(pixel_products(1000, 10_000))),
        ("lasso", "weak", True, "leukemia", leukemia),
        ("l1-logistic", "strong", False, "leukemia", leukemia),
        ("Poisson", "strong", True, "Gaussian", lambda _: _gaussian_counts()),
        ("least squares", "strong", False, "Fashion", lambda _: _image_from_others()),
    ),
}
