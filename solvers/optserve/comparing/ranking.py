"""Rankings and performance profiles. A run that never got there counts as infinitely costly."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from optserve.comparing.runs import AXES, Axis, Run


@dataclass(frozen=True)
class Spread:
    """Over a solver's runs. A figure is None where it would be that of a run which has none."""

    median: float | None
    min: float | None
    max: float | None

    @classmethod
    def of(cls, values: Iterable[float | None]) -> Self:
        ordered = sorted(map(_or_infinite, values))
        figures = statistics.median(ordered), ordered[0], ordered[-1]
        return cls(*(figure if math.isfinite(figure) else None for figure in figures))


@dataclass(frozen=True)
class Effort:
    """What one accuracy cost a solver. `reached` counts the runs that got there."""

    accuracy: float
    reached: int
    seconds: Spread
    iterations: Spread
    passes: Spread
    prox_calls: Spread
    entries_read: Spread
    rounds: Spread

    @classmethod
    def of(cls, runs: Sequence[Run], accuracy: float) -> Self:
        costs = [run.cost(accuracy) for run in runs]
        spreads = (Spread.of(None if cost is None else cost[axis] for cost in costs) for axis in AXES)
        return cls(accuracy, len(costs) - costs.count(None), *spreads)


@dataclass(frozen=True)
class Standing:
    """One solver on one dataset. `cost` is what it is ranked by, and `outcomes` says why its runs stopped."""

    rank: int
    dataset: str
    label: str
    method: str
    runs: int
    reached: int
    cost: Spread
    objective: Spread
    gap: Spread
    outcomes: dict[str, int]
    efforts: list[Effort]


@dataclass(frozen=True)
class Ranking:
    """Best first, dataset by dataset."""

    by: Axis
    accuracy: float
    items: list[Standing]


@dataclass(frozen=True)
class ProfileLine:
    """On `shares[i]` of the datasets, the solver cost at most `ratios[i]` times as much as the best one."""

    label: str
    ratios: list[float]
    shares: list[float]


@dataclass(frozen=True)
class Profile:
    """A performance profile (Dolan and Moré, 2002), of the median over seeds."""

    by: Axis
    accuracy: float
    datasets: int
    items: list[ProfileLine]


def rank(runs: Sequence[Run], by: Axis, accuracy: float, accuracies: Sequence[float]) -> Ranking:
    groups: defaultdict[str, defaultdict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        groups[run.dataset][run.label].append(run)
    items = []
    for solvers in groups.values():
        standings = sorted((_standing(own, by, accuracy, accuracies) for own in solvers.values()), key=_merit)
        merits = [_merit(standing) for standing in standings]
        items += [replace(standing, rank=1 + merits.index(_merit(standing))) for standing in standings]
    return Ranking(by, accuracy, items)


def _standing(runs: list[Run], by: Axis, accuracy: float, accuracies: Sequence[float]) -> Standing:
    efforts = [Effort.of(runs, each) for each in accuracies]
    ranked = efforts[accuracies.index(accuracy)]
    return Standing(
        rank=0,
        dataset=runs[0].dataset,
        label=runs[0].label,
        method=runs[0].method,
        runs=len(runs),
        reached=ranked.reached,
        cost=getattr(ranked, by),
        objective=Spread.of(run.objective for run in runs),
        gap=Spread.of(run.gap for run in runs),
        outcomes=dict(Counter(run.outcome or run.state for run in runs)),
        efforts=efforts,
    )


def _merit(standing: Standing) -> tuple[float, ...]:
    cost, objective = _or_infinite(standing.cost.median), _or_infinite(standing.objective.median)
    if standing.gap.median is None:
        # With no bound, being quick to a worse local minimum is no win.
        return math.inf, float(f"{objective:.3g}"), cost, objective if cost == math.inf else 0.0
    return cost, -standing.reached / standing.runs, standing.gap.median if cost == math.inf else 0.0, 0.0


def profile(ranking: Ranking, labels: Sequence[str]) -> Profile:
    # Nothing is a multiple of a cost of zero, so ratios are to the least cost above it.
    least = dict.fromkeys((each.dataset for each in ranking.items), math.inf)
    for each in ranking.items:
        least[each.dataset] = min(least[each.dataset], each.cost.median or math.inf)
    ratios: dict[str, Counter[float]] = {label: Counter() for label in labels}
    for each in ranking.items:
        if each.cost.median is not None:
            ratios[each.label][max(each.cost.median / least[each.dataset], 1.0)] += 1
    lines = []
    for label, counts in ratios.items():
        steps = sorted({1.0, *counts})
        shares = [sum(counts[ratio] for ratio in steps if ratio <= step) / len(least) for step in steps]
        lines.append(ProfileLine(label, steps, shares))
    return Profile(ranking.by, ranking.accuracy, len(least), lines)


def _or_infinite(value: float | None) -> float:
    return math.inf if value is None else value
