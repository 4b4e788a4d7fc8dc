"""The third of the grid that is kept aside. Do not tune on these."""

from benchmarks import features
from benchmarks.features import halves, news, pixel_products
from benchmarks.grid import cells

TASKS = {
    **cells(
        "Tall dense",
        ("lasso", "weak", True, "CASP", lambda folder: features.proteins(folder, 3)),
        ("squared hinge", "weak", False, "Fashion", lambda _: halves(features.pooled_images(60_000, 12))),
        ("Poisson", "strong", True, "freMTPL2freq", lambda folder: features.claims(folder, binned=False)),
    ),
    **cells(
        "Tall sparse",
        ("l1-logistic", "weak", False, "Fashion", lambda _: halves(features.bright_pixels())),
        ("softmax", "strong", False, "CASP", features.binned_proteins),
    ),
    **cells(
        "Small",
        ("l1-logistic", "weak", True, "covtype", lambda folder: features.covtype(folder, step=58)),
        ("Poisson", "weak", True, "freMTPL2freq", lambda folder: features.claims(folder, False, step=67)),
    ),
    **cells(
        "Wide text",
        ("l1-logistic", "strong", False, "news20", lambda folder: halves(news(folder, weighted=False))),
        ("Poisson", "strong", True, "news20", features.word_counts),
        ("least squares", "weak", True, "news20", lambda folder: news(folder, step=2)),
    ),
    **cells(
        "Wide dense",
        ("hinge", "strong", False, "Fashion", lambda _: halves(pixel_products(600, 20_000))),
        ("softmax", "strong", False, "Fashion", lambda _: pixel_products(300, 5000)),
    ),
}
