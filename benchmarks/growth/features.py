"""What the library does around a solve: encoding, predictions, exports, batches, paths and queries."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

import optserve
from benchmarks.growth.measure import Action, Case
from benchmarks.growth.methods import matrix
from benchmarks.growth.readers import table
from optserve import data

SIDES: dict[str, Callable[[int], Any]] = {
    "rows": lambda k: table(10_000 * k),
    "columns": lambda k: table(200, numbers=100 * k, texts=20 * k),
    "levels": lambda k: table(20_000, levels=500 * k),
}
FORMULA = "y ~ . + bs(x0, df=5) + bin(x1, 8) + c0:x2"


@cache
def fitted(side: str, scale: int) -> tuple[Any, optserve.Predictor]:
    frame = SIDES[side](scale)
    return frame, optserve.fit(frame, target="y", loss="poisson", l2=1.0, max_iterations=1).predictor


def of_tables(side: str) -> Iterator[Case]:
    def case(title: str, prepare: Callable[[Any, optserve.Predictor], Action]) -> Case:
        return Case(f"{title}: {side}", lambda k: prepare(*fitted(side, k)))

    def design(roles: dict[str, str], frame: Any, _: object) -> Action:
        return partial(data.load(frame).design, data.Roles(**roles))

    yield case("design", partial(design, {"target": "y"}))
    yield case("design with a formula", partial(design, {"formula": FORMULA}))
    yield case("predict a frame", lambda frame, model: partial(model.predict, frame))
    yield case("predict dicts", lambda frame, model: partial(model.predict, frame[::10].to_dict("records")))
    if side != "rows":
        yield case("export SQL", lambda _, model: model.to_sql)
        yield case("export Parquet", lambda _, model: model.to_parquet)
        yield case("export and load JSON", lambda _, model: lambda: model.from_json(model.to_json()))


def grouped(groups: int, rows: int, **roles: str) -> Action:
    dataset = data.load(table(groups * rows).assign(group=np.arange(groups * rows) % groups))
    return partial(optserve.fit_batch, dataset, group_by="group", loss="poisson", l2=0.1, **roles)


def labelled(call: Callable[..., object], rows: int, columns: int, **keywords: Any) -> Action:
    X = matrix(rows, columns)
    return partial(call, X, X[:, 0] + X[:, 1] * X[:, 2] > 0, **keywords)


def querying(sites: int, points: int) -> Action:
    return partial(optserve.solve(matrix(sites, 8), kind="neighbors").index.query, matrix(points, 8) + 0.1)


def cases() -> Iterator[Case]:
    for side in SIDES:
        yield from of_tables(side)
    yield Case("batch: groups", lambda k: grouped(100 * k, 50, target="y"))
    yield Case("batch: rows of a group", lambda k: grouped(20, 200 * k, target="y"))
    yield Case("batch with a formula: groups", lambda k: grouped(5 * k, 200, formula="y ~ bs(x0, df=5)"))
    path = {"loss": "logistic", "folds": 3, "points": 10, "min_ratio": 0.01}
    yield Case("path: rows", lambda k: labelled(optserve.path, 1000 * k, 20, **path))
    yield Case("path: columns", lambda k: labelled(optserve.path, 50, 2000 * k, **path))
    rivals = {"loss": "logistic", "l2": 1e-3, "solvers": ["lbfgs", "newton"]}
    yield Case("comparison: rows", lambda k: labelled(optserve.compare, 2000 * k, 20, **rivals))
    # Each row meets each supporting row, and those grow in step with the rows.
    svm = {"kind": "l2_svm", "kernel": "gaussian", "bandwidth": 3.0}
    yield Case("kernel SVM: rows", lambda k: labelled(optserve.solve, 500 * k, 10, **svm), 100, 100)
    yield Case("kernel SVM: columns", lambda k: labelled(optserve.solve, 500, 50 * k, **svm))
    yield Case("queries: sites", lambda k: querying(5000 * k, 500))
    yield Case("queries: points", lambda k: querying(5000, 500 * k))
