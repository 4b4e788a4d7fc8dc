"""Every method of the catalog, for a fixed number of iterations on each kind of problem that it takes."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse

import optserve
from benchmarks.growth.measure import Action, Case
from optserve import catalog

ITERATIONS = 3

# A method meets the first of these that it takes, and `auto` meets them all.
LINEAR = {
    "logistic": {"loss": "logistic", "l2": 1e-3},
    "lasso": {"loss": "squared", "l1": 1e-3},
    "ridge": {"loss": "squared", "l2": 1e-3},
    "hinge": {"loss": "hinge", "l2": 1e-3},
    "softmax": {"loss": "softmax", "l2": 1e-3},
}
# It also meets each of these that it takes, but for a network, which has passes like a linear model's.
OTHERS = {
    "ball": {"kind": "enclosing_ball"},
    "margin": {"kind": "max_margin"},
    "game": {"kind": "game"},
    "neighbors": {"kind": "neighbors"},
    "network": {"kind": "mlp", "task": "classifier", "hidden": [8]},
}
# These build a matrix with a row and a column for each feature, by their definition.
SQUARE = {
    *("admm", "barrier-newton", "bfgs", "blendenpik", "block-newton", "disco", "giant", "interior-point"),
    *("kronecker-lbfgs", "linear-program", "lsrn", "newton", "newton-sketch", "normal-equations"),
    *("block-lbfgs", "sampled-equations", "subsampled-newton"),
}


@cache
def matrix(rows: int, columns: int, density: float = 1.0) -> Any:
    rng = np.random.default_rng(0)
    if density == 1:
        return rng.normal(size=(rows, columns))
    return sparse.random_array((rows, columns), density=density, rng=rng, format="csr")


def solving(method: str, problem: dict[str, Any], X: Any) -> Action:
    rng = np.random.default_rng(1)
    y = X @ rng.normal(size=X.shape[1])
    y = y - np.median(y) + (problem.get("kind") != "max_margin") * rng.normal(size=len(y)) * y.std()
    if problem.get("loss") != "squared":
        y = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3])) if problem.get("loss") == "softmax" else y > 0
    y = None if problem.get("kind") in ("enclosing_ball", "game", "neighbors") else y
    return partial(optserve.solve, X, y, method=method, max_iterations=ITERATIONS, **problem)


def takes(method: str, problem: dict[str, Any]) -> bool:
    penalty = next((name for name in ("l1", "l2") if name in problem), "none")
    return any(
        (each["kind"], each.get("loss")) == (problem.get("kind", "linear"), problem.get("loss"))
        and penalty in each["penalties"]
        for each in catalog.describe(method)["problems"]
    )


def cases() -> Iterator[Case]:
    for method in catalog.methods():
        linear = [name for name, problem in LINEAR.items() if takes(method, problem)]
        others = [name for name, problem in OTHERS.items() if takes(method, problem)]
        if method != "auto" and linear:
            linear, others = linear[:1], [name for name in others if name != "network"]
        for name in linear + others:
            yield from sides(method, name)


def sides(method: str, name: str) -> Iterator[Case]:
    solve, title = partial(solving, method, (LINEAR | OTHERS)[name]), f"{method}, {name}"
    yield Case(f"{title}: rows", lambda k: solve(matrix(4000 * k, 20)))
    if method in SQUARE:
        yield Case(f"{title}: columns", lambda k: solve(matrix(2000, 20 * k)), time=100, memory=100)
        return
    yield Case(f"{title}: columns", lambda k: solve(matrix(400, 500 * k)))
    if name in LINEAR:
        yield Case(f"{title}: sparse, both", lambda k: solve(matrix(3000 * k, 5000 * k, 0.002 / k)))
