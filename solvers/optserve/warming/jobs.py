"""Practice jobs on generated data that between them reach the kernels of `auto`, the commonest first.

A kernel is compiled for each storage and numeric type, and many are chosen only from some size on.
A drill, `test_kernel_cache`, names any kernel that none of them reaches.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse

from optserve import data, threads
from optserve.batching.batches import batch
from optserve.fitting import fit
from optserve.solving import solve
from optserve.tuning.paths import path

Jobs = Iterator[Callable[[], object]]

_STEPS = 25
_SPARSE_SIZES = (2000, 40, 5), (40_000, 150, 12), (60_000, 2000, 12), (6000, 30_000, 80)
# Each loss with its l2, and its l1 as a share of about the least that leaves no coefficient.
_USUAL = (("logistic", 1e-4, 0.0), ("squared", 1e-4, 0.0), ("squared", 0.0, 0.05), ("logistic", 0.0, 0.05))
_OTHER = (("softmax", 1e-3, 0.0), ("hinge", 1e-3, 0.0), ("squared_hinge", 1e-4, 0.0), ("poisson", 1e-4, 0.0))
_RARE = (
    *((loss, 0.0, 0.0) for loss in ("logistic", "squared", "poisson", "softmax", "quantile")),
    *((loss, 1e-3, 0.0) for loss in ("huber", "gamma", "tweedie", "absolute", "sigmoid_squared")),
    *((loss, 1e-4, 0.1) for loss in ("softmax", "poisson", "squared_hinge", "hinge", "huber")),
)


def common() -> Jobs:
    """Quick enough for a server to run at each start, which loads their kernels."""
    yield partial(threads.split, range, 100, 10 * threads.WORK_PER_THREAD)
    yield partial(_loaded, b"1 1:1 3:2\n0 2:1\n")
    yield partial(_loaded, _table(42))
    for X in (_dense(2000, 20), _sparse(2000, 40, 5)):
        yield from _fits(X, _USUAL)
    for loss in ("logistic", "squared", "poisson"):
        yield partial(_fit_table, 42, loss=loss, l2=1e-2)
    yield from _fits(_dense(10_000, 50), _USUAL[:2])
    for ones in (True, False):
        yield from _fits(_sparse(30_000, 150, 8, ones=ones), _USUAL[:2])


def stored() -> Jobs:
    """The others on what a stored dataset gives: float64, in C order or as sparse rows."""
    yield from _readers()
    for shape in ((2000, 20), (10_000, 100), (150_000, 80), (12_000, 700), (80, 5000), (600, 6000)):
        yield from _fits(_dense(*shape), (*_USUAL, *_OTHER))
    for sizes, ones in product(_SPARSE_SIZES, (True, False)):
        yield from _fits(_sparse(*sizes, ones=ones), (*_USUAL, *_OTHER))
    for loss, l2, _ in (*_USUAL[:2], *_OTHER):
        yield partial(_fit_table, 50_000, loss=loss, l2=l2)
    small = _dense(2000, 20), _sparse(2000, 40, 5), _sparse(300, 3000, 30), _dense(60, 600)
    for X in small:
        yield from _families(X)
    for X in small:
        yield from _fits(X, _RARE)
        yield partial(_fit_with_outliers, X)
        yield from _fits(X, _USUAL, lower=0, weights=np.arange(X.shape[0]) % 3)
    for X in (*small[:2], _dense(4000, 300)):
        yield from _kinds(X)


def in_memory() -> Jobs:
    """On arrays that only a library's user can give."""
    yield from _fits(_sparse(30_000, 150, 8).toarray(), _USUAL[:1])
    for dtype, order in ((np.float32, "C"), (np.float64, "F"), (np.uint8, "C"), (np.float32, "F")):
        for shape in ((2000, 20), (10_000, 100), (150_000, 80), (600, 6000)):
            X = np.asarray(abs(_dense(*shape)).clip(max=7) * 8, dtype, order=order)  # type: ignore[call-overload]
            yield from _fits(X, (*_USUAL, *_OTHER))
        yield from _families(X := X[:, :20].copy(order))
        yield from _kinds(X)


STAGES = {"common": common, "stored": stored, "in_memory": in_memory}


