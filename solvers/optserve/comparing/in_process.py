"""`optserve.compare`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from optserve import catalog
from optserve.comparing import lineup, reference, runs
from optserve.comparing.comparison import Case, Comparison
from optserve.comparing.lineup import Contender
from optserve.comparing.optimum import Optimum, Summary
from optserve.comparing.runs import Curve, Entrant, Run, Yardstick
from optserve.comparing.sources import as_matrix
from optserve.comparing.timing import timed_solve
from optserve.comparing.traces import MemoryTrace
from optserve.devices import to_gpu
from optserve.errors import InputError
from optserve.solving import solve
from optserve.spec import Stop

_OF_A_RUN = ("start", "threads", "device")
_NOT_SHARED = {
    "method": "list the methods in solvers",
    "seed": "use seeds",
    "observer": "read the result's curves",
    "resume": "give a start",
    "keep_metrics": "remove it",
}


@dataclass(frozen=True)
class _Solved:
    entrant: Entrant
    trace: MemoryTrace
    result: Summary | Exception


def compare(
    X: Any = None,
    y: Any = None,
    *,
    solvers: Sequence[Any],
    seeds: int | Iterable[int] | None = None,
    datasets: Mapping[str, Any] | None = None,
    accuracies: Sequence[float] | None = None,
    reference_solve: bool = True,
    **keywords: Any,
) -> Comparison:
    """Run several solvers on one problem, one after another, and measure them against the best proven bound.

    Each of `solvers` is a method (a name, or a class or instance of your own), or a dict with `method`
    and any of its settings, `label`, `seed` or `seeds`, `start`, `threads` and `device`. `seeds` is how
    many to run each with, or a list. Further keywords are those of `solve`, and so is `X`, which may be a
    problem of your own, or a file or a table as for `fit`. A solver that raises an error is a failed run,
    unless all do. Copying an array to a GPU is left out of a run's time.

    For a performance profile, give `datasets` instead of X and y: by name, each is (X, y), or a dict
    with X, y and keywords of its own.
    """
    for name in keywords.keys() & _NOT_SHARED.keys():
        raise InputError(f"compare takes no {name}; {_NOT_SHARED[name]}", field=name)
    problems = {name: as_matrix(keywords | own) for name, own in _named(X, y, datasets).items()}
    contenders = lineup.contenders(solvers, seeds, len(problems))
    tolerances = [_default_tolerance(contender) for contender in contenders]
    limits = {item.name: keywords[item.name] for item in fields(Stop) if item.name in keywords}
    if limits.get("tolerance") is not None:
        tolerances = [limits["tolerance"]]
    limits["tolerance"] = max(tolerances)
    stop = Stop(**limits)
    comparison = Comparison(stop.tolerance, runs.ladder(stop.tolerance, accuracies), [], [], [])
    # This also refuses bad data before anything has run.
    bounded = {name: reference.look(problem)[0].has_bound for name, problem in problems.items()}
    errors = []
    for name, problem in problems.items():
        proof = _reference(problem, min(tolerances), stop) if reference_solve and bounded[name] else None
        solved = [_solve(name, problem, contender) for contender in contenders]
        _add(comparison, name, problem.get("kind", "linear"), proof, solved)
        errors += [each.result for each in solved if isinstance(each.result, Exception)]
    if len(errors) == len(comparison.runs):
        raise errors[0]
    return comparison


def _named(X: Any, y: Any, datasets: Any) -> dict[str, dict[str, Any]]:
    if datasets is None and X is not None:
        return {"data": {"X": X, "y": y}}
    if X is not None or y is not None or not (isinstance(datasets, Mapping) and datasets):
        raise InputError('give either X and y, or datasets such as {"name": (X, y)}', field="datasets")
    named = {}
    for name, given in datasets.items():
        if not isinstance(given, Mapping):
            given = dict(zip("Xy", given if isinstance(given, tuple) else [given], strict=False))
        if "X" not in given:
            raise InputError(f"the dataset {name!r} must be (X, y), or a dict with X", field="datasets")
        named[lineup.checked_label(name, "datasets")] = {"y": None, **given}
    return named


def _default_tolerance(contender: Contender) -> float:
    """This also refuses a misspelt method or setting before anything has run."""
    settings = {key: value for key, value in contender.keywords.items() if key not in ("method", *_OF_A_RUN)}
    with lineup.blaming(f"solvers.{contender.place}"):
        return catalog.configure(contender.keywords["method"], settings).default_tolerance


def _reference(problem: dict[str, Any], tolerance: float, stop: Stop) -> Summary:
    keywords = {**problem, "max_iterations": None, **reference.limits(tolerance, stop.max_seconds)}
    try:
        return solve(**keywords, keep_metrics=False).summary()
    except Exception:  # The runs may still prove a bound, and the comparison warns if they do not.
        return {"outcome": "failed", "objective": None, "lower_bound": None}


def _solve(dataset: str, problem: dict[str, Any], contender: Contender) -> _Solved:
    entrant, trace = Entrant(contender.label, contender.method, contender.seed, dataset), MemoryTrace()
    keywords = problem | contender.keywords | {"seed": contender.seed, "keep_metrics": False}
    try:
        if keywords.get("device") == "gpu" and hasattr(keywords["X"], "shape"):
            keywords["X"] = to_gpu(keywords["X"])
        return _Solved(entrant, trace, timed_solve(observer=trace.observe, **keywords).summary())
    except Exception as error:
        return _Solved(entrant, trace, error)


def _add(comparison: Comparison, name: str, kind: str, proof: Summary | None, solved: list[_Solved]) -> None:
    results = (proof, *(each.result for each in solved))
    optimum = Optimum.of((each for each in results if isinstance(each, Mapping)), kind)
    yardstick = Yardstick(optimum, comparison.tolerance, comparison.accuracies)
    outcome = proof["outcome"] if proof else None
    comparison.datasets.append(Case(name, optimum.lower_bound, optimum.objective, outcome, kind))
    for each in solved:
        if isinstance(error := each.result, Exception):
            cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            run, curve = Run(**vars(each.entrant), state="failed", error=cause), Curve(**vars(each.entrant))
        else:
            run, curve = runs.measure(each.entrant, error, each.trace, yardstick)
        comparison.runs.append(run)
        comparison.curves.append(curve)
