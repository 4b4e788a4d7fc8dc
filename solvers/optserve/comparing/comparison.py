"""A comparison's findings, and every way to look at them."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from optserve import spec
from optserve.comparing import ranking, tables
from optserve.comparing.ranking import Profile, Ranking
from optserve.comparing.reference import FINE
from optserve.comparing.runs import AXES, Axis, Curve, Run
from optserve.errors import InputError

Table = Literal["runs", "curves", "ranking", "profile"]
Plot = Literal["curves", "profile"]
Measure = Literal["suboptimality", "gap", "objective"]


@dataclass(frozen=True)
class Case:
    """One dataset. Its optimum lies between `lower_bound` and `objective`, the best that any solve found."""

    name: str
    lower_bound: float | None
    objective: float | None
    reference_outcome: str | None = None
    kind: str = "linear"


@dataclass(frozen=True, repr=False)
class Comparison:
    """Printing it shows the ranking."""

    tolerance: float
    accuracies: list[float]
    datasets: list[Case]
    runs: list[Run]
    curves: list[Curve]

    @property
    def lower_bound(self) -> float | None:
        """The best that was proven. None if there are several datasets, which each have their own."""
        return self.datasets[0].lower_bound if len(self.datasets) == 1 else None

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(run.label for run in self.runs))

    @property
    def axes(self) -> list[Axis]:
        """Those along which some run moved."""
        counted = {name for run in self.runs for name, count in run.counters.items() if count}
        return [axis for axis in AXES if axis in {"seconds", "iterations", "passes", *counted}]

    @property
    def warnings(self) -> list[str]:
        named = len(self.datasets) > 1
        return [f"{case.name}: " * named + text for case in self.datasets for text in self._warnings(case)]

    def _warnings(self, case: Case) -> Iterator[str]:
        ended = [run for run in self.runs if run.dataset == case.name and run.outcome]
        gap = min((run.gap for run in ended if run.gap is not None), default=0.0)
        if case.kind == "neighbors":
            yield "Every index is exact, and only building it is measured here. Queries are not."
        elif "unbounded" in {case.reference_outcome, *(run.outcome for run in ended)}:
            yield "This problem has no minimum, so runs are measured against a value that none can attain."
        elif ended and case.lower_bound is None:
            yield (
                "No lower bound is proven, as for any problem that is not convex. Curves show the objective, "
                "runs are ranked by it first, and reaching the tolerance means ending `stationary`."
            )
        elif case.reference_outcome not in (None, "optimal") and gap > max(self.tolerance, FINE):
            yield (
                f"The reference solve ended `{case.reference_outcome}`, so the bound may be loose, and runs "
                "may be nearer the optimum than they are shown."
            )

    def ranking(self, by: Axis = "seconds", accuracy: float | None = None) -> Ranking:
        """By the median cost of reaching one of `accuracies`: the tolerance, unless another is given."""
        spec.choice("by", by, AXES)
        accuracy = self.tolerance if accuracy is None else accuracy
        if accuracy not in self.accuracies:
            known = ", ".join(f"{each:g}" for each in self.accuracies)
            raise InputError(f"accuracy must be one of those that were recorded: {known}", field="accuracy")
        shown = {accuracy, self.tolerance, *(cost["accuracy"] for run in self.runs for cost in run.reached)}
        return ranking.rank(self.runs, by, accuracy, sorted(shown, reverse=True))

    def profile(self, by: Axis = "seconds", accuracy: float | None = None) -> Profile:
        """For each solver, the share of the datasets on which it was within each factor of the best."""
        return ranking.profile(self.ranking(by, accuracy), self.labels)

    def to_dict(self) -> dict[str, Any]:
        views = {"ranking": asdict(self.ranking()), "profile": asdict(self.profile())}
        return {"lower_bound": self.lower_bound, "warnings": self.warnings, **asdict(self), **views}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), allow_nan=False)

    def to_csv(self, table: Table = "runs", *, by: Axis = "seconds", accuracy: float | None = None) -> str:
        match spec.choice("table", table, get_args(Table)):
            case "runs":
                return tables.of_runs(self.runs, self.tolerance)
            case "curves":
                return tables.of_curves(self.curves)
            case "ranking":
                return tables.of_ranking(self.ranking(by, accuracy))
        return tables.of_profile(self.profile(by, accuracy))

    def to_svg(
        self,
        plot: Plot = "curves",
        *,
        by: Axis = "seconds",
        y: Measure | None = None,
        dataset: str | None = None,
        accuracy: float | None = None,
        log_x: bool | None = None,
        title: str | None = None,
        x_label: str | None = None,
        y_label: str | None = None,
    ) -> str:
        """The curves of one dataset (by default the first) along the axis `by`, or the profile."""
        from optserve.comparing import plots

        words = plots.Words(title, x_label, y_label)
        if spec.choice("plot", plot, get_args(Plot)) == "profile":
            return plots.profile(self.profile(by, accuracy), words)
        case = self.case(dataset)
        y = y or ("objective" if case.lower_bound is None else "suboptimality")
        if spec.choice("y", y, get_args(Measure)) != "objective" and case.lower_bound is None:
            raise InputError(f"with no lower bound there is no {y}; plot the objective", field="y")
        curves = [curve for curve in self.curves if curve.dataset == case.name]
        return plots.curves(curves, self.labels, spec.choice("by", by, AXES), y, log_x, words)

    def case(self, name: str | None = None) -> Case:
        cases = {case.name: case for case in self.datasets}
        return self.datasets[0] if name is None else cases[spec.choice("dataset", name, cases)]

    def save(self, path: str | Path, *what: Any, **options: Any) -> None:
        """Write what `to_csv`, `to_json` or `to_svg` gives for these arguments, as the name's ending says."""
        format = spec.choice("ending", Path(path).suffix.lower(), (".csv", ".json", ".svg"))[1:]
        Path(path).write_bytes(getattr(self, f"to_{format}")(*what, **options).encode())

    def __repr__(self) -> str:
        return "\n".join([tables.as_text(self.ranking()), *self.warnings])
