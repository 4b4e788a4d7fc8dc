"""A comparison as CSV, and its ranking as plain text."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import astuple, fields

from optserve.comparing.ranking import Profile, Ranking, Spread, Standing
from optserve.comparing.runs import AXES, Curve, Entrant, Run
from optserve.spreadsheets import inert

_ENTRANT = [item.name for item in fields(Entrant)]
_SPREAD = [item.name for item in fields(Spread)]


def of_runs(runs: Sequence[Run], tolerance: float) -> str:
    plain = [
        *_ENTRANT,
        "state",
        "outcome",
        "method_used",
        "objective",
        "gap",
        "iterations",
        "message",
        "error",
    ]
    rows = (
        [
            *(getattr(run, name) for name in plain),
            run.timings.get("solve"),
            *((run.cost(tolerance) or {}).get(axis) for axis in AXES),
        ]
        for run in runs
    )
    return _csv([*plain, "solve_seconds", *(f"{axis}_to_tolerance" for axis in AXES)], rows)


def of_curves(curves: Sequence[Curve]) -> str:
    columns = [item.name for item in fields(Curve) if item.name not in _ENTRANT]
    rows = (
        [*(getattr(curve, name) for name in _ENTRANT), *point]
        for curve in curves
        for point in zip(*(getattr(curve, name) for name in columns), strict=True)
    )
    return _csv([*_ENTRANT, *columns], rows)


def of_ranking(ranking: Ranking) -> str:
    """A row for each solver and accuracy."""
    plain = ["rank", "dataset", "label", "method", "runs"]
    rows = (
        [
            *(getattr(standing, name) for name in plain),
            _outcomes(standing),
            effort.accuracy,
            effort.reached,
            *(figure for axis in AXES for figure in astuple(getattr(effort, axis))),
        ]
        for standing in ranking.items
        for effort in standing.efforts
    )
    spreads = (f"{axis}_{figure}" for axis in AXES for figure in _SPREAD)
    return _csv([*plain, "outcomes", "accuracy", "reached", *spreads], rows)


def of_profile(profile: Profile) -> str:
    rows = (
        (line.label, *step) for line in profile.items for step in zip(line.ratios, line.shares, strict=True)
    )
    return _csv(["label", "ratio", "share"], rows)


def as_text(ranking: Ranking) -> str:
    rows = [
        [
            "dataset",
            "#",
            "solver",
            f"{ranking.by} to {ranking.accuracy:g}",
            "range",
            "objective",
            "gap",
            "outcome",
        ]
    ]
    for each in ranking.items:
        spread = (
            f"{_figure(each.cost.min)} to {_figure(each.cost.max)}" if each.runs > 1 and each.reached else ""
        )
        figures = (
            _figure(each.cost.median),
            spread,
            _figure(each.objective.median, 9),
            _figure(each.gap.median, 2),
        )
        rows.append([each.dataset, str(each.rank), each.label, *figures, _outcomes(each)])
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    if len({each.dataset for each in ranking.items}) == 1:
        del columns[0]
    padded = ([cell.ljust(max(map(len, column))) for cell in column] for column in columns)
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def _figure(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}g}"


def _outcomes(standing: Standing) -> str:
    return ", ".join(f"{count} " * (standing.runs > 1) + name for name, count in standing.outcomes.items())


def _csv(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    safe = ([inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text).writerows([header, *safe])
    return text.getvalue()
