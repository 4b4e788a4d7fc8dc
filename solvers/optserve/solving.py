"""`optserve.solve`: from arrays and keywords to a result."""

import inspect
import zlib
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from optserve import catalog, devices, spec, streams
from optserve import threads as threading
from optserve.checkpoints import Checkpoint
from optserve.clock import Clock
from optserve.comm import Comm
from optserve.driver import Driver, Progress
from optserve.errors import InputError
from optserve.link import Link
from optserve.matrices import Matrix
from optserve.matrices.compressing import compressed_if_sparse
from optserve.methods.base import Solver
from optserve.problems import own
from optserve.problems.base import FiniteSum, Problem
from optserve.records import changed
from optserve.relatedness import measure as measure_relatedness
from optserve.results import Result
from optserve.tuning.validation import Monitor

# glibc gives freed memory back to the system unless it has seen a larger block freed, of at most 32 MiB.
# Until then a solve's vectors would come from fresh pages, whose faults take up to a fifth of its time.
np.empty(2**25 - 2**16, np.uint8)

_ARRAYS = np.ndarray, sparse.csr_array, sparse.csr_matrix


def solve(
    X: Any,
    y: Any = None,
    *,
    kind: str = "linear",
    weights: Any = None,
    offset: Any = None,
    method: str | Solver | type[Solver] = "auto",
    seed: int = 0,
    start: Any = None,
    tolerance: float | None = None,
    max_seconds: float | None = spec.Stop.max_seconds,
    max_iterations: int | None = None,
    gradient_tolerance: float = spec.Stop.gradient_tolerance,
    curvature_tolerance: float = spec.Stop.curvature_tolerance,
    device: str | None = None,
    threads: int | None = None,
    names: spec.Names | None = None,
    observer: Callable[[Progress], object] | None = None,
    cancelled: Callable[[], bool] | None = None,
    resume: Checkpoint | None = None,
    keep_metrics: bool = True,
    comm: Comm | None = None,
    relatedness: bool = False,
    validation: Any = None,
    **keywords: Any,
) -> Result:
    """Minimise the weighted mean of loss(y, X w + b + offset), plus l2/2 |w|^2 + l1 |w|_1.

    `X` is a NumPy array or a SciPy sparse matrix, and is never changed. The outcome is `optimal`
    only if a lower bound proves that the relative gap is within `tolerance`. Further keywords are
    the fields of the kind of problem (for a linear one: loss, l2, l1, intercept, positive_label,
    lower, upper, and the loss's own) and the method's settings. `start` is an earlier result, its
    `solution`, or coefficients. `observer` is shown each iteration, off the clock, with a checkpoint
    that `resume` takes; `cancelled` is asked before each. Bad input raises `InputError`.
    `validation` is (X, y) or a `Validation`, on which iterates and the answer are scored, off the clock.
    With `device="gpu"` the data is copied to an NVIDIA GPU. Data from `to_gpu` is solved there by default.

    `X` may instead be a `Problem` of your own, or an objective function with `gradient` and `start`
    (and perhaps hessian_product, l1, lower, upper, convex and strong_convexity).

    With a `comm`, every rank makes this call with its own rows and the same keywords, and gets the
    same answer. `relatedness` asks for the shards' delta at that answer.
    """
    clock = Clock()
    is_own = isinstance(X, Problem) or callable(X)
    fields, settings = _sorted_out(keywords, method, own.keywords(X) if is_own else _model_keywords())
    where = X.device if isinstance(X, Matrix) else "cpu"
    device = spec.choice("device", where if device is None else device, devices.DEVICES)
    if is_own and device != "cpu":
        raise InputError(
            "a problem of your own runs wherever its functions do; remove device", field="device"
        )
    if not (comm is None or isinstance(comm, Comm)):
        raise InputError(f"comm must be an optserve.Comm, not {comm!r:.40}", field="comm")
    link = Link(comm) if comm and comm.size > 1 else None
    if is_own and (link or relatedness):
        raise InputError("a problem of your own has no rows to share among nodes", field="nodes")
    relatedness = spec.flag("relatedness", relatedness)
    X, fields = streams.requested(X, fields)
    model = None if is_own else catalog.model(kind, fields)
    chosen, seed = catalog.configure(method, settings), spec.whole("seed", seed)
    tolerance = chosen.default_tolerance if tolerance is None else tolerance
    stop = spec.Stop(tolerance, max_seconds, max_iterations, gradient_tolerance, curvature_tolerance)
    for name, value, wanted in (("names", names, spec.Names), ("resume", resume, Checkpoint)):
        if not (value is None or isinstance(value, wanted)):
            raise InputError(f"{name} must be an optserve.{wanted.__name__}, not {value!r:.40}", field=name)
    for name, function in (("observer", observer), ("cancelled", cancelled)):
        if not (function is None or callable(function)):
            raise InputError(f"{name} must be a function, not {function!r:.40}", field=name)
    threads = threads if threads is None else spec.whole("threads", threads, least=1)
    solution = None if start is None else _as_solution(start, names)
    # A user's own functions keep their BLAS threads, since no kernel of ours runs against them.
    limit = nullcontext() if is_own and threads is None else threading.limit(threads)
    # Overflow is an outcome, which the driver reports, and not a matter for NumPy's warnings.
    with limit, np.errstate(all="ignore"), devices.using(device):
        if isinstance(X, _ARRAYS):
            threading.rouse(2 * X.size)
        if model is None:
            problem, traits = own.prepared(X, y, fields, solution, weights=weights, offset=offset)
        else:
            given = [part is not None for part in (y, weights, offset, start, resume)]
            request = (model, chosen, stop, seed, relatedness, given, device)
            X = compressed_if_sparse(X) if kind == "linear" and device == "cpu" and not link else X
            matrix, shape = (
                _shard(X, names, device, link, request) if link else whole_matrix(X, names, device)
            )
            problem = model.problem(matrix, y, weights=weights, offset=offset, names=names, comm=link)
            traits = model.traits(changed(shape, classes=problem.classes))
            problem.device = device
        plan = catalog.plan(chosen, traits)
        monitor = (
            None if validation is None else Monitor(validation, model, problem, offset=offset is not None)
        )
        driver = Driver(
            problem,
            plan,
            stop,
            seed=seed,
            observer=monitor.observing(observer) if monitor else observer,
            cancelled=cancelled,
            keep_metrics=keep_metrics,
            clock=clock,
        )
        result = driver.run(resume, None if solution is None else problem.variables(solution))
        result = changed(result, validation=monitor.scores(result.solution)) if monitor else result
        if model is not None:
            result = changed(result, features=names.features if names else None, model=model)
            result = model.described(problem, result, driver.now.best.x, weights)
        if not (relatedness and isinstance(problem, FiniteSum)):
            return result
        delta = measure_relatedness(problem, driver.now.best.x, np.random.default_rng(seed))
        return changed(result, relatedness=delta)


