"""`optserve.solve`: from arrays and keywords to a result."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse

from optserve import catalog, spec
from optserve import threads as threading
from optserve.checkpoints import Checkpoint
from optserve.driver import Clock, Driver, Progress
from optserve.errors import InputError
from optserve.matrices import as_matrix
from optserve.problems.inputs import linear_problem
from optserve.results import Result


def solve(
    X: Any,
    y: Any = None,
    *,
    kind: str = "linear",
    loss: str | None = None,
    l2: float = 0.0,
    l1: float = 0.0,
    intercept: bool = True,
    positive_label: str | float | None = None,
    weights: Any = None,
    offset: Any = None,
    method: str = "auto",
    seed: int = 0,
    tolerance: float = 1e-6,
    max_seconds: float | None = 3600.0,
    max_iterations: int | None = None,
    device: str = "cpu",
    threads: int | None = None,
    names: spec.Names | None = None,
    observer: Callable[[Progress], object] | None = None,
    cancelled: Callable[[], bool] | None = None,
    resume: Checkpoint | None = None,
    keep_metrics: bool = True,
    **settings: Any,
) -> Result:
    """Minimise the weighted mean of loss(y, X w + b + offset), plus l2/2 |w|^2 + l1 |w|_1.

    `X` is a NumPy array or a SciPy sparse matrix, and is never changed. The outcome is `optimal`
    only if a lower bound proves that the relative gap is within `tolerance`. Further keywords are
    the method's own settings. `observer` is shown each iteration, off the clock, with a checkpoint
    that `resume` takes; `cancelled` is asked before each. Bad input raises `InputError`.
    """
    clock = Clock()
    _refuse_unknown(settings)
    spec.choice("kind", kind, ["linear"])
    spec.choice("device", device, ["cpu"])
    if loss is None:
        raise InputError(f"loss is required; choose from {', '.join(catalog.LOSSES)}", field="loss")
    model = spec.LinearModel(loss, l2, l1, intercept, positive_label)
    stop = spec.Stop(tolerance, max_seconds, max_iterations)
    chosen, seed = catalog.configure(method, settings), spec.whole("seed", seed)
    # Overflow is an outcome, which the driver reports, and not a matter for NumPy's warnings.
    with (
        threading.limit(threads if threads is None else spec.whole("threads", threads, least=1)),
        np.errstate(all="ignore"),
    ):
        matrix = as_matrix(X)
        plan = catalog.plan(
            chosen, model, spec.Shape(len(matrix), matrix.width, round(len(matrix) * matrix.row_length))
        )
        problem = linear_problem(matrix, y, model, weights=weights, offset=offset, names=names)
        driver = Driver(
            problem,
            plan,
            stop,
            seed=seed,
            observer=observer,
            cancelled=cancelled,
            keep_metrics=keep_metrics,
            clock=clock,
        )
        return driver.run(resume)


def _refuse_unknown(settings: dict[str, Any]) -> None:
    for name in settings:
        known = {item.name for method in catalog.METHODS.values() for item in fields(method)}
        if name not in known:
            keywords = inspect.signature(solve).parameters.keys() - {"X", "y", "settings"}
            raise InputError(spec.unknown_field(name, keywords), field=name)


def warm_up() -> None:
    """Compile the kernels that dense and sparse float64 data use, or load them from the cache."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 20)) * (rng.random((2000, 20)) < 0.5 * rng.random((2000, 1)))
    X[:, 0] = np.arange(len(X)) == 0  # A rare column, which sampling must look for.
    y = rng.integers(2, size=len(X))
    for data in (sparse.csr_array(X), X):
        for loss in catalog.LOSSES:
            for method, l1 in (("subsampled-newton", 0.0), ("prox-newton", 1e-3), ("sdca", 0.0)):
                solve(data, y, loss=loss, l2=1e-2, l1=l1, method=method, max_iterations=1)
