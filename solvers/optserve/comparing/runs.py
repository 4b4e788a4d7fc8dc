"""Boils one run's trace down to its curve, and to what each accuracy cost it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np

from optserve import spec
from optserve.arrays import EPSILON
from optserve.comparing.optimum import End, Optimum, Summary
from optserve.comparing.traces import COUNTERS, Trace
from optserve.errors import InputError
from optserve.results import Metric, Outcome

Axis = Literal["seconds", "iterations", "passes", "prox_calls", "entries_read", "rounds"]
AXES: tuple[Axis, ...] = get_args(Axis)
Cost = dict[str, int | float]  # By axis, with the `accuracy` that it bought.

MOST_ACCURACIES = 30
_DECADES = tuple(float(f"1e-{digits}") for digits in range(1, 13))
_OF_A_RESULT = (
    "outcome",
    "message",
    "objective",
    "lower_bound",
    "gradient_norm",
    "iterations",
    "timings",
    "counters",
)
_EVEN_POINTS, _EARLY_POINTS = 100, 40


@dataclass(frozen=True)
class Entrant:
    """What a run is known by. Runs with one label differ only in their seeds."""

    label: str
    method: str
    seed: int
    dataset: str
    job: str | None = None


@dataclass(frozen=True)
class Run(Entrant):
    """One solve. `gap` and `reached` are measured against the comparison's bound, and not the run's own."""

    state: str = "queued"
    error: str | None = None
    outcome: Outcome | None = None
    message: str | None = None
    method_used: str | None = None
    objective: float | None = None
    lower_bound: float | None = None
    gap: float | None = None
    gradient_norm: float | None = None
    iterations: int | None = None
    seconds_to_tolerance: float | None = None
    reached: list[Cost] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)
    counters: dict[str, int | float] = field(default_factory=dict)

    def cost(self, accuracy: float) -> Cost | None:
        return next((cost for cost in self.reached if cost["accuracy"] == accuracy), None)


@dataclass(frozen=True)
class Curve(Entrant):
    """Some of a run's iterations, by column: the first, the last, the best, and each to reach an accuracy."""

    seconds: list[float] = field(default_factory=list)
    iterations: list[int] = field(default_factory=list)
    passes: list[float] = field(default_factory=list)
    prox_calls: list[int] = field(default_factory=list)
    entries_read: list[int] = field(default_factory=list)
    rounds: list[int] = field(default_factory=list)
    objective: list[float] = field(default_factory=list)
    suboptimality: list[float | None] = field(default_factory=list)
    gap: list[float | None] = field(default_factory=list)


@dataclass(frozen=True)
class Yardstick:
    """What runs are measured by."""

    optimum: Optimum
    tolerance: float
    accuracies: Sequence[float]  # Falling, with the tolerance among them.


def ladder(tolerance: float, accuracies: Any = None) -> list[float]:
    """The accuracies to record, falling: the tolerance, and these or else every power of ten."""
    accuracies = _DECADES if accuracies is None else accuracies
    if not isinstance(accuracies, list | tuple) or len(accuracies) > MOST_ACCURACIES:
        raise InputError(f"accuracies must be a list of at most {MOST_ACCURACIES} gaps", field="accuracies")
    checked = {spec.number("accuracies", each, most=1.0, above=True) for each in accuracies}
    return sorted(checked | {tolerance}, reverse=True)


def measure(entrant: Entrant, result: Summary, trace: Trace, by: Yardstick) -> tuple[Run, Curve]:
    """Of a run that has ended. This searches its whole trace once."""
    crossings = dict(_crossings(trace, by))
    last = len(trace) - 1
    if result["outcome"] == "stationary" and not by.optimum.ends and last >= 0:
        crossings[by.tolerance] = last
    elif result["outcome"] == "optimal" and last >= 0:
        # Its own proof stands, even where the objective has too few digits left to show it.
        crossings = {each: last for each in by.accuracies if (result["gap"] or 0.0) <= each} | crossings
    best = min(result["best_iteration"], last)
    points = {each.iteration: each for each in trace.points(_spaced(last, best, *crossings.values()))}
    costs = {each: _cost(points[at]) for each, at in crossings.items() if at in points}
    gap = None
    if earlier := [at for at in points if at <= best]:  # A server thins a very long trace.
        nearest = points[max(earlier)]
        answer = replace(nearest, objective=result["objective"], lower_bound=result["lower_bound"])
        gap = _distances(answer, by.optimum)[1]
    copied: dict[str, Any] = {name: result.get(name) for name in _OF_A_RESULT}
    run = Run(
        **vars(entrant),
        **copied,
        state="cancelled" if result["outcome"] == "cancelled" else "finished",
        method_used=result["method"],
        gap=gap,
        reached=[{"accuracy": each, **costs[each]} for each in sorted(costs, reverse=True)],
        seconds_to_tolerance=costs.get(by.tolerance, {}).get("seconds"),
    )
    return run, _curve(entrant, list(points.values()), by.optimum)


def glimpse(entrant: Entrant, trace: Trace, optimum: Optimum) -> tuple[Run, Curve]:
    """Of a run that is under way. This reads only the points of its curve."""
    curve = _curve(entrant, trace.points(_spaced(len(trace) - 1)), optimum)
    run = Run(**vars(entrant), state="running")
    if curve.iterations:
        run = replace(run, iterations=curve.iterations[-1], objective=curve.objective[-1], gap=curve.gap[-1])
    return run, curve


def _crossings(trace: Trace, by: Yardstick) -> Iterator[tuple[float, int]]:
    """Each accuracy, with the first iteration by which the run had an answer that good."""

    def first(end: End, accuracy: float, since: int) -> int | None:
        return trace.first(lambda at: by.optimum.excess(end, at) <= accuracy * at.scale, since)

    found = dict.fromkeys(by.optimum.ends, 0)
    for accuracy in by.accuracies if found else ():
        for end, since in found.items():
            if (iteration := first(end, accuracy, since)) is None:
                return
            found[end] = iteration
        yield accuracy, max(found.values())


def _spaced(last: int, *wanted: int) -> list[int]:
    """Evenly spaced iterations, and more of the early ones for a logarithmic axis."""
    if last < _EVEN_POINTS + _EARLY_POINTS:
        return list(range(last + 1))
    spread = np.append(np.linspace(0, last, _EVEN_POINTS), np.geomspace(1, last, _EARLY_POINTS))
    return sorted({*spread.round().astype(int).tolist(), *wanted})


def _cost(point: Metric) -> Cost:
    counts = {name: point.counters.get(name, 0) for name in COUNTERS}
    whole = {name: count if name == "passes" else round(count) for name, count in counts.items()}
    return {"seconds": point.seconds, "iterations": point.iteration, **whole}


def _distances(point: Metric, optimum: Optimum) -> tuple[float | None, float | None]:
    """The suboptimality, and the same in the units of `tolerance`. Rounding puts a floor under both."""
    if not optimum.ends or ("lower" in optimum.ends and point.lower_bound is None):
        return None, None
    excess = max(optimum.excess(end, point) for end in optimum.ends)
    excess = max(excess, EPSILON * max(abs(point.objective), point.scale))
    return excess, excess / point.scale


def _curve(entrant: Entrant, points: list[Metric], optimum: Optimum) -> Curve:
    curve = Curve(**vars(entrant))
    for point in points:
        suboptimality, gap = _distances(point, optimum)
        values = {**_cost(point), "objective": point.objective, "suboptimality": suboptimality, "gap": gap}
        for name, value in values.items():
            getattr(curve, name).append(value)
    return curve