def whole_matrix(X: Any, names: spec.Names | None, device: str = "cpu") -> tuple[Matrix, spec.Shape]:
    matrix = streams.as_rows(X)
    if names and names.features is not None and len(names.features) != matrix.width:
        raise InputError(f"names has {len(names.features)} features, but X has {matrix.width}", field="names")
    shape = spec.Shape(len(matrix), matrix.width, round(len(matrix) * matrix.row_length), device=device)
    return devices.placed(matrix, device), shape


def _shard(
    X: Any, names: spec.Names | None, device: str, comm: Comm, request: object
) -> tuple[Matrix, spec.Shape]:
    """This rank's rows, and the shape of all. Ranks that differ in their `request` would wait for ever."""
    with comm.agreeing() as shared:
        matrix, own = whole_matrix(X, names, device)
        shared.append([own.rows, own.columns, own.entries, zlib.crc32(repr(request).encode())])
    rows, columns, entries, requests = zip(*shared, strict=True)
    if min(columns) < max(columns):
        raise InputError(f"X has {min(columns)} columns on one node and {max(columns)} on another", field="X")
    if len(set(requests)) > 1:
        raise InputError("every rank must give solve the same keywords, with its own rows", field="comm")
    return matrix, spec.Shape(sum(rows), matrix.width, sum(entries), nodes=comm.size, device=device)


@cache
def _model_keywords() -> frozenset[str]:
    return frozenset(name for model in catalog.kinds().values() for name in model.keywords())


def _sorted_out(
    keywords: dict[str, Any], method: Any, of_problem: frozenset[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The problem's fields, and the method's settings. A method of the user's own has the first claim."""
    is_class = isinstance(method, type) and issubclass(method, Solver)
    claimed = method.keywords() if is_class else ()
    fields = {name: value for name, value in keywords.items() if name in of_problem and name not in claimed}
    settings = {name: value for name, value in keywords.items() if name not in fields}
    for name in settings if isinstance(method, str) else ():
        if not any(name in other.keywords() for other in catalog.methods().values()):
            general = inspect.signature(solve).parameters.keys() - {"X", "y", "keywords"}
            raise InputError(spec.unknown_field(name, general | of_problem), field=name)
    return fields, settings


def _as_solution(start: Any, names: spec.Names | None) -> Mapping[str, Any]:
    if isinstance(start, Result):
        by_name = start.features is not None and names and names.features is not None
        return start.solution | ({"features": start.features} if by_name else {})
    return start if isinstance(start, Mapping) else {"coefficients": start}