def _readers() -> Jobs:
    import pyarrow

    yield partial(data.load, pyarrow.table({"x": [1.5, None], "k": ["a", "b"]}))
    yield partial(_loaded, b'x;k\n"1,5";"a ""b"""\n2;c\n')
    yield partial(_loaded, b"1 3:2 1:1\n0 2:1\n")


def _dense(rows: int, columns: int) -> Any:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    X += rng.standard_normal((rows, 1))
    if rows <= 2000:
        X[:, -1] = np.arange(rows) == 0  # A rare column, which sampling must look for.
    return X


def _sparse(rows: int, columns: int, length: int, *, ones: bool = False) -> Any:
    """As in text, some columns are common and most are rare."""
    rng = np.random.default_rng(0)
    places = rng.integers(rows, size=rows * length), (columns * rng.random(rows * length) ** 3).astype(int)
    X = sparse.csr_array((rng.random(rows * length) / length**0.5, places), shape=(rows, columns))
    return X.sign() if ones else X


def _target(X: Any, loss: str) -> Any:
    z = X[:, :10] @ np.cos(np.arange(10))
    z = (z - z.mean()) / z.std() + np.random.default_rng(1).standard_normal(len(z))
    if loss in ("logistic", "hinge", "squared_hinge", "sigmoid_squared"):
        return z > 0
    if loss in ("softmax", "poisson", "tweedie"):
        return z.clip(-2, 2).round() + 2
    return np.exp(z / 4)


def _fits(X: Any, models: tuple[tuple[str, float, float], ...], **keywords: Any) -> Jobs:
    def run(loss: str, l2: float, share: float) -> None:
        y = _target(X, loss)
        l1 = share and share * float(abs((y - y.mean()) @ X).max()) / len(y)
        solve(X, y, loss=loss, l2=l2, l1=l1, max_iterations=_STEPS, **keywords)

    return (partial(run, *model) for model in models)


def _fit_with_outliers(X: Any) -> None:
    """Few rows have curvature, so that Newton's steps are cut short."""
    solve(X, 100 * _target(X, "huber") ** 4, loss="huber", l1=1e-3, max_iterations=_STEPS)


def _families(X: Any) -> Jobs:
    for loss in ("logistic", "squared"):
        y = _target(X, loss)
        yield partial(path, X, y, loss=loss, points=4, min_ratio=0.1, folds=2)
        yield partial(batch, X, y, np.arange(len(y)) % 3, loss=loss, l2=1e-2)


def _kinds(X: Any) -> Jobs:
    y, briefly = _target(X, "logistic"), partial(solve, X, max_iterations=_STEPS)
    for kernel, steps in (("linear", _STEPS), ("gaussian", 3)):
        yield partial(briefly, kind="enclosing_ball", kernel=kernel, max_iterations=steps)
        yield partial(briefly, y, kind="l2_svm", kernel=kernel, max_iterations=steps)
    yield partial(briefly, y, kind="max_margin")
    yield partial(briefly, _target(X, "squared"), kind="simplex_qp")
    yield partial(briefly, kind="game", tolerance=0.01)
    yield partial(briefly, kind="game")
    yield partial(briefly, y, kind="mlp", hidden=[4], max_iterations=3)
    for metric in ("euclidean", "manhattan"):
        yield partial(_query, X, metric)


def _query(X: Any, metric: str) -> None:
    index = solve(X, kind="neighbors", metric=metric).index
    assert index
    for count in (1, 200):
        index.query(X[:count], k=2)


def _table(rows: int) -> bytes:
    """A number, a text of few levels, one of many, and a target."""
    lines = (f"{i % 7 / 3},{'abc'[i % 3]},k{i % (rows // 99 + 2)},{i % 5 % 2}\n" for i in range(rows))
    return ("x,few,many,y\n" + "".join(lines)).encode()


def _loaded(content: bytes) -> data.Dataset:
    with TemporaryDirectory() as folder:
        (file := Path(folder, "file")).write_bytes(content)
        return data.load(file)


def _fit_table(rows: int, **keywords: Any) -> None:
    table = _loaded(_table(rows))
    for features in (None, ["x"]):
        fit(table, target="y", features=features, max_iterations=_STEPS, **keywords).predict(table)
